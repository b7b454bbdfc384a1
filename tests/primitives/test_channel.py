import asyncio
import gc
import math
import weakref

import pytest
from support import PATIENCE, Token, in_threads

import fastq


def drain(channel):
    return [channel.recv_nowait() for _ in range(len(channel))]


@pytest.mark.parametrize("capacity", [None, 0, 1, 7])
def test_items_arrive_in_order_and_iteration_ends_at_close(run, capacity):
    channel = fastq.Channel(capacity)
    items = [None, (), (1, 2), StopIteration(3), fastq.PENDING, *range(3000)]

    async def produce():
        for item in items:
            await channel.send(item)
        channel.close()

    async def consume():
        return [item async for item in channel]

    fastq.spawn(produce())
    assert run(consume()) == items


@pytest.mark.parametrize("capacity", [None, 0, 2])
def test_threads_use_the_blocking_forms(capacity):
    channel = fastq.Channel(capacity)

    def produce():
        for item in range(500):
            channel.send_blocking(item)
        channel.close()

    assert in_threads(produce, lambda: [channel.recv_blocking(), *channel])[1] == list(range(500))


def test_blocking_forms_do_not_deadlock_a_lone_worker(solo):
    channel = fastq.Channel(0)
    receiver = fastq.spawn(channel.recv_blocking)
    fastq.spawn(channel.send_blocking, "item")
    assert receiver.join(PATIENCE) == "item"


def test_full_and_empty():
    channel = fastq.Channel(2)
    with pytest.raises(fastq.ChannelEmpty):
        channel.recv_nowait()
    channel.send_nowait(1)
    channel.send_nowait(2)
    with pytest.raises(fastq.ChannelFull):
        channel.send_nowait(3)
    assert drain(channel) == [1, 2]


@pytest.mark.parametrize("timeout", [-1, 0, 0.002])
def test_a_blocking_call_that_times_out_moves_nothing(timeout):
    channel = fastq.Channel(1)
    with pytest.raises(TimeoutError):
        channel.recv_blocking(timeout)
    channel.send_blocking("kept", timeout)
    with pytest.raises(TimeoutError):
        channel.send_blocking("refused", timeout)
    assert channel.recv_blocking(timeout) == "kept"
    assert len(channel) == 0


def test_a_closed_channel_refuses_senders_and_lets_receivers_drain_it(run):
    async def main():
        channel = fastq.Channel()
        for item in range(3):
            await channel.send(item)
        channel.close()
        channel.close()
        assert [await channel.recv(), channel.recv_nowait(), channel.recv_blocking()] == [0, 1, 2]
        receives = channel.recv, channel.recv_nowait, channel.recv_blocking
        sends = channel.send, channel.send_nowait, channel.send_blocking
        for call, args in [(call, ()) for call in receives] + [(call, (1,)) for call in sends]:
            with pytest.raises(fastq.ChannelClosed):
                await call(*args)

    run(main())


def test_close_wakes_all_who_wait(park):
    empty, full = fastq.Channel(), fastq.Channel(0)
    tasks = [park(wait) for _ in range(3) for wait in (empty.recv(), full.send(1))]
    empty.close()
    full.close()
    assert all(isinstance(task.exception(PATIENCE), fastq.ChannelClosed) for task in tasks)


def test_waiting_senders_and_receivers_are_served_in_order(park):
    channel = fastq.Channel(1)
    receivers = [park(channel.recv()) for _ in range(4)]
    for item in range(4):
        channel.send_blocking(item, PATIENCE)
    assert fastq.join(*receivers) == [0, 1, 2, 3]
    for item in range(4):
        park(channel.send(item))
    assert [channel.recv_blocking(PATIENCE) for _ in range(4)] == [0, 1, 2, 3]


def test_with_no_capacity_a_send_needs_a_waiting_receiver(park):
    channel = fastq.Channel(0)
    with pytest.raises(fastq.ChannelFull):
        channel.send_nowait("early")
    receiver = park(channel.recv())
    channel.send_nowait("item")
    assert receiver.join(PATIENCE) == "item"


def test_a_receiver_on_a_loop_that_has_ended_takes_nothing(rt):
    channel = fastq.Channel()

    async def abandon():
        waiter = asyncio.ensure_future(channel.recv())
        await asyncio.sleep(0)
        return waiter

    assert asyncio.run(abandon()).cancelled()
    receiver = fastq.spawn(channel.recv())
    channel.send_nowait("item")
    assert receiver.join(PATIENCE) == "item"


def test_a_channel_keeps_no_item_that_has_left_it_and_cycles_through_it_are_collected():
    channel = fastq.Channel()
    channel.send_nowait(Token())
    item = weakref.ref(channel.recv_nowait())
    assert item() is None
    channel.send_nowait([channel])
    watch = weakref.ref(channel)
    del channel
    gc.collect()
    assert watch() is None


def test_bad_arguments():
    with pytest.raises(ValueError, match="capacity"):
        fastq.Channel(-1)
    with pytest.raises(TypeError):
        fastq.Channel(1.5)
    with pytest.raises(ValueError):
        fastq.Channel().recv_blocking(math.nan)


def test_a_send_that_is_never_awaited_warns_and_sends_nothing():
    channel = fastq.Channel()
    with pytest.warns(RuntimeWarning, match="never awaited"):
        channel.send(1)
    assert len(channel) == 0
