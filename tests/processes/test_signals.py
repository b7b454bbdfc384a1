"""Ctrl-C, other signals, and parents of unusual kinds."""

import os
import signal

import pytest
from support import PATIENCE, eventually, finish_script, run_script, start_script

PRELUDE = """
    import asyncio, os, time, fastq

    def stuck(_=None):
        try:
            print("stuck")
            time.sleep(3600)
        finally:
            print("tidied")

    def warm_up():  # so that a slow machine does not miss the half second
        fastq.spawn(lambda: asyncio.CancelledError, queue="process").join()

    fastq.Runtime(queues=[fastq.ProcessQueue("process", 1)]).run()
    warm_up()
"""
BLOCKS = {
    "map": 'list(fastq.map(stuck, range(100), queue="process"))',
    "a loop's body": 'for _ in fastq.map(second_stuck, range(9), queue="process"): time.sleep(3600)',
    "an async loop's body": "asyncio.run(in_loop())",
    "group": 'with fastq.TaskGroup() as group: group.spawn(stuck, queue="process")',
    "runtime": 'with fastq.Runtime(): warm_up(); fastq.spawn(stuck, queue="process").join()',
    "asyncio": "asyncio.run(in_group())",
}


@pytest.mark.parametrize("block", BLOCKS)
def test_ctrl_c_forces_what_it_cancels_and_the_queue_goes_on(block):
    source = f"""
        async def in_group():
            async with fastq.TaskGroup() as group:
                group.spawn(stuck, queue="process")

        def second_stuck(n):
            if n:
                time.sleep(0.2)
                stuck()

        async def in_loop():
            async for _ in fastq.map(second_stuck, range(9), queue="process"):
                await asyncio.sleep(3600)

        try:
            {BLOCKS[block]}
        except KeyboardInterrupt:
            print(fastq.spawn(abs, -1, queue="process").join())
    """
    with start_script(PRELUDE, source, start_new_session=True) as script:
        assert script.stdout.readline() == "stuck\n"
        os.killpg(script.pid, signal.SIGINT)
        assert finish_script(script).stdout == "tidied\n1\n"


@pytest.mark.parametrize("ending", [".join()", ""], ids=["in the script", "at exit"])
def test_one_ctrl_c_ends_a_program_with_a_stuck_call(ending):
    source = f'fastq.spawn(lambda: time.sleep(0.3) or stuck(), queue="process"){ending}'
    with start_script(PRELUDE, source, start_new_session=True) as script:
        assert script.stdout.readline() == "stuck\n"
        os.killpg(script.pid, signal.SIGINT)
        assert finish_script(script, None, quiet=False).stdout == "tidied\n"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signals_to_the_group_are_the_parents_even_while_a_worker_starts(name):
    source = f"""
        import os, time, fastq
        signal.signal(signal.{name}, lambda *_: None)
        task = fastq.spawn(time.sleep, 0.1, queue="process")
        while not task.done():
            os.killpg(0, signal.{name})
            time.sleep(0.001)
        print(task.join())
    """
    assert run_script(source, start_new_session=True).stdout == "None\n"


def test_a_signal_handler_that_raises_or_waits_loses_no_result():
    source = """
        import fastq
        is_armed = False

        def handler(*_):
            global is_armed
            if is_armed:
                is_armed = False
                assert fastq.spawn(abs, -1, queue="process").join() == 1
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        tasks = []
        for n in range(20_000):
            tasks.append(fastq.spawn(abs, -n, queue="process"))
            try:
                is_armed = True
                tasks[-1].join()
                is_armed = False
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(fastq.join(*tasks) == list(range(20_000)))
    """
    assert run_script(source).stdout == "True\n"


def test_it_works_in_a_daemonic_process_and_in_a_worker():
    source = """
        import multiprocessing, fastq

        def nested():
            return fastq.spawn(lambda: fastq.spawn(pow, 2, 5, queue="process").join(), queue="process").join()

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(nested))
    """
    assert run_script(source).stdout == "32\n"


def test_a_stopped_runtime_leaves_no_file_or_process():
    source = """
        import gc, os, fastq

        def held():
            gc.collect()
            return len(os.listdir("/proc/self/fd"))

        before = held()
        with fastq.Runtime() as rt:
            task = fastq.spawn(os.getpid, queue="process")
            fastq.join(*[fastq.spawn(bytes, 100_000, queue="process") for _ in range(10)])
        print(held() == before, os.path.exists(f"/proc/{task.join()}"), rt.stats()["process"].completed)
    """
    assert run_script(source).stdout == "True False 11\n"


def test_in_a_jupyter_kernel(tmp_path, kernel):
    run, client = kernel.run, kernel.client
    run("import fastq, functools, os, time\nfrom random import random\nRATE = 1")
    run("def far(fn, *args): return fastq.spawn(fn, *args, queue='process').join()")
    run("def helper(n): return n\ndef work(n): return helper(n) * RATE\nassert far(work, 2) == 2")
    run("def helper(n): return n + 1\nRATE = 10\nassert far(work, 2) == 30")
    for total in "self.n", "self.n * RATE":
        run(f"class Price:\n  def __init__(self, n): self.n = n\n  def total(self): return {total}")
        run("assert type(far(Price, 1)) is Price and far(Price(2).total) == Price(2).total()")
    run("@functools.cache\ndef load(): return random()")
    run("assert len(set(fastq.map(lambda _: load(), range(100), queue='process'))) <= os.cpu_count()")
    run("assert len(set(fastq.map(lambda _: random(), range(100), queue='process'))) == 100")
    run("assert isinstance(fastq.spawn(os._exit, 1, queue='process').exception(), fastq.WorkerDied)")
    client.execute("list(fastq.map(lambda _: open('in', 'w') and time.sleep(3600), range(99), queue='process'))")
    eventually((tmp_path / "in").exists)
    kernel.manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=PATIENCE)["content"]["ename"] == "KeyboardInterrupt"
    eventually(lambda: client.execute("", reply=True, timeout=PATIENCE)["content"]["status"] == "ok")
    run("assert list(fastq.map(work, range(3), queue='process')) == [10, 20, 30]")
