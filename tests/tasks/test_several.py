"""join, gather, their try_ forms, block_on, as_completed and select."""

import threading

import pytest
from support import PATIENCE, Boom, Manual, awaiting, eventually, forever, thread_name, throw, wait

import fastq

ALL = {
    "join": fastq.join,
    "join in a task": lambda *items: fastq.spawn(fastq.join, *items).join(),
    "gather": lambda *items: fastq.block_on(fastq.gather(*items)),
    "gather in a task": lambda *items: fastq.spawn(awaiting(fastq.gather(*items))).join(),
}
EACH = {"try_join": fastq.try_join, "try_gather": lambda *items: fastq.block_on(fastq.try_gather(*items))}


async def value(result, after=None, then=None):
    if after:
        await after.wait()
    if then:
        then.set()
    if isinstance(result, Exception):
        raise result
    return result


@pytest.mark.parametrize("way", ALL)
def test_results_come_in_argument_order_and_all_items_are_spawned_first(solo, way):
    turn, task = fastq.Event(), fastq.spawn(abs, -2)
    assert ALL[way](value(1, after=turn), task, value(3, then=turn), task, fastq.sleep(0)) == [1, 2, 3, 2, None]
    assert ALL[way]() == []


@pytest.mark.parametrize("way", ALL)
def test_a_failure_cancels_and_awaits_only_what_was_spawned_for_it(rt, way):
    turn, cleaned = fastq.Event(), []

    async def sibling():
        try:
            turn.set()
            await forever()
        finally:
            await fastq.sleep(0.005)
            cleaned.append(True)

    passed_in = fastq.spawn(future := Manual())
    with pytest.raises(Boom):
        ALL[way](passed_in, sibling(), value(Boom(), after=turn))
    assert cleaned
    future.finish(42)
    assert passed_in.join() == 42


@pytest.mark.parametrize("way", ALL)
def test_a_task_that_has_failed_or_been_cancelled_already_raises_at_once(rt, way):
    failed, cancelled = fastq.spawn(throw), fastq.spawn(forever())
    cancelled.cancel()
    fastq.try_join(failed, cancelled)
    for task, error in (failed, Boom), (cancelled, fastq.TaskCancelled):
        with pytest.raises(error):
            ALL[way](forever(), task)


def test_a_second_failure_is_logged_and_not_lost(rt, log):
    turn = fastq.Event()

    async def fail_in_clean_up():
        try:
            turn.set()
            await forever()
        finally:
            raise KeyError

    with pytest.raises(Boom):
        fastq.join(fail_in_clean_up(), value(Boom(), after=turn))
    rt.shutdown()
    assert log.take().exc_info[0] is KeyError


@pytest.mark.parametrize("way", [*ALL.values(), *EACH.values()], ids=[*ALL, *EACH])
@pytest.mark.parametrize("bad", [42, print, [1]], ids=["number", "function", "list"])
def test_a_bad_item_is_a_type_error_and_leaves_nothing_running(solo, way, bad):
    with pytest.raises(TypeError):
        way(forever(), bad, forever())
    solo.shutdown(timeout=PATIENCE)


@pytest.mark.parametrize("gather", [fastq.gather, fastq.try_gather])
def test_cancelling_gather_cancels_its_items(rt, gather):
    started, ended = threading.Event(), threading.Event()
    passed_in = fastq.spawn(forever())
    task = fastq.spawn(awaiting(gather(passed_in, forever(started, ended))))
    wait(started)
    task.cancel()
    assert [type(result.error) for result in fastq.try_join(task, passed_in)] == [fastq.TaskCancelled] * 2
    wait(ended)


@pytest.mark.parametrize("way", EACH)
def test_try_forms_wait_for_all_and_report_each(solo, way):
    turn, error, cancelled = fastq.Event(), Boom(), fastq.spawn(forever())
    cancelled.cancel()
    good, bad, gone = EACH[way](value(1, after=turn), value(error, then=turn), cancelled)
    assert (good.ok, good.value, good.unwrap(), bad.ok, bad.error) == (True, 1, 1, False, error)
    with pytest.raises(Boom):
        bad.unwrap()
    match good, bad, gone:
        case fastq.Ok(1), fastq.Err(Boom()), fastq.Err(error=fastq.TaskCancelled()):
            assert EACH[way]() == []
        case other:
            pytest.fail(repr(other))


def test_gather_warns_if_never_awaited_and_is_awaited_only_once(rt):
    task = fastq.spawn(int)
    with pytest.warns(RuntimeWarning, match="gather.*never awaited"):
        fastq.gather(task)
    once = fastq.gather(task)
    assert fastq.block_on(once) == [0]
    with pytest.raises(RuntimeError):
        fastq.block_on(once)


def test_block_on_drives_its_awaitable_on_the_calling_thread(rt):
    async def work():
        names = {thread_name()}
        for step in fastq.yield_now(), fastq.sleep(0.001), fastq.spawn(int):
            await step
            names.add(thread_name())
        return names

    assert fastq.block_on(work()) == {thread_name()}


@pytest.mark.parametrize("error", [Boom, SystemExit, KeyboardInterrupt])
def test_block_on_raises_what_its_awaitable_raises(error):
    async def work():
        await fastq.yield_now()
        raise error

    with pytest.raises(error):
        fastq.block_on(work())


def test_block_on_refuses_what_cannot_be_awaited():
    with pytest.raises(TypeError):
        fastq.block_on(42)


def test_a_task_spawned_inside_block_on_outlives_it(rt):
    async def work():
        return fastq.spawn(future)

    future = Manual()
    task = fastq.block_on(work())
    future.finish(42)
    assert task.join() == 42


def test_block_on_nests_on_one_worker(solo):
    async def nest(depth):
        return fastq.block_on(fastq.spawn(nest(depth - 1))) + 1 if depth else 0

    assert fastq.block_on(nest(3)) == 3


def consume(iterable, asynchronous, each):
    async def loop():
        async for item in iterable:
            each(item)

    return fastq.block_on(loop()) if asynchronous else [each(item) for item in iterable]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_as_completed_yields_tasks_as_they_finish(rt, asynchronous):
    futures, seen = [Manual() for _ in range(3)], []
    tasks = [fastq.spawn(future) for future in futures]
    endings = iter([lambda: futures[0].finish(Boom()), tasks[1].cancel, int])
    futures[2].finish()
    consume(fastq.as_completed(iter(tasks)), asynchronous, lambda task: (seen.append(task), next(endings)()))
    consume(fastq.as_completed([]), asynchronous, seen.append)
    assert seen == [tasks[2], tasks[0], tasks[1]]
    assert isinstance(tasks[0].exception(), Boom)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_as_completed_times_out_and_leaves_the_rest_running(rt, gate, asynchronous):
    slow, quick, seen = gate.occupy(result=42), fastq.spawn(int), []
    quick.join()
    with pytest.raises(TimeoutError):
        consume(fastq.as_completed([slow, quick], timeout=0.01), asynchronous, seen.append)
    gate.open()
    assert (seen, slow.join()) == ([quick], 42)


def test_select_polls_in_the_caller_in_order_and_stops_at_the_first_ready(rt):
    before, after = Manual(), Manual()

    async def where():
        return thread_name()

    assert fastq.block_on(fastq.select(before, where(), after, value(0))) == (1, thread_name())
    assert (before.polls, before.closes, after.polls, after.closes) == (1, 1, 0, 1)


@pytest.mark.parametrize("outcome", [42, Boom()], ids=["value", "failure"])
def test_select_leaves_losing_tasks_running_and_closes_other_losers(rt, outcome):
    loser, winner, ended = Manual(), Manual(), threading.Event()
    losing_task = fastq.spawn(loser)
    task = fastq.spawn(fastq.select(losing_task, forever(ended=ended), winner))
    winner.finish(outcome)
    assert (task.exception() or task.join()) in [(2, 42), outcome]
    assert ended.is_set()
    assert winner.closes == 0
    loser.finish("still running")
    assert losing_task.join() == "still running"


def test_select_polls_again_only_what_was_woken(rt):
    quiet, busy = Manual(), Manual()
    task = fastq.spawn(fastq.select(quiet, busy))
    busy.finish(fastq.PENDING)
    eventually(lambda: busy.polls == 2)
    task.cancel()
    eventually(task.cancelled)
    assert (quiet.polls, quiet.closes, busy.polls, busy.closes) == (1, 1, 2, 1)


def test_select_needs_awaitables(rt):
    with pytest.raises((TypeError, ValueError)):
        fastq.block_on(fastq.select())
    with pytest.raises(TypeError):
        fastq.block_on(fastq.select(forever(), 42))
