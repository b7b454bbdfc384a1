"""Workers, plain threads and asyncio tasks on one object at once, all of them giving up at random."""

import asyncio
import contextlib
import random
import threading

import pytest
from support import PATIENCE, in_threads

import fastq

ROUNDS = 400


async def impatiently(start, succeed, rng):
    """One attempt, which may time out or lose a select."""
    patience = rng.random() * 1e-4
    if rng.random() < 0.5:
        index, value = await fastq.select(fastq.sleep(patience), start())
        return index and succeed(value)
    with contextlib.suppress(TimeoutError):
        async with fastq.timeout(patience):
            return succeed(await start())


def everywhere(coroutine, blocking):
    """Calls that run `coroutine(rng)` on workers, under block_on and asyncio, and `blocking(rng)` on a thread."""

    async def two_asyncio_tasks():
        await asyncio.gather(coroutine(random.Random(1)), coroutine(random.Random(2)))

    return [
        lambda: asyncio.run(two_asyncio_tasks()),
        lambda: fastq.block_on(coroutine(random.Random(3))),
        lambda: blocking(random.Random(4)),
        *(fastq.spawn(coroutine, random.Random(seed)).join for seed in (5, 6)),
    ]


@pytest.mark.parametrize("capacity", [0, 1, 16])
def test_every_item_that_was_sent_is_received_once(rt, capacity):
    channel, sent, received = fastq.Channel(capacity), [], []

    async def send(rng):
        for _ in range(ROUNDS):
            item = object()
            await impatiently(lambda item=item: channel.send(item), lambda _, item=item: sent.append(item), rng)

    def send_blocking(_rng):
        for _ in range(ROUNDS):
            channel.send_blocking(item := object())
            sent.append(item)

    async def recv(rng):
        with contextlib.suppress(fastq.ChannelClosed):
            while True:
                await impatiently(channel.recv, received.append, rng)

    def recv_blocking(rng):
        with contextlib.suppress(fastq.ChannelClosed):
            while True:
                with contextlib.suppress(TimeoutError):
                    received.append(channel.recv_blocking(rng.random() * 1e-4))

    senders = everywhere(send, send_blocking)
    in_threads(lambda: (in_threads(*senders), channel.close()), *everywhere(recv, recv_blocking))
    assert len(sent) >= ROUNDS
    assert sorted(map(id, received)) == sorted(map(id, sent))


@pytest.mark.parametrize("permits", [1, 3])
def test_permits_are_neither_lost_nor_multiplied(rt, permits):
    semaphore = fastq.Lock() if permits == 1 else fastq.Semaphore(permits)
    witness = threading.Semaphore(permits)

    def leave():
        witness.release()
        semaphore.release()

    async def use(rng):
        for _ in range(ROUNDS):
            if await impatiently(semaphore.acquire, bool, rng):
                assert witness.acquire(blocking=False)
                await fastq.yield_now()
                leave()

    def use_blocking(rng):
        for _ in range(ROUNDS):
            if semaphore.acquire_blocking(rng.choice([None, 1e-5])):
                assert witness.acquire(blocking=False)
                leave()

    in_threads(*everywhere(use, use_blocking))
    assert sum(semaphore.acquire_blocking(0) for _ in range(permits + 1)) == permits


def test_cancellation_from_another_thread_loses_no_item_or_permit(rt):
    channel, lock, received = fastq.Channel(), fastq.Lock(), []

    async def take():
        async with lock:
            received.append(await channel.recv())

    for item in range(5 * ROUNDS):
        victims, survivor = [fastq.spawn(take()) for _ in range(2)], fastq.spawn(take())
        channel.send_nowait(item)
        for victim in victims:
            victim.cancel()
        if any(outcome.ok for outcome in fastq.try_join(*victims)):
            survivor.cancel()
            fastq.try_join(survivor)
        else:
            survivor.join(PATIENCE)
    assert received == list(range(5 * ROUNDS))
    assert not lock.locked()
