"""Whole programs that use the backends: exit, Ctrl-C, being killed, and fork."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from support import eventually, finish_script, run_script, start_script

PRELUDE = """
    import asyncio, os, sys, threading, time, warnings
    from concurrent.futures import ThreadPoolExecutor
    import fastq

    fastq.Runtime(queues=[
        fastq.Queue("cpu", workers=1),
        fastq.ProcessQueue("process", workers=2),
        fastq.ExecutorQueue("pool", ThreadPoolExecutor(1)),
    ]).run()

    def say(text):
        os.write(1, f"{text}\\n".encode())
"""
QUEUES = ["io", "process", "pool"]


def survivors(script):
    """The live processes of a script that was started in a session of its own."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it may end while we look
            state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
            if int(session) == script.pid and state != "Z":
                found.append(path.parent.name)
    return found


def test_unused_backends_cost_nothing():
    done = run_script(
        PRELUDE,
        """
        fastq.spawn(int).join()
        say("cloudpickle" in sys.modules)
        say([t.name for t in threading.enumerate() if t.name.startswith(("fastq-io", "fastq-process", "fastq-pool"))])
        """,
    )
    assert done.stdout == "False\n[]\n"


@pytest.mark.parametrize("ending", ["", ".detach()"])
def test_exit_runs_the_calls_of_every_queue_and_leaves_no_process(ending):
    source = f"""
        async def heartbeat():
            try:
                await asyncio.sleep(3600)
            finally:
                say(await asyncio.to_thread(str, "stopped"))

        fastq.spawn(heartbeat(), queue="io").detach()
        for queue in {QUEUES} * 20:
            fastq.spawn(lambda queue: time.sleep(0.002) or say(queue), queue, queue=queue){ending}
    """
    with start_script(PRELUDE, source, start_new_session=True) as script:
        assert sorted(finish_script(script).stdout.split()) == sorted([*QUEUES * 20, "stopped"])
        eventually(lambda: not survivors(script))


def test_a_queue_can_first_be_used_during_exit():
    source = f"""
        def late():
            threading.main_thread().join(0.2)
            for queue in {QUEUES}:
                say(fastq.spawn(str, queue, queue=queue).join())

        fastq.spawn(late)
    """
    assert run_script(PRELUDE, source).stdout.split() == QUEUES


def test_a_thread_can_use_processes_after_the_main_one_has_ended():
    source = """
        def late():
            threading.main_thread().join()
            say(fastq.spawn(str, "joined", queue="process").join())
            fastq.spawn(say, "detached", queue="process").detach()

        fastq.spawn(int, queue="process").join()
        threading.Thread(target=late).start()
    """
    assert run_script(PRELUDE, source).stdout == "joined\ndetached\n"


def test_a_script_needs_no_main_guard_and_its_classes_travel(tmp_path):
    path = tmp_path / "script.py"
    path.write_text(
        "import fastq\n"
        "print('started')\n"
        "class Point: pass\n"
        "print(type(fastq.spawn(lambda: Point(), queue='process').join()) is Point)\n"
    )
    assert run_script(f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')").stdout == "started\nTrue\n"


@pytest.mark.parametrize("warm", [False, True], ids=["starting", "running"])
def test_ctrl_c_drops_the_backlog_and_ends_every_process(warm):
    source = f"""
        if {warm}:
            fastq.spawn(int, queue="process").join()
        tasks = [fastq.spawn(time.sleep, 0.05, queue=queue) for queue in {QUEUES} for _ in range(2000)]
        say("ready")
        fastq.join(*tasks)
    """
    with start_script(PRELUDE, source, start_new_session=True) as script:
        assert script.stdout.readline() == "ready\n"
        os.killpg(script.pid, signal.SIGINT)  # as a terminal does
        errors = finish_script(script, -signal.SIGINT, quiet=False).stderr
        assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n"), errors
        eventually(lambda: not survivors(script))


def test_a_program_that_handles_ctrl_c_keeps_its_workers():
    source = """
        def interrupt():
            os.killpg(0, signal.SIGINT)
            return "undisturbed"

        signal.signal(signal.SIGINT, lambda *_: None)
        say(fastq.spawn(interrupt, queue="process").join())
    """
    assert run_script(PRELUDE, source, start_new_session=True).stdout == "undisturbed\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c-again", "kill"])
def test_no_process_outlives_the_program_even_in_a_call_that_holds_the_gil(number):
    source = 'fastq.spawn(lambda: say("stuck") or sum(range(10**18)), queue="process").join()'

    def signal_again():
        script.send_signal(number)
        with suppress(Exception):
            return script.wait(0.3)

    with start_script(PRELUDE, source, start_new_session=True) as script:
        assert script.stdout.readline() == "stuck\n"
        eventually(signal_again)
        eventually(lambda: not survivors(script))


def test_a_fork_child_gets_backends_of_its_own_and_leaves_its_parents_alone():
    source = """
        def use(who):
            say([who, *fastq.join(*(fastq.spawn(abs, -1, queue=queue) for queue in ("io", "process")))])

        warnings.simplefilter("ignore", DeprecationWarning)
        use("before")
        endless = fastq.spawn(asyncio.sleep(3600), queue="io")
        endless.detach()
        if (child := os.fork()) == 0:
            use("child")
            try:
                endless.join()
            except RuntimeError:
                sys.exit(7)
        say(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        use("after")
    """
    with start_script(PRELUDE, source, start_new_session=True) as script:
        lines = finish_script(script).stdout.splitlines()
        assert lines == ["['before', 1, 1]", "['child', 1, 1]", "7", "['after', 1, 1]"]
        eventually(lambda: not survivors(script))
