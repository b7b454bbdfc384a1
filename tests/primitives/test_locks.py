import asyncio

import pytest
from support import PATIENCE, Boom

import fastq

MUTEXES = pytest.mark.parametrize("mutex", [fastq.Lock, lambda: fastq.Semaphore(1)], ids=["Lock", "Semaphore"])


def test_event(run):
    async def main():
        event = fastq.Event()
        assert not event.is_set() and event.wait_blocking(0.001) is False
        fastq.spawn(event.set)
        assert await event.wait() is True
        assert event.is_set() and event.wait_blocking() is True
        event.clear()
        assert not event.is_set() and event.wait_blocking(0) is False

    run(main())


def test_set_releases_every_waiter_even_if_cleared_at_once(park, gate):
    event = fastq.Event()
    waiters = [park(event.wait()) for _ in range(5)]
    gate.occupy()
    event.set()
    event.clear()
    gate.open()
    assert [waiter.join(PATIENCE) for waiter in waiters] == [True] * 5


@MUTEXES
def test_every_way_to_hold_it(run, mutex):
    async def main():
        lock = mutex()
        assert await lock.acquire() is True
        assert lock.locked() and lock.acquire_blocking(0.001) is False
        fastq.spawn(lock.release, priority=fastq.HIGH)
        assert lock.acquire_blocking() is True
        lock.release()
        with pytest.raises(Boom), lock:
            assert lock.locked()
            raise Boom
        with pytest.raises(Boom):
            async with lock:
                assert lock.locked()
                raise Boom
        assert not lock.locked()

    run(main())


@MUTEXES
def test_first_come_first_served(park, gate, mutex):
    lock, order = mutex(), []

    async def enter(name):
        async with lock:
            order.append(name)

    with lock:
        tasks = [park(enter(name)) for name in range(5)]
        gate.occupy()
    assert lock.acquire_blocking(0) is False, "a newcomer got ahead of a waiter that had yet to run"
    gate.open()
    fastq.join(*tasks)
    assert order == list(range(5))


def test_a_semaphore_counts():
    semaphore = fastq.Semaphore(2)
    assert [semaphore.acquire_blocking(0) for _ in range(3)] == [True, True, False]
    for _ in range(3):  # like asyncio's, it is not bounded
        semaphore.release()
    assert [semaphore.acquire_blocking(0) for _ in range(4)] == [True, True, True, False]
    assert fastq.Semaphore(0).locked()


def test_misuse():
    with pytest.raises(RuntimeError, match="not held"):
        fastq.Lock().release()
    with pytest.raises(ValueError, match="negative"):
        fastq.Semaphore(-1)


@pytest.mark.parametrize("host", ["worker", "asyncio"])
@pytest.mark.parametrize("kind", ["event", "lock", "async with", "channel", "task", "sleep", "select", "gather"])
def test_awaits_that_are_always_ready_still_let_others_run(solo, host, kind):
    event, lock, channel, finished, others = fastq.Event(), fastq.Lock(), fastq.Channel(), fastq.spawn(int), []
    event.set()
    finished.join()

    async def ready():
        match kind:
            case "event":
                await event.wait()
            case "lock":
                await lock.acquire()
                lock.release()
            case "async with":
                async with lock:
                    pass
            case "channel":
                await channel.send(1)
                await channel.recv()
            case "task":
                await finished
            case "sleep":
                await fastq.sleep(0)
            case "select":
                await fastq.select(event.wait())
            case "gather":
                await fastq.gather(finished)

    async def main():
        (fastq.spawn if host == "worker" else asyncio.get_running_loop().call_soon)(others.append, "ran")
        for _ in range(10_000):
            await ready()
            if others:
                return True

    assert fastq.spawn(main()).join(PATIENCE) if host == "worker" else asyncio.run(main())
