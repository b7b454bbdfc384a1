"""What one piece of work does to its context stays its own, and where it runs does not make it fail."""

import asyncio
import contextvars
import decimal
import logging
import sys

import pytest
from support import PATIENCE, Boom

import fastq

user = contextvars.ContextVar("user", default=None)


async def later(fn, *args):
    await fastq.yield_now()
    return fn(*args)


WAYS = {
    "spawn": lambda fn, items: fastq.join(*[fastq.spawn(fn, item) for item in items]),
    "coroutines": lambda fn, items: fastq.join(*[later(fn, item) for item in items]),
    "io": lambda fn, items: fastq.join(*[fastq.spawn(fn, item, queue="io") for item in items]),
    "block_on": lambda fn, items: [fastq.block_on(later(fn, item)) for item in items],
    "map": lambda fn, items: list(fastq.map(fn, items)),
    "map of a generator": lambda fn, items: list(fastq.map(fn, (item for item in items), queue="blocking")),
    "map on io": lambda fn, items: list(fastq.map(fn, items, queue="io")),
    "executor": lambda fn, items: list(fastq.current_runtime().executor().map(fn, items)),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_piece_of_work_has_its_own_variables(rt, way):
    def swap(item):
        before = user.get()
        user.set(item)
        return before, user.get()

    def main():
        user.set("parent")
        return WAYS[way](swap, range(3000)), user.get()

    assert contextvars.copy_context().run(main) == ([("parent", item) for item in range(3000)], "parent")


@pytest.mark.parametrize("way", WAYS)
def test_each_piece_of_work_has_its_own_decimal_settings(rt, way):
    def third(_item):
        value = str(decimal.Decimal(1) / 3)
        decimal.getcontext().prec = 2
        return value

    with decimal.localcontext(prec=5) as settings:
        assert set(WAYS[way](third, range(500))) == {"0.33333"}
        assert settings.prec == 5 and not settings.flags[decimal.Inexact]


def test_a_task_has_the_decimal_settings_of_the_moment_of_its_spawn(solo, gate):
    gate.occupy()
    with decimal.localcontext(prec=5) as settings:
        task = fastq.spawn(lambda: decimal.getcontext().prec)
        settings.prec = 9
        gate.open()
        assert task.join(PATIENCE) == 5


def test_jobs_do_not_share_the_decimal_settings_of_an_initializer():
    def swap():
        before, decimal.getcontext().prec = decimal.getcontext().prec, 2
        return before

    with fastq.Executor(1, initializer=decimal.setcontext, initargs=(decimal.Context(prec=7),)) as pool:
        assert [pool.submit(swap).result() for _ in range(3)] == [7] * 3


@pytest.mark.parametrize("queue", ["low", "io"])
def test_an_unseen_failure_is_logged_in_its_tasks_context(rt, log, queue):
    def note(record):
        record.user = user.get()
        return True

    def fail():
        user.set("the task")
        raise Boom

    logging.getLogger("fastq").addFilter(note)
    try:
        fastq.spawn(fail, queue=queue)
        assert log.take().user == "the task"
    finally:
        logging.getLogger("fastq").removeFilter(note)


def descend(depth, call):
    return descend(depth - 1, call) if depth else call()


def test_a_child_on_its_joiners_stack_has_the_whole_recursion_limit(solo):
    depth = sys.getrecursionlimit() - 50

    def level(left):
        return descend(depth, lambda: fastq.spawn(level, left - 1).join() + 1 if left else 0)

    assert fastq.spawn(level, 5).join(PATIENCE) == 5
    assert isinstance(fastq.spawn(lambda: fastq.spawn(descend, 2 * depth, int).exception()).join(), RecursionError)


def test_children_that_recurse_through_c_do_not_use_up_one_stack(solo):
    def through_c(depth, call):
        return next(map(through_c, [depth - 1], [call], strict=False)) if depth else call()

    def level(left):
        return through_c(200, lambda: fastq.spawn(level, left - 1).join() + 1 if left else 0)

    assert fastq.spawn(level, 200).join(PATIENCE) == 200


def test_a_child_can_run_an_event_loop_although_its_joiner_is_running_one(solo):
    async def parent():
        return fastq.spawn(lambda: asyncio.run(asyncio.sleep(0, "ran"))).join()

    assert fastq.spawn(lambda: asyncio.run(parent())).join(PATIENCE) == "ran"


@pytest.mark.parametrize("was_bound", [False, True])
def test_a_contended_asyncio_lock_on_an_ordinary_queue_points_to_io(rt, was_bound):
    async def contend():
        async with lock, asyncio.timeout(0) if was_bound and asyncio._get_running_loop() else lock:
            await lock.acquire()

    lock = asyncio.Lock()
    if was_bound:
        with pytest.raises(TimeoutError):
            asyncio.run(contend())
    assert 'queue="io"' in str(fastq.spawn(contend()).exception(PATIENCE))


def test_an_unrelated_attribute_error_gets_no_advice(rt):
    assert "queue" not in str(fastq.spawn(later(lambda: None.create_future)).exception(PATIENCE))
