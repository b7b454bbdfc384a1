"""When a map's items start, and how much memory its results may hold."""

import dataclasses
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, eventually

import fastq

MB = 1_000_000


@pytest.mark.parametrize("queue", ["cpu", "blocking", "io", "far"])
@pytest.mark.parametrize("window", [64, 5000])
def test_every_item_that_has_been_read_starts_although_the_input_blocks(runtime, queue, window):
    channel, started = fastq.Channel(), []
    with ThreadPoolExecutor(2) as executor:
        runtime(queues=[fastq.Queue("cpu", 2), fastq.ExecutorQueue("far", executor)])
        consumer = threading.Thread(target=list, args=(fastq.map(started.append, channel, queue=queue, window=window),))
        consumer.start()
        try:
            for burst in range(0, 30, 3):
                for item in range(burst, burst + 3):
                    channel.send_nowait(item)
                eventually(lambda burst=burst: len(started) == burst + 3)
        finally:
            channel.close()
            consumer.join(PATIENCE)
    assert sorted(started) == list(range(30))


def test_items_start_side_by_side_although_the_input_blocks(runtime):
    def source():
        yield from range(3)
        meeting.wait()

    runtime(queues=[fastq.Queue("three", 3)])
    meeting = threading.Barrier(4, timeout=PATIENCE)
    assert len(list(fastq.map(lambda _: meeting.wait(), source()))) == 3


@dataclasses.dataclass
class Record:
    name: str
    payload: object


def array(size):
    return pytest.importorskip("numpy").empty(size, "u1")


SHAPES = {
    "bytes": bytes,
    "text": lambda size: "x" * size,
    "array": array,
    "nested": lambda size: {"id": 1, "parts": [Record("a", bytearray(size))]},
    "view": lambda size: array(size)[:1],
    "objects": lambda size: pytest.importorskip("numpy").array([bytes(size), None], object),
    "numbers": lambda size: [n + 0.5 for n in range(size // 32)],
}


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_results_that_turn_large_wait_within_the_bound(rt, shape, ordered):
    def produce(item):
        if item < 30_000:
            return None
        made.append(item)
        return SHAPES[shape](4 * MB)

    SHAPES[shape](1)  # which skips the test if it needs what is missing
    made, consumed = [], 0
    results = fastq.map(produce, range(40_000), ordered=ordered)
    for result in results:
        consumed += result is not None
        if 1 <= consumed <= 3:
            count = -1
            while count != (count := len(made)):  # until the workers have stopped
                time.sleep(0.05)
        assert len(made) - consumed <= 64 // 4 + 2 * 3 + 1
        if consumed == 60:
            break
    assert consumed == 60


@pytest.mark.parametrize("queue", [None, "io"])
def test_the_results_of_coroutines_are_bounded_too(rt, queue):
    async def produce(item):
        await fastq.yield_now()
        return made.append(item) or bytes(4 * MB) if item >= 30_000 else None

    made = []
    results = fastq.map(produce, range(40_000), queue=queue)
    next(filter(None, results))
    time.sleep(0.2)
    assert len(made) <= 64 // 4 + 32 + 2 * 3
    assert len(list(map(len, itertools.islice(results, 200)))) == 200


def test_results_larger_than_the_bound_are_still_made_in_parallel(runtime):
    runtime(queues=[fastq.Queue("pair", 2)])
    meeting = threading.Barrier(2, timeout=PATIENCE)
    # Only the last two meet. Items may start out of order, and the bound may then hold back an earlier one's partner.
    results = fastq.map(lambda i: (i >= 6 and meeting.wait(), bytes(100 * MB)), range(8))
    assert sum(len(data) for _, data in results) == 800 * MB


def test_a_shared_object_in_each_result_does_not_hold_the_workers_back(runtime):
    runtime(queues=[fastq.Queue("pair", 2)])
    table, source = {"data": bytes(100 * MB)}, iter(range(100_000))
    results = fastq.map(lambda item: (item, table), source)
    assert len(list(itertools.islice(results, 50_000))) == 50_000
    assert not results._job.is_full()


def test_a_wide_unordered_window_fills_from_an_async_input(rt):
    async def source():
        for item in range(20_000):
            yield item
        everything_read.set()

    async def echo(item):
        await everything_read.wait()
        return item

    async def main():
        return [item async for item in fastq.map(echo, source(), ordered=False, window=40_000)]

    everything_read = fastq.Event()
    assert sorted(fastq.spawn(main(), queue="io").join(PATIENCE)) == list(range(20_000))


def test_a_map_that_is_running_when_shutdown_refuses_more_runners_loses_no_item_silently(runtime):
    rt = runtime(high=2, low=1)
    results, seen = fastq.map(abs, itertools.count()), []
    seen.append(next(results))
    rt.shutdown(timeout=PATIENCE)
    with pytest.raises(RuntimeError, match="shut down"):
        seen.extend(results)
    assert seen == list(range(len(seen)))


def test_with_a_window_of_one_the_input_may_wait_for_the_last_result(rt):
    feedback = fastq.Channel()
    feedback.send_nowait(0)
    inputs = iter(lambda: feedback.recv_blocking(PATIENCE), 50)
    for expected, result in enumerate(fastq.map(lambda n: n + 1, inputs, window=1), 1):
        assert result == expected
        feedback.send_nowait(result)
    assert result == 50
