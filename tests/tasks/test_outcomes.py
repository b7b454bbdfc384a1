"""Values, failures and callbacks, and what a finished task lets go of."""

import contextvars
import gc
import logging
import threading
import traceback
import weakref

import pytest
from support import (
    PATIENCE,
    Boom,
    Manual,
    Token,
    awaiting,
    eventually,
    in_threads,
    run_script,
    thread_name,
    throw,
    wait,
)

import fastq

QUEUES = pytest.mark.parametrize("queue", ["only", "blocking"])
WAYS = {
    "join": lambda task: task.join(),
    "result": lambda task: task.result(PATIENCE),
    "block_on": fastq.block_on,
    "await": lambda task: fastq.spawn(awaiting(task)).join(),
}


async def throw_later(error):
    await fastq.yield_now()
    raise error


@pytest.mark.parametrize("way", WAYS)
def test_the_exception_is_the_tasks_own_with_a_traceback_that_does_not_grow(rt, way):
    error = Boom()
    task, frames = fastq.spawn(throw, error), []
    for _ in range(3):
        with pytest.raises(Boom) as caught:
            WAYS[way](task)
        assert caught.value is error
        frames.append([frame.name for frame in traceback.extract_tb(error.__traceback__)])
    assert frames[0][-1] == "throw"
    assert len(frames[0]) == len(frames[2])
    assert (task.done(), task.cancelled(), task.exception()) == (True, False, error)


def test_every_waiter_gets_the_value(rt, gate):
    task = gate.occupy(result=(token := Token()))
    waiters = [lambda way=way: way(task) for way in WAYS.values()] * 2
    assert in_threads(*waiters, gate.open)[:-1] == [token] * 8
    assert (task.done(), task.cancelled(), task.exception(), task.cancel()) == (True, False, None, False)


@pytest.mark.parametrize("method", ["join", "result", "exception"])
@pytest.mark.parametrize("timeout", [-1, 0, 0.01])
def test_a_timeout_leaves_the_task_alone(rt, gate, method, timeout):
    task = gate.occupy(result=42)
    with pytest.raises(TimeoutError):
        getattr(task, method)(timeout=timeout)
    assert not task.done()
    gate.open()
    assert task.join(float("inf")) == task.join(1e300) == task.join(timeout) == 42


@pytest.mark.parametrize(("timeout", "error"), [(float("nan"), ValueError), ("1", TypeError)])
def test_a_bad_timeout_is_refused(rt, gate, timeout, error):
    with pytest.raises(error):
        gate.occupy().join(timeout)


@QUEUES
@pytest.mark.parametrize("work", [throw, throw_later])
@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, GeneratorExit, MemoryError, BaseException])
def test_no_exception_hurts_a_worker(solo, queue, work, error):
    assert type(fastq.spawn(work, error, queue=queue).exception()) is error
    assert fastq.spawn(abs, -1, queue=queue).join() == 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("work", [throw, throw_later])
def test_stop_iteration_arrives_as_a_runtime_error(rt, work, way):
    stop = StopIteration("early")
    with pytest.raises(RuntimeError) as caught:
        WAYS[way](fastq.spawn(work, stop))
    assert caught.value.__cause__ is stop


@QUEUES
def test_an_unseen_failure_is_logged_once_when_its_handle_goes(solo, log, queue):
    task = fastq.spawn(throw, name="doomed", queue=queue)
    eventually(task.done)
    assert not log.records
    del task
    record = log.take()
    assert (record.name, record.levelno, record.exc_info[0]) == ("fastq", logging.ERROR, Boom)
    assert "doomed" in record.getMessage()
    assert traceback.extract_tb(record.exc_info[2])[-1].name == "throw"


@pytest.mark.parametrize("detach_first", [True, False])
def test_a_detached_failure_is_logged_at_once_and_can_still_be_joined(solo, log, detach_first):
    task = fastq.spawn(future := Manual())
    if detach_first:
        task.detach()
    future.finish(Boom())
    eventually(task.done)
    task.detach()
    assert log.take().exc_info[1] is task.exception()


@QUEUES
def test_an_unseen_failure_is_logged_at_shutdown_at_the_latest(solo, log, queue):
    task = fastq.spawn(throw, queue=queue)
    solo.shutdown()
    assert len(log.records) == 1
    assert log.take().exc_info[1] is task.exception()


@pytest.mark.parametrize("keep", ["", "task = "])
def test_an_unseen_failure_shows_with_no_logging_set_up(keep):
    err = run_script(f"import fastq; {keep}fastq.spawn(lambda: 1 / 0)", quiet=False).stderr
    assert err.count("ZeroDivisionError") == err.count("Traceback") == 1


def test_callbacks_run_in_order_on_the_finishing_thread(rt, gate):
    task, calls = gate.occupy(), []
    for n in range(3):
        task.add_done_callback(lambda done, n=n: calls.append((n, done.done(), done, thread_name())))
    gate.open()
    eventually(lambda: len(calls) == 3)
    assert calls == [(n, True, task, calls[0][3]) for n in range(3)]
    assert calls[0][3].startswith("fastq-")


def test_a_callback_runs_on_cancellation_and_at_once_when_added_late(solo, gate):
    gate.occupy()
    task, calls = fastq.spawn(int), []
    task.add_done_callback(calls.append)
    task.cancel()
    task.add_done_callback(calls.append)
    assert calls == [task, task]
    with pytest.raises(TypeError):
        task.add_done_callback(None)


def test_a_removed_callback_is_not_called(rt, gate):
    task, calls, ended = gate.occupy(), [], threading.Event()
    for callback in calls.append, calls.append, lambda _: ended.set():
        task.add_done_callback(callback)
    assert [task.remove_done_callback(calls.append) for _ in range(2)] == [2, 0]
    gate.open()
    wait(ended)
    assert not calls


@pytest.fixture
def no_gc():
    gc.disable()
    yield
    gc.enable()


@QUEUES
@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_inputs_go_when_it_ends_and_the_result_with_the_handle(solo, no_gc, queue, asynchronous, count):
    variable, inputs = contextvars.ContextVar("variable"), weakref.WeakSet()

    def spawn():
        captured, in_context, *args = tokens = [Token() for _ in range(count + 2)]
        inputs.update(tokens)
        variable.set(in_context)

        async def coroutine(*_):
            await fastq.yield_now()
            return captured and Token()

        return fastq.spawn(coroutine if asynchronous else lambda *_: captured and Token(), *args, queue=queue)

    task = contextvars.copy_context().run(spawn)
    result = weakref.ref(task.join())
    eventually(lambda: not inputs)
    assert result() is task.join()
    del task
    eventually(lambda: result() is None)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("work", [throw, throw_later])
def test_the_error_goes_with_the_handle(solo, no_gc, work, way):
    task = fastq.spawn(work, Boom)
    error = weakref.ref(task.exception())
    try:
        WAYS[way](task)
    except Boom as caught:
        caught.__traceback__ = None  # its frames hold the handle
    del task
    eventually(lambda: error() is None)


def test_a_cycle_through_a_finished_task_is_collected(solo):
    task = fastq.spawn(Token)
    task.join().task = task
    token = weakref.ref(task.join())
    del task
    eventually(lambda: (gc.collect(), token() is None)[1])


def test_waits_that_have_ended_leave_nothing_on_a_long_lived_task(solo, no_gc):
    long_lived, waiters = fastq.spawn(Manual()), weakref.WeakSet()

    async def wait_briefly():
        fastq.current_task().cancel()
        await fastq.shield(long_lived)

    for work in [wait_briefly, lambda: awaiting(fastq.shield(long_lived))] * 10:
        waiters.add(waiter := fastq.spawn(work))
        fastq.spawn(int).join()
        waiter.cancel()
    del waiter
    eventually(lambda: not waiters)
    assert not long_lived.done()
