"""Callbacks, schedule functions, finalizers and log handlers that raise, spawn or join."""

import gc
import io
import logging
import sys
import threading

import pytest
from support import PATIENCE, Boom, Manual, eventually, throw, wait

import fastq


def as_callback(rt, gate, action):
    gate.occupy().add_done_callback(lambda _: action())


def as_callback_of_a_cancelled_task(rt, gate, action):
    task = fastq.spawn(future := Manual())
    wait(future.polled)
    task.add_done_callback(lambda _: action())
    task.cancel()


def as_close(rt, gate, action):
    task = fastq.spawn(future := Manual())
    future.close = action
    wait(future.polled)
    task.cancel()


def as_schedule(rt, gate, action):
    runnable, _ = fastq.prepare(future := Manual(), lambda runnable: (runnable.run(), action()))
    runnable.run()
    fastq.spawn(future.finish)


class Finalized:
    def __init__(self, action):
        self.action = action

    def __del__(self):
        self.action()


def as_argument_finalizer(rt, gate, action):
    gate.occupy()
    fastq.spawn(id, Finalized(action))


def as_result_finalizer(rt, gate, action):
    gate.occupy()
    fastq.spawn(Finalized, action)


def as_log_handler(rt, gate, action):
    class Once(logging.Handler):
        def emit(self, record):
            logging.getLogger("fastq").removeHandler(self)
            action()

    logging.getLogger("fastq").addHandler(Once())
    gate.occupy()
    fastq.spawn(throw, KeyError).detach()


PLACES = [as_callback, as_callback_of_a_cancelled_task, as_close, as_schedule]
PLACES += [as_argument_finalizer, as_result_finalizer, as_log_handler]
ACTIONS = {
    "spawn": lambda rt: rt.spawn(int),
    "join": lambda rt: rt.spawn(int).join(),
    "join a sleeper": lambda rt: rt.spawn(fastq.sleep(0.001)).join(PATIENCE),
    "block_on": lambda rt: fastq.block_on(fastq.gather(rt.spawn(int), fastq.sleep(0.001))),
    "inspect": lambda rt: (rt.dump(), rt.stats(), fastq.current_task(), gc.collect()),
}


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("place", PLACES)
def test_it_may_use_the_runtime(solo, gate, log, place, action):
    ended = threading.Event()
    place(solo, gate, lambda: (ACTIONS[action](solo), ended.set()))
    gate.open()
    wait(ended)
    if place is as_log_handler:
        assert log.take().exc_info[0] is KeyError


@pytest.mark.parametrize("error", [Boom, SystemExit])
@pytest.mark.parametrize("place", PLACES)
def test_its_error_is_reported_and_the_worker_lives(solo, gate, log, monkeypatch, place, error):
    unraisable, printed = [], io.StringIO()
    monkeypatch.setattr(sys, "stderr", printed)  # capfd loses what a thread writes while it is being read
    monkeypatch.setattr(sys, "unraisablehook", lambda report: unraisable.append(report.exc_type))

    def reported():
        logged = [record.exc_info[0] for record in log.records]
        return error in unraisable + logged or error.__name__ in printed.getvalue()

    place(solo, gate, lambda: throw(error))
    gate.open()
    eventually(reported)
    assert fastq.spawn(abs, -1).join(PATIENCE) == 1
    solo.shutdown(timeout=PATIENCE)
    log.records.clear()


def test_a_failing_callback_stops_neither_the_others_nor_the_waiters(solo, gate, log):
    task, results = gate.occupy(result=42), []
    task.add_done_callback(lambda _: throw())
    task.add_done_callback(lambda done: results.append(done.join()))
    gate.open()
    assert task.join() == 42
    assert eventually(lambda: results) == [42]
    assert log.take().exc_info[0] is Boom


def test_a_callback_may_join_a_task_that_awaits_the_same_one(solo, gate):
    async def wait_for_it():
        return await task

    task, results = fastq.spawn(future := Manual()), []
    task.add_done_callback(lambda _: results.append(waiter.join(PATIENCE / 4)))
    waiter = fastq.spawn(wait_for_it())
    fastq.spawn(int).join()
    future.finish(42)
    assert eventually(lambda: results) == [42]


def test_a_schedule_function_that_raises_leaves_no_task_hanging(log):
    runnable, task = fastq.prepare(future := Manual(), lambda runnable: throw())
    runnable.run()
    future.waker.wake()
    assert isinstance(fastq.try_join(task)[0].error, (Boom, fastq.TaskCancelled))
    assert future.closes == 1
    log.records.clear()


def test_a_schedule_function_that_runs_at_once_does_not_overflow_the_stack(log):
    async def work():
        for _ in range(200_000):
            await fastq.yield_now()

    runnable, task = fastq.prepare(work(), fastq.Runnable.run)
    runnable.schedule()
    assert fastq.try_join(task)[0].ok or isinstance(task.exception(), RecursionError)


def test_finalizers_that_spawn_when_the_collector_runs_anywhere(rt):
    spawned = []

    def make_garbage():
        garbage = Finalized(lambda: spawned.append(rt.spawn(int)))
        garbage.cycle = garbage

    threshold = gc.get_threshold()
    gc.set_threshold(3)
    try:
        fastq.join(*[fastq.spawn(make_garbage) for _ in range(500)])
    finally:
        gc.set_threshold(*threshold)
    eventually(lambda: (gc.collect(), len(spawned) == 500)[1])
    assert fastq.join(*spawned) == [0] * 500


def test_an_error_or_work_that_cannot_be_printed_is_still_logged(solo, log):
    class Unprintable(Exception):
        def __repr__(self):
            raise Boom

        __str__ = __repr__

        def __call__(self):
            raise self

    fastq.spawn(Unprintable()).detach()
    assert log.take().exc_info[0] is Unprintable


def test_a_finalizer_that_an_idle_worker_runs_can_join(solo):
    """Without a GIL, what another thread drops is freed by the thread that made it."""
    done = threading.Event()
    fastq.spawn(lambda: [Finalized(lambda: solo.spawn(done.set).join())]).join()
    wait(done)
    assert fastq.spawn(abs, -1).join(PATIENCE) == 1
