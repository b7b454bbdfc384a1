import asyncio

import pytest
from support import Boom, forever, throw

import fastq


@pytest.fixture(params=["for", "async for", "async for in asyncio"])
def each(request, rt):
    """`each(iterator, body)` gives the list of `body(task)`."""

    async def loop(iterator, body):
        return [body(task) async for task in iterator]

    return {
        "for": lambda iterator, body: [body(task) for task in iterator],
        "async for": lambda *args: fastq.spawn(loop(*args)).join(),
        "async for in asyncio": lambda *args: asyncio.run(loop(*args)),
    }[request.param]


def test_tasks_come_as_they_finish(each):
    events = [fastq.Event() for _ in range(4)]
    tasks = [fastq.spawn(event.wait()) for event in events]
    events[2].set()
    tasks[2].join()
    releases = [events[3], events[0], events[1], fastq.Event()]
    seen = each(fastq.as_completed(iter(tasks)), lambda task: releases.pop(0).set() or tasks.index(task))
    assert seen == [2, 3, 0, 1]


def test_failed_and_cancelled_tasks_come_too_and_each_only_once(each):
    failed, cancelled, rest = fastq.spawn(throw), fastq.spawn(forever()), [fastq.spawn(int) for _ in range(1000)]
    cancelled.cancel()
    seen = each(fastq.as_completed([failed, cancelled, *rest, failed]), lambda task: task.done() and task)
    assert len(seen) == 1002 and set(seen) == {failed, cancelled, *rest}
    assert isinstance(failed.exception(), Boom)


def test_no_tasks(each):
    assert each(fastq.as_completed([]), repr) == []


@pytest.mark.parametrize("timeout", [0, 0.002])
def test_a_timeout_comes_after_what_is_done_and_leaves_the_rest_alone(each, timeout):
    release, seen = fastq.Event(), []
    slow, done = fastq.spawn(release.wait()), fastq.spawn(int)
    done.join()
    with pytest.raises(TimeoutError):
        each(fastq.as_completed([slow, done], timeout), seen.append)
    release.set()
    assert seen == [done] and slow.join() is True


def test_a_lone_worker_can_wait_for_its_children(solo):
    def parent():
        return sorted(task.join() for task in fastq.as_completed([fastq.spawn(abs, n) for n in range(9)]))

    assert fastq.spawn(parent).join() == list(range(9))


def test_only_tasks_are_accepted(rt):
    with pytest.raises(TypeError):
        list(fastq.as_completed([3]))
