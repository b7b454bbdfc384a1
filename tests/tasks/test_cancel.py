import asyncio
import concurrent.futures
import threading
import weakref

import pytest
from support import PATIENCE, Boom, Manual, Token, awaiting, eventually, forever, thread_name, wait

import fastq

QUEUES = pytest.mark.parametrize("queue", ["only", "blocking"])


def ends_cancelled(task):
    with pytest.raises(fastq.TaskCancelled):
        task.join(PATIENCE)
    return task.done() and task.cancelled()


def settle():
    """On one worker: let what has been spawned take its first step."""
    fastq.spawn(int).join()


def test_the_two_errors_are_of_different_kinds():
    assert fastq.CancelledError is asyncio.CancelledError
    assert issubclass(fastq.TaskCancelled, concurrent.futures.CancelledError)
    assert not issubclass(fastq.TaskCancelled, fastq.CancelledError)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_unstarted_task_never_runs_and_frees_its_arguments(solo, gate, asynchronous):
    ran, token = [], Token()

    async def work(argument):
        ran.append(argument)

    gate.occupy()
    task = fastq.spawn(work(token)) if asynchronous else fastq.spawn(ran.append, token)
    token = weakref.ref(token)
    assert task.cancel()
    assert token() is None
    assert ends_cancelled(task)
    assert not task.cancel()
    with pytest.raises(fastq.TaskCancelled):
        task.exception()
    gate.open()
    settle()
    assert not ran


@QUEUES
def test_a_coroutine_is_cancelled_once_on_a_worker_and_its_clean_up_may_await(solo, queue):
    started, seen = threading.Event(), []

    async def work():
        try:
            await forever(started)
        except fastq.CancelledError:
            seen.append(thread_name())
            await fastq.yield_now()
            await fastq.sleep(0.001)
            seen.append(await fastq.spawn(abs, -1))
            raise

    task = fastq.spawn(work(), queue=queue)
    wait(started)
    assert task.cancel()
    assert ends_cancelled(task)
    assert seen[0].startswith(f"fastq-{queue}-")
    assert seen[1:] == [1]


@pytest.mark.parametrize("next_await", ["yield", "pending", "ready"])
def test_a_running_coroutine_is_cancelled_at_its_next_await(solo, gate, next_await):
    done, steps = fastq.spawn(int), []

    async def work():
        steps.append(gate("ran on"))
        await {"yield": fastq.yield_now, "pending": Manual, "ready": lambda: done}[next_await]()
        steps.append("too far")

    task = fastq.spawn(work())
    gate.reached()
    assert task.cancel()
    assert not task.cancelled()
    gate.open()
    assert ends_cancelled(task)
    assert steps == ["ran on"]


def test_cancels_merge_until_delivered_and_a_coroutine_may_refuse_them(solo, gate):
    caught, last = [], Manual()

    async def stubborn():
        while True:
            try:
                return await (last if len(caught) == 2 else forever())
            except fastq.CancelledError as error:
                caught.append(error)

    task = fastq.spawn(stubborn())
    gate.occupy()
    assert task.cancel() and task.cancel()
    gate.open()
    eventually(lambda: caught)
    task.cancel()
    last.finish("survived")
    assert (task.join(), task.cancelled(), len(caught)) == ("survived", False, 2)


def test_a_failure_in_clean_up_is_the_outcome(solo):
    async def work():
        try:
            await forever()
        finally:
            raise Boom

    task = fastq.spawn(work())
    settle()
    task.cancel()
    assert isinstance(task.exception(), Boom)


@QUEUES
@pytest.mark.parametrize("checks", [False, True])
def test_a_running_call_keeps_its_result_unless_it_checks(solo, gate, queue, checks):
    def work():
        fastq.check_cancelled()
        gate()
        return fastq.check_cancelled() if checks else 42

    task = fastq.spawn(work, queue=queue)
    gate.reached()
    assert task.cancel()
    assert not task.done()
    fastq.check_cancelled()  # outside a task, it does nothing
    gate.open()
    assert ends_cancelled(task) if checks else task.join() == 42


def test_a_call_cancelled_while_it_makes_its_coroutine_is_still_cancelled(solo, gate):
    task = fastq.spawn(lambda: gate() or forever())
    gate.reached()
    task.cancel()
    gate.open()
    assert ends_cancelled(task)


def test_awaiting_a_cancelled_task_is_a_failure_and_not_a_cancellation(solo):
    target = fastq.spawn(forever())
    waiter = fastq.spawn(awaiting(target))
    target.cancel()
    assert isinstance(waiter.exception(), fastq.TaskCancelled)
    assert not waiter.cancelled()


@pytest.mark.parametrize("shielded", [False, True])
def test_cancelling_a_waiter_cancels_its_target_unless_shielded(solo, shielded):
    target = fastq.spawn(future := Manual())
    waiter = fastq.spawn(awaiting(fastq.shield(target) if shielded else target))
    settle()
    waiter.cancel()
    assert ends_cancelled(waiter)
    future.finish(42)
    assert target.join() == 42 if shielded else ends_cancelled(target)


def test_a_cancelled_waiter_is_released_while_its_target_still_runs(solo, gate):
    target = gate.occupy(result=42, queue="blocking")
    waiter = fastq.spawn(awaiting(target))
    settle()
    waiter.cancel()
    assert ends_cancelled(waiter)
    gate.open()
    assert target.join() == 42


def test_a_cancellation_passed_on_twice_does_not_disturb_the_clean_up(solo):
    clean_up = Manual()

    async def work():
        try:
            await forever()
        except fastq.CancelledError:
            return await clean_up

    target = fastq.spawn(work())
    waiters = [fastq.spawn(awaiting(target)) for _ in range(2)]
    settle()
    for waiter in waiters:
        waiter.cancel()
        assert ends_cancelled(waiter)
        wait(clean_up.polled)
    clean_up.finish("tidy")
    assert target.join() == "tidy"


def test_cancel_on_drop_has_the_same_methods(solo):
    handle, calls = fastq.spawn(future := Manual(), name="kept").cancel_on_drop(), []
    assert all(hasattr(handle, name) for name in dir(fastq.Task) if not name.startswith("_"))
    handle.add_done_callback(calls.append)
    future.finish(42)
    assert handle.join() == handle.result() == fastq.block_on(handle) == fastq.join(handle)[0] == 42
    assert (handle.name, handle.queue, handle.done(), handle.exception()) == ("kept", "only", True, None)
    assert eventually(lambda: calls) == [handle]


@pytest.mark.parametrize("detached", [False, True])
def test_dropping_it_cancels_unless_it_was_detached(solo, detached):
    task = fastq.spawn(future := Manual())
    handle = task.cancel_on_drop()
    wait(future.polled)
    if detached:
        handle.detach()
    del handle
    future.finish(42)
    assert task.join() == 42 if detached else ends_cancelled(task)


@pytest.mark.parametrize(
    "use",
    [
        lambda make: make().join(),
        lambda make: fastq.join(make())[0],
        lambda make: fastq.block_on(make()),
        lambda make: fastq.block_on(fastq.shield(make())),
        lambda make: fastq.block_on(fastq.gather(make()))[0],
        lambda make: fastq.spawn(make()).join(),
    ],
    ids=["method", "join", "block_on", "shield", "gather", "spawn"],
)
def test_a_temporary_handle_lives_as_long_as_the_wait_for_it(solo, use):
    assert use(lambda: fastq.spawn(awaiting(fastq.sleep(0.005))).cancel_on_drop()) is None


def test_a_cancelled_owner_takes_its_guarded_child_with_it(solo):
    ended = threading.Event()

    async def owner():
        _child = fastq.spawn(forever(started, ended)).cancel_on_drop()
        await forever()

    started = threading.Event()
    task = fastq.spawn(owner())
    wait(started)
    task.cancel()
    wait(ended)
    assert ends_cancelled(task)
