"""time_limit and try_map on the queues that are not processes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, Boom, eventually, forever, throw

import fastq


@pytest.fixture
def rt(runtime, gate):
    with ThreadPoolExecutor(2) as pool:
        yield runtime(high=2, low=1, queues=[fastq.ExecutorQueue("pool", pool)])
        gate.open()


def watchful():
    while True:
        fastq.check_cancelled()
        time.sleep(0.001)


@pytest.mark.parametrize(("work", "queue"), [(forever, "low"), (forever, "io"), (watchful, "blocking")])
def test_a_task_past_its_limit_is_cancelled_and_fails(rt, work, queue):
    error = fastq.spawn(work, queue=queue, time_limit=0.01).exception(PATIENCE)
    assert isinstance(error, fastq.TaskTimeout) and isinstance(error, TimeoutError) and work.__name__ in str(error)
    assert isinstance(error.__cause__, asyncio.CancelledError)


def test_the_limit_counts_from_the_start(solo, gate):
    gate.occupy()
    task = fastq.spawn(fastq.sleep(0), time_limit=0.2)
    time.sleep(0.3)
    gate.open()
    assert task.join() is None


def test_a_call_on_a_thread_that_returns_late_keeps_its_result(rt):
    assert fastq.spawn(lambda: time.sleep(0.05) or "late", time_limit=0.001).join() == "late"


def test_a_call_in_an_executor_fails_at_its_limit(rt, gate):
    assert isinstance(fastq.spawn(gate, queue="pool", time_limit=0.01).exception(PATIENCE), fastq.TaskTimeout)
    gate.open()
    assert fastq.spawn(abs, -1, queue="pool", time_limit=60).join() == 1


def test_a_plain_or_forced_cancellation_is_still_a_cancellation(rt):
    for force in False, True:
        task = fastq.spawn(forever, time_limit=60)
        eventually(lambda task=task: "waiting" in repr(task))
        assert task.cancel(force=force)
        eventually(task.cancelled)


def test_a_task_group_takes_it_too(rt):
    with pytest.raises(ExceptionGroup) as caught, fastq.TaskGroup() as group:
        group.spawn(forever, time_limit=0.01)
    assert isinstance(caught.value.exceptions[0], fastq.TaskTimeout)


@pytest.mark.parametrize(("limit", "error"), [(0, ValueError), (float("nan"), ValueError), ("1", TypeError)])
def test_a_bad_limit_is_refused(rt, limit, error):
    with pytest.raises(error):
        fastq.spawn(forever(), time_limit=limit)
    with pytest.raises(error):
        fastq.map(abs, [1], time_limit=limit)


@pytest.mark.parametrize("queue", ["low", "io", "pool"])
@pytest.mark.parametrize("limit", [None, float("inf")])
def test_try_map_gives_each_items_outcome(rt, queue, limit):
    outcomes = fastq.try_map(lambda n: throw() if n % 100 == 7 else n, range(1000), queue=queue, time_limit=limit)
    assert len(outcomes) == 1000
    assert [each.value if each.ok else type(each.error) for each in outcomes] == [
        Boom if n % 100 == 7 else n for n in range(1000)
    ]


@pytest.mark.parametrize("queue", ["low", "io"])
def test_each_item_of_a_map_has_its_own_limit(rt, queue):
    async def item(n):
        await fastq.sleep(3600 if n == 1 else 0)

    async def main():
        return [each.ok async for each in fastq.try_map(item, range(3), queue=queue, time_limit=0.3)]

    assert asyncio.run(main()) == [True, False, True]


def test_try_map_still_raises_an_error_from_its_input(rt):
    seen = []
    with pytest.raises(Boom):
        seen.extend(fastq.try_map(abs, (throw() if n == 2 else n for n in range(5))))
    assert seen == [fastq.Ok(0), fastq.Ok(1)]


def test_try_map_raises_once_its_runtime_has_stopped(rt):
    outcomes = fastq.try_map(abs, range(100))
    next(outcomes)
    rt.shutdown()
    with pytest.raises(RuntimeError, match="shut down"):
        list(outcomes)
