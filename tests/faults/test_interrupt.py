"""Ctrl-C."""

import signal

import pytest
from support import finish_script, run_script, start_script

BLOCKING_CALLS = """
    import os, signal, threading, time, fastq

    def interrupt(call, target):
        "Seconds from the signal to the KeyboardInterrupt."
        sent = []

        def send():
            sent.append(time.monotonic())
            signal.pthread_kill(target().ident, signal.SIGINT)

        timer = threading.Timer(0.01, send)
        try:
            timer.start()
            call()
        except KeyboardInterrupt:
            return time.monotonic() - sent[0]
        raise SystemExit("it returned")

    def group():
        with fastq.TaskGroup() as group:
            group.spawn(never())

    def never():
        return fastq.sleep(float("inf"))

    go = threading.Event()
    rt = fastq.Runtime(queues=[fastq.Queue("full", 1, capacity=1, block=True), fastq.Queue("free", 1)]).run()
    task = fastq.spawn(go.wait, queue="full")
    fastq.spawn(int, queue="full")
    closing, pool, lock = fastq.Runtime(high=1), fastq.Executor(1), fastq.Lock()
    closing.spawn(go.wait)
    future = pool.submit(go.wait)
    lock.acquire_blocking()
    calls = {
        "join": task.join,
        "result": lambda: task.result(1000),
        "exception": task.exception,
        "fastq.join": lambda: fastq.join(task, never()),
        "try_join": lambda: fastq.try_join(task, never()),
        "block_on": lambda: fastq.block_on(never()),
        "as_completed": lambda: list(fastq.as_completed([task])),
        "spawn": lambda: fastq.spawn(never(), queue="full"),
        "map": lambda: list(fastq.map(go.wait, [None], queue="blocking")),
        "group": group,
        "recv": fastq.Channel().recv_blocking,
        "send": lambda: fastq.Channel(0).send_blocking(1),
        "event": fastq.Event().wait_blocking,
        "lock": lock.acquire_blocking,
        "semaphore": fastq.Semaphore(0).acquire_blocking,
        "future": future.result,
        "executor shutdown": pool.shutdown,
        "shutdown": closing.shutdown,
    }
"""


@pytest.mark.parametrize("target", ["main_thread", "current_thread"])
def test_every_blocking_call_answers_whichever_thread_gets_the_signal(target):
    check = f"""
        for name, call in calls.items():
            if not any(interrupt(call, threading.{target}) < 0.1 for _ in range(10)):  # a loaded machine may miss some
                print(name, "is slow")
        go.set()
        print(task.join())
    """
    assert run_script(BLOCKING_CALLS, check).stdout == "True\n"


def test_block_on_answers_while_it_is_busy_and_runs_the_clean_up():
    script = """
        import os, signal, threading, fastq

        async def work(step):
            try:
                threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
                while True:
                    await step()
            finally:
                print("cleaned up")

        for step in fastq.yield_now, fastq.Event().wait:
            try:
                fastq.block_on(work(step))
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run_script(script).stdout == "cleaned up\ninterrupted\n" * 2


BACKLOG = """
    import threading, time, fastq

    async def background():
        try:
            started.set()
            await fastq.sleep(float("inf"))
        finally:
            print("cleaned up")

    def fill():
        fastq.spawn(background()).detach()
        started.wait()
        return [fastq.spawn(time.sleep, 0.05, queue=queue) for queue in ["low"] * 5000 + ["blocking"] * 50_000]

    def announce():
        timer = threading.Timer(0.1, print, ["ready"])
        timer.daemon = True
        timer.start()

    started = threading.Event()
"""


@pytest.mark.parametrize(
    "main",
    [
        "tasks = fill(); announce(); fastq.join(*tasks)",
        "with fastq.Runtime(): fill(); announce(); time.sleep(1000)",
        "with fastq.Runtime(): fill(); announce()",
        "fill(); announce()",
    ],
    ids=["in a join", "in a block", "during shutdown", "during exit"],
)
def test_one_ctrl_c_ends_a_program_with_minutes_of_backlog(main):
    with start_script(BACKLOG, main) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        result = finish_script(process, returncode=None, quiet=False)
    assert result.returncode in (0, -signal.SIGINT, 128 + signal.SIGINT)
    assert result.stdout == "cleaned up\n"
    assert result.stderr.count("Traceback") <= 1, result.stderr


@pytest.mark.parametrize("stuck", ["threading.Event().wait()", "all(iter(lambda: True, False))"], ids=["idle", "busy"])
def test_a_second_ctrl_c_abandons_a_call_that_will_not_end(stuck):
    script = f"""
        import threading, time, fastq

        def work():
            print("ready")
            try:
                while True:
                    time.sleep(0.001)
                    fastq.check_cancelled()
            finally:
                time.sleep(0.1)
                print("cancelled")
                {stuck}

        fastq.spawn(work).join()
    """
    with start_script(script) as process:
        for line in "ready\n", "cancelled\n":
            assert process.stdout.readline() == line
            process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in finish_script(process, -signal.SIGINT, quiet=False).stderr


def test_a_signal_handler_may_spawn_and_join_inside_a_wait():
    script = """
        import signal, fastq
        event = fastq.Event()
        signal.signal(signal.SIGALRM, lambda *_: fastq.spawn(lambda: event.set() or fastq.sleep(0.01)).join())
        task = fastq.spawn(event.wait())
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        print(task.join())
    """
    assert run_script(script).stdout == "True\n"


@pytest.mark.parametrize("stage", ["in the body", "at the end"])
def test_ctrl_c_in_a_group_waits_for_its_running_calls(stage):
    script = f"""
        import os, time, fastq

        def work():
            time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)
            print("ended")

        try:
            with fastq.TaskGroup() as group:
                group.spawn(work)
                time.sleep({1000 if stage == "in the body" else 0})
        except KeyboardInterrupt:
            print("left")
    """
    assert run_script(script).stdout == "ended\nleft\n"


STUCK = """
    import threading, time, fastq

    def stuck():
        time.sleep(0.1)
        print("ready")
        try:
            while True:
                time.sleep(0.001)
                fastq.check_cancelled()
        finally:
            time.sleep(0.3)
            print("cancelled")
            threading.Event().wait()
"""


@pytest.mark.parametrize(
    "main",
    [
        "with fastq.TaskGroup() as group: group.spawn(stuck)",
        "with fastq.Runtime(), fastq.TaskGroup() as group: group.spawn(stuck)",
        "fastq.spawn(stuck)",
        """
        import asyncio
        async def main():
            async with fastq.TaskGroup() as group:
                group.spawn(stuck)
        asyncio.run(main())
        """,
    ],
    ids=["group", "group in a runtime", "exit", "asyncio"],
)
def test_the_first_ctrl_c_waits_for_a_call_and_the_second_ends_the_program(main):
    with start_script(STUCK, main) as process:
        for line in "ready\n", "cancelled\n":
            assert process.stdout.readline() == line
            process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in finish_script(process, returncode=None, quiet=False).stderr


def test_ctrl_c_during_exit_says_how_much_it_cancelled():
    script = """
        import os, time, fastq
        fastq.Runtime(queues=[fastq.Queue("only", 1)]).run()
        fastq.spawn(lambda: (time.sleep(0.2), os.kill(os.getpid(), signal.SIGINT), time.sleep(0.5)))
        for _ in range(9):
            fastq.spawn(print, "ran")
    """
    done = run_script(script, quiet=False)
    assert (done.stdout, done.stderr) == ("", "KeyboardInterrupt during exit: cancelled 10 unfinished tasks\n")


@pytest.mark.parametrize("spawn", ["high", "blocking", "io", "far", "executor"])
def test_a_signal_handler_may_spawn_and_join_at_any_point_of_a_first_spawn(spawn):
    script = f"""
        import concurrent.futures, functools, itertools, sys, fastq

        def handler(*_):
            assert spawn(abs, -1).result() == 1

        def interrupt_at(frame, event, _argument):
            if event in ("call", "c_return") and next(calls) == point:  # where Python handles signals
                signal.raise_signal(signal.SIGALRM)

        signal.signal(signal.SIGALRM, handler)
        far = fastq.ExecutorQueue("far", concurrent.futures.ThreadPoolExecutor(1))
        for point in itertools.count():
            rt, pool, calls = fastq.Runtime(high=1, queues=[far]), fastq.Executor(1), itertools.count()
            spawn = pool.submit if "{spawn}" == "executor" else functools.partial(rt.spawn, queue="{spawn}")
            sys.setprofile(interrupt_at)
            task = spawn(abs, -2)
            sys.setprofile(None)
            assert task.result() == 2
            rt.shutdown()
            pool.shutdown()
            if next(calls) <= point:
                break
        print(point > 10)
    """
    assert run_script(script).stdout == "True\n"


@pytest.mark.parametrize(
    "handler",
    [
        *(f"fastq.spawn(abs, -1, queue={queue!r}).join()" for queue in ("low", "blocking", "io", "process")),
        "fastq.spawn(lambda: len(threading.enumerate()) and 1).join()",
        "fastq.Executor(1).submit(abs, -1).result()",
        "fastq.Runtime(queues=[fastq.Queue('a', initializer=int)]).run().shutdown() or 1",
    ],
)
def test_a_signal_handler_may_spawn_and_wait_while_threading_holds_its_lock(handler):
    script = f"""
        import signal, threading, fastq
        signal.signal(signal.SIGALRM, lambda *_: print({handler}))
        with threading._active_limbo_lock:  # as in threading.enumerate()
            signal.raise_signal(signal.SIGALRM)
    """
    assert run_script(script).stdout == "1\n"


def test_a_signal_handler_may_submit_and_wait_while_a_pool_starts_its_thread():
    script = """
        import fastq
        signal.signal(signal.SIGALRM, lambda *_: handled.append(pool.submit(abs, -1).result()))
        handled = []
        for delay in [*range(1, 200)] * 5:
            with fastq.Executor(2) as pool:
                signal.setitimer(signal.ITIMER_REAL, delay / 1e6)
                pool.submit(int).result()
                signal.setitimer(signal.ITIMER_REAL, 0)
        print(set(handled))
    """
    assert run_script(script).stdout == "{1}\n"


def test_a_signal_handler_may_wait_inside_any_collection_while_a_pool_starts_its_thread():
    script = """
        import gc, itertools, threading, fastq
        signal.signal(signal.SIGALRM, lambda *_: handled.append(pool.submit(abs, -1).result()))
        handled = []

        def on_collection(phase, _):
            if phase == "start" and threading.current_thread() is threading.main_thread() and next(count) == point:
                signal.raise_signal(signal.SIGALRM)

        for point in range(120):
            with fastq.Executor(2) as pool:
                count = itertools.count()
                gc.callbacks.append(on_collection)
                gc.set_threshold(1)
                future = pool.submit(abs, -2)
                gc.set_threshold(700)
                gc.callbacks.remove(on_collection)
                assert future.result() == 2
        print(set(handled) <= {1})
    """
    assert run_script(script).stdout == "True\n"
