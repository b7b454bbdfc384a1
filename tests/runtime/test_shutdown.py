import gc
import threading
import weakref

import pytest
from support import PATIENCE, Boom, Manual, awaiting, eventually, forever, in_threads, run_script, wait

import fastq

QUEUES = pytest.mark.parametrize("queue", ["low", "blocking"])


def begin_shutdown(rt, **options):
    """Start it, and check that something holds it up."""
    with pytest.raises(TimeoutError):
        rt.shutdown(timeout=0.02, **options)


async def in_group(work):
    async with fastq.TaskGroup() as group:
        group.spawn(work)


WAITS = {
    "await": lambda work: fastq.spawn(work),
    "gather": lambda work: fastq.gather(work),
    "gather a task": lambda work: fastq.gather(fastq.spawn(work)),
    "try_gather": lambda work: fastq.try_gather(work),
    "group": in_group,
}


@QUEUES
def test_it_refuses_outsiders_waits_for_tasks_and_lets_them_spawn(rt, gate, queue):
    def work():
        gate()
        return rt.spawn(abs, -1).join(), fastq.spawn(fastq.sleep(0.01), queue="blocking")

    task = fastq.spawn(work, queue=queue)
    begin_shutdown(rt)
    for spawn in rt.spawn, fastq.spawn:
        with pytest.raises(RuntimeError, match="shut"):
            spawn(forever(), queue=queue)
    gate.open()
    rt.shutdown()
    assert task.join(0)[0] == 1
    assert task.join()[1].join(0) is None


def test_leaving_the_block_waits_and_joins_the_threads():
    before = set(threading.enumerate())
    with fastq.Runtime(high=2, low=2) as rt:
        tasks = [fastq.spawn(fastq.sleep(0.01), queue=name) for name in ("high", "low", "blocking")]
    assert [task.join(0) for task in tasks] == [None] * 3
    new = [thread.name for thread in set(threading.enumerate()) - before]
    assert not [name for name in new if name.startswith(("fastq-high", "fastq-low", "fastq-blocking"))]
    rt.shutdown()
    with pytest.raises(RuntimeError, match="shut"):
        rt.spawn(int)
    with pytest.raises(RuntimeError), rt:
        pass


def test_a_runtime_that_never_started_can_be_shut_down():
    rt = fastq.Runtime()
    rt.shutdown()
    with pytest.raises(RuntimeError, match="shut"):
        rt.spawn(int)


@QUEUES
@pytest.mark.parametrize("how", ["detach", "cancel_on_drop"])
def test_a_background_task_is_cancelled_once_and_its_clean_up_may_spawn_and_await(rt, queue, how):
    started, seen = threading.Event(), []

    async def work():
        try:
            await forever(started)
        finally:
            await fastq.sleep(0.02)
            seen.append(await fastq.spawn(abs, -1))
            seen.append(await fastq.spawn(fastq.sleep(0.02)))

    task = fastq.spawn(work(), queue=queue)
    _handle = getattr(task, how)()
    wait(started)
    rt.shutdown(timeout=PATIENCE)
    assert seen == [1, None]
    with pytest.raises(fastq.TaskCancelled):
        task.join(0)


def test_background_tasks_run_until_the_others_have_ended(rt):
    background = fastq.spawn(future := Manual())
    background.detach()
    task = fastq.spawn(awaiting(background))
    begin_shutdown(rt)
    future.finish(42)
    rt.shutdown()
    assert task.join(0) == 42


def test_detaching_a_task_releases_a_shutdown_that_waits_for_it(rt):
    task = fastq.spawn(forever())
    begin_shutdown(rt)
    task.detach()
    rt.shutdown(timeout=PATIENCE)
    assert task.cancelled()


def test_unstarted_background_tasks_still_get_their_first_step(solo, gate):
    ran, started, ended = [], threading.Event(), threading.Event()
    gate.occupy().detach()
    for n in range(100):
        fastq.spawn(ran.append, n).detach()
    fastq.spawn(forever(started, ended)).detach()
    begin_shutdown(solo)
    gate.open()
    solo.shutdown()
    assert (ran, started.is_set(), ended.is_set()) == (list(range(100)), True, True)


@pytest.mark.parametrize("way", WAITS)
def test_what_a_background_task_spawned_and_waits_for_is_in_the_background(rt, way):
    started, ended = threading.Event(), threading.Event()

    async def nest(depth):
        await WAITS[way](nest(depth - 1) if depth else forever(started, ended))

    fastq.spawn(nest(2)).detach()
    wait(started)
    rt.shutdown(timeout=PATIENCE)
    assert ended.is_set()


@pytest.mark.parametrize("case", ["shielded", "not awaited", "spawned by another"])
def test_anything_else_that_a_background_task_touches_is_waited_for(rt, case):
    future = Manual()
    tasks = [fastq.spawn(future)] if case == "spawned by another" else []

    async def background():
        tasks.append(tasks[0] if tasks else fastq.spawn(future))
        await (fastq.shield(tasks[0]) if case == "shielded" else forever() if case == "not awaited" else tasks[0])

    fastq.spawn(background()).detach()
    wait(future.polled)
    begin_shutdown(rt)
    future.finish(42)
    rt.shutdown(timeout=PATIENCE)
    assert tasks[0].join(0) == 42


def test_what_a_background_task_spawns_during_shutdown_is_in_the_background(rt):
    go, children = Manual(), []

    async def background():
        await go
        while True:
            children.append(fastq.spawn(forever()))
            await fastq.sleep(0.001)

    fastq.spawn(background()).detach()
    fastq.spawn(blocker := Manual())
    begin_shutdown(rt)
    go.finish()
    eventually(lambda: children)
    blocker.finish()
    rt.shutdown(timeout=PATIENCE)
    assert all(child.cancelled() for child in children)


@pytest.mark.parametrize("cancel", [False, True])
@pytest.mark.parametrize("waiters_first", [False, True])
def test_waiters_are_cancelled_before_what_they_wait_for(solo, gate, cancel, waiters_first):
    async def link(index):
        await (tasks[index] if index in range(len(tasks)) else forever())

    gate.occupy()
    tasks = [fastq.spawn(link(n + (1 if waiters_first else -1))) for n in range(50)]
    for task in tasks:
        task.detach()
    gate.open()
    fastq.spawn(int).join()
    solo.shutdown(cancel=cancel, timeout=PATIENCE)
    assert all(task.cancelled() for task in tasks)  # and none failed with TaskCancelled


def test_background_tasks_that_await_each_other_are_still_cancelled(solo, gate):
    gate.occupy()
    tasks = [fastq.spawn(lambda n: awaiting(tasks[1 - n]), n) for n in range(2)]
    for task in tasks:
        task.detach()
    gate.open()
    solo.shutdown(timeout=PATIENCE)
    assert all(task.cancelled() for task in tasks)


@QUEUES
@pytest.mark.parametrize("kept", [True, False])
def test_abandoned_async_generators_are_closed_and_may_await(rt, queue, kept):
    closed = []

    async def numbers():
        try:
            yield 1
        finally:
            await fastq.sleep(0.005)
            closed.append(True)

    async def work():
        await anext(generator := numbers())
        return kept and generator

    _generator = fastq.spawn(work(), queue=queue).join()
    rt.shutdown(timeout=PATIENCE)
    assert closed == [True]


def test_cancel_discards_the_backlog_and_waits_for_running_calls(solo, gate):
    waiting, ran = fastq.spawn(forever()), []
    running = gate.occupy(result=42)
    backlog = [fastq.spawn(ran.append, n) for n in range(100)]
    begin_shutdown(solo, cancel=True)
    gate.open()
    solo.shutdown()
    assert (running.join(0), waiting.cancelled(), ran) == (42, True, [])
    assert all(isinstance(result.error, fastq.TaskCancelled) for result in fastq.try_join(*backlog))


def test_cancel_ends_a_call_that_is_blocked_on_a_task_and_logs_nothing(rt):
    future = Manual()
    task = fastq.spawn(lambda: fastq.spawn(future).join())
    wait(future.polled)
    rt.shutdown(cancel=True, timeout=PATIENCE)
    assert task.done()


@pytest.mark.parametrize("error", [Boom, KeyboardInterrupt, SystemExit])
def test_an_exception_leaving_the_block_cancels_unless_it_is_system_exit(error):
    with pytest.raises(error), fastq.Runtime(high=1):
        task = fastq.spawn(fastq.sleep(0.02) if error is SystemExit else forever())
        raise error
    assert (task.done(), task.cancelled()) == (True, error is not SystemExit)


def test_a_slow_shutdown_logs_what_it_waits_for_once(rt, log, monkeypatch):
    monkeypatch.setattr("fastq._runtime.life_cycle.WARN_AFTER", 0.01)
    fastq.spawn(forever(), name="in the background").detach()
    fastq.spawn(future := Manual(), name="slow one")
    record, _ = in_threads(lambda: (log.take(), future.finish())[0], rt.shutdown)
    assert "slow one" in record.getMessage()
    assert "in the background" not in record.getMessage()


def test_a_background_failure_during_shutdown_is_logged(rt, log):
    async def work():
        try:
            await forever()
        finally:
            raise Boom

    fastq.spawn(work()).detach()
    rt.shutdown(timeout=PATIENCE)
    assert log.take().exc_info[0] is Boom


@pytest.mark.parametrize("cancel", [False, True])
def test_clean_up_that_always_spawns_a_successor_does_not_hold_shutdown_for_ever(rt, cancel):
    async def phoenix():
        try:
            await forever(started)
        finally:
            tasks.append(fastq.spawn(phoenix()))

    started, tasks = threading.Event(), []
    fastq.spawn(phoenix()).detach()
    wait(started)
    rt.shutdown(cancel=cancel, timeout=PATIENCE)
    assert tasks and all(task.cancelled() for task in tasks)


def test_a_background_call_that_is_blocked_on_its_child_is_released(rt):
    future = Manual()
    task = fastq.spawn(lambda: fastq.spawn(future).cancel_on_drop().join())
    task.detach()
    wait(future.polled)
    rt.shutdown(timeout=PATIENCE)
    assert task.cancelled()


def test_a_stopped_runtime_is_freed():
    with fastq.Runtime(high=1) as rt:
        fastq.join(fastq.sleep(0.001), fastq.spawn(int, queue="blocking"))
    rt = weakref.ref(rt)
    eventually(lambda: (gc.collect(), rt() is None)[1])


def test_a_task_cannot_wait_for_its_own_runtime_to_shut_down(rt):
    assert isinstance(fastq.spawn(rt.shutdown).exception(PATIENCE), RuntimeError)


PROGRAM = """
    import sys, threading, time, fastq

    async def heartbeat():
        try:
            started.set()
            await fastq.sleep(float("inf"))
        finally:
            await fastq.sleep(0.001)
            print("cleaned up")

    async def slow(seconds):
        await fastq.sleep(seconds)
        await fastq.spawn(print, "finished", queue="blocking")

    started = threading.Event()
    {runtime}.spawn(heartbeat()).detach()
    started.wait()
"""


@pytest.mark.parametrize(
    ("runtime", "ending", "returncode"),
    [("fastq", "", 0), ("fastq", "sys.exit(3)", 3), ("(rt := fastq.Runtime())", "", 0), ("fastq.Runtime()", "", 0)],
)
def test_exit_finishes_the_work_and_cancels_the_background(runtime, ending, returncode):
    spawn = "rt.spawn(slow(0.05))" if "rt" in runtime else "fastq.spawn(slow(0.05))"
    out = run_script(PROGRAM.format(runtime=runtime), spawn, ending, returncode=returncode).stdout
    assert sorted(out.splitlines()) == ["cleaned up", "finished"]


@pytest.mark.parametrize(("error", "returncode"), [("ValueError", 1), ("KeyboardInterrupt", -2)])
def test_an_uncaught_exception_cancels_everything(error, returncode):
    source = PROGRAM.format(runtime="fastq"), "fastq.spawn(slow(1000))", f"raise {error}"
    result = run_script(*source, returncode=returncode, quiet=False)
    assert result.stdout == "cleaned up\n"
    assert result.stderr.count("Traceback") == 1


@pytest.mark.parametrize("started", [True, False])
def test_exit_waits_for_non_daemon_threads_which_can_still_spawn(started):
    script = f"""
        import threading, time, fastq

        def late():
            threading.main_thread().join()
            time.sleep(0.05)
            fastq.spawn(lambda: time.sleep(0.05) or print("ran"))

        if {started}:
            fastq.spawn(int).join()
        threading.Thread(target=late).start()
    """
    assert run_script(script).stdout == "ran\n"


def test_a_spawn_from_a_late_exit_handler_runs_or_raises():
    script = """
        import atexit

        @atexit.register
        def late():
            try:
                fastq.spawn(print, "ran")
            except RuntimeError:
                print("refused")

        import fastq
        fastq.spawn(int).join()
    """
    assert run_script(script).stdout in ("ran\n", "refused\n")
