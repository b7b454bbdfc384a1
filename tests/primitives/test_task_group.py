import asyncio
import contextlib
import threading

import pytest
from support import PATIENCE, Boom, forever, throw, wait

import fastq


@pytest.fixture(params=["with", "with on a worker", "async with", "async with in block_on", "async with in asyncio"])
def in_group(request, rt):
    """`in_group(body)` calls `body(group)` inside each form of the block."""

    def plain(body):
        with fastq.TaskGroup() as group:
            return body(group)

    async def awaited(body):
        async with fastq.TaskGroup() as group:
            return body(group)

    return {
        "with": plain,
        "with on a worker": lambda body: fastq.spawn(plain, body).join(PATIENCE),
        "async with": lambda body: fastq.spawn(awaited(body)).join(PATIENCE),
        "async with in block_on": lambda body: fastq.block_on(awaited(body)),
        "async with in asyncio": lambda body: asyncio.run(awaited(body)),
    }[request.param]


async def slow_to_stop(started, ended, error=None):
    try:
        await forever(started)
    finally:
        await fastq.sleep(0.002)
        ended.set()
        if error:
            raise error


def start_slow_child(group, error=None):
    started, ended = threading.Event(), threading.Event()
    group.spawn(slow_to_stop(started, ended, error))
    wait(started)
    return ended


def test_the_block_waits_for_children_and_for_what_they_add(in_group):
    finished = []

    async def child(group, depth):
        await fastq.sleep(0.001)
        if depth:
            group.spawn(child(group, depth - 1))
        finished.append(depth)

    in_group(lambda group: [group.spawn(child, group, 3) for _ in range(5)])
    assert sorted(finished) == sorted([0, 1, 2, 3] * 5)


def test_spawn_takes_the_usual_options(in_group):
    urgent, named = in_group(
        lambda group: (group.spawn(pow, 2, 3, priority=fastq.HIGH), group.spawn(int, queue="blocking", name="zero"))
    )
    assert (urgent.join(0), urgent.queue, named.queue, named.name) == (8, "high", "blocking", "zero")


def test_the_first_failure_cancels_the_others_and_all_failures_are_raised(in_group):
    ended = []

    def body(group):
        ended.extend([start_slow_child(group), start_slow_child(group, KeyError)])
        group.spawn(throw)

    with pytest.raises(ExceptionGroup) as caught:
        in_group(body)
    assert {type(error) for error in caught.value.exceptions} == {Boom, KeyError}
    assert all(event.is_set() for event in ended)


def test_a_failure_of_the_body_cancels_the_children(in_group):
    ended = []
    with pytest.raises(ExceptionGroup) as caught:
        in_group(lambda group: (ended.append(start_slow_child(group)), throw()))
    assert [type(error) for error in caught.value.exceptions] == [Boom]
    assert ended[0].is_set()


def test_a_child_that_is_cancelled_alone_is_no_failure(in_group):
    def body(group):
        group.spawn(forever()).cancel()
        return group.spawn(fastq.sleep(0.002))

    assert in_group(body).join(0) is None


def test_a_finished_group_refuses_to_spawn(in_group):
    group = in_group(lambda group: group)
    with pytest.raises(RuntimeError, match=r"(?i)group"):
        group.spawn(forever())


def test_a_group_is_entered_once_and_before_use(rt):
    group = fastq.TaskGroup()
    with pytest.raises(RuntimeError):
        group.spawn(forever())
    with group, pytest.raises(RuntimeError):
        group.__enter__()


def test_a_failure_cancels_an_async_body_and_the_task_goes_on(run):
    async def main():
        with pytest.raises(ExceptionGroup) as caught:
            async with fastq.TaskGroup() as group:
                group.spawn(throw)
                await forever()
        await fastq.sleep(0.001)
        return caught.value.exceptions

    assert [type(error) for error in run(main())] == [Boom]


def test_a_failure_racing_the_end_of_the_body_leaves_no_stray_cancellation(run):
    async def main():
        for yields in range(200):
            with pytest.raises(ExceptionGroup):
                async with fastq.TaskGroup() as group:
                    group.spawn(throw, priority=fastq.HIGH)
                    for _ in range(yields % 5):
                        await fastq.yield_now()
            await fastq.yield_now()

    run(main())


def test_a_failure_does_not_interrupt_a_plain_body(rt):
    with pytest.raises(ExceptionGroup), fastq.TaskGroup() as group:
        ended = start_slow_child(group)
        group.spawn(throw)
        wait(ended)
        reached = True
    assert reached


@pytest.mark.parametrize("waiting_in", ["body", "exit"])
def test_nothing_outlives_a_block_that_times_out(run, waiting_in):
    async def main():
        with pytest.raises(TimeoutError):
            async with fastq.timeout(0.001), fastq.TaskGroup() as group:
                ended = start_slow_child(group)
                if waiting_in == "body":
                    await forever()
        return ended.is_set()

    assert run(main())


def test_nothing_outlives_a_block_that_is_cancelled_again_and_again(park):
    release, entered = fastq.Event(), fastq.Event()

    async def stubborn():
        entered.set()
        while not release.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await release.wait()

    async def main():
        async with fastq.TaskGroup() as group:
            group.spawn(stubborn())

    task = park(main())
    assert entered.wait_blocking(PATIENCE)
    for _ in range(3):
        assert task.cancel()
        fastq.spawn(fastq.sleep(0.001)).join()
    assert not task.done()
    release.set()
    with pytest.raises(fastq.TaskCancelled):
        task.join(PATIENCE)


def test_groups_nest(run):
    async def main():
        async with fastq.TaskGroup() as outer, fastq.TaskGroup() as inner:
            outer.spawn(forever())
            inner.spawn(throw)
            await forever()

    with pytest.raises(ExceptionGroup) as caught:
        run(main())
    assert caught.group_contains(Boom, depth=2)


def test_plain_groups_recurse_on_a_lone_worker(solo):
    def count(depth):
        with fastq.TaskGroup() as group:
            children = [group.spawn(count, depth - 1) for _ in range(2 if depth else 0)]
        return 1 + sum(child.join() for child in children)

    assert fastq.spawn(count, 9).join(PATIENCE) == 1023


def test_ctrl_c_in_the_body_stops_the_children_and_is_not_wrapped(rt):
    with pytest.raises(KeyboardInterrupt), fastq.TaskGroup() as group:
        ended = start_slow_child(group)
        raise KeyboardInterrupt
    wait(ended)
