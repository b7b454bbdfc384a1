import os

import pytest
from support import in_threads, run_script

LOAD = """
    import itertools, os, sys, threading, time, warnings, fastq
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

    async def churn():
        while True:
            await fastq.gather(fastq.spawn(int), fastq.sleep(0.0001), fastq.spawn(int, queue="blocking"))

    def produce():
        try:
            while True:
                fastq.spawn(int, priority=fastq.HIGH).join()
        except (RuntimeError, fastq.TaskCancelled):
            pass

    def load():
        for _ in range(4):
            fastq.spawn(churn()).detach()
        for _ in range(2):
            threading.Thread(target=produce, daemon=True).start()

    def exit_status(pid):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""

ROUNDS = int(os.environ.get("FASTQ_EXIT_ROUNDS", "5"))  # raise it to hunt for rare faults


def test_exit_under_load_is_clean_with_processes_competing():
    script = f"""
        for round in range({ROUNDS}):
            if not (pid := os.fork()):  # before any use, so as good as a new interpreter, and quicker
                signal.alarm(15)
                load()
                time.sleep(round % 5 / 500)
                for _ in range(200):
                    fastq.spawn(os.write, 1, b".")
                break
            assert exit_status(pid) == 0
    """
    outputs = in_threads(*[lambda: run_script(LOAD, script).stdout] * 3)
    assert outputs == ["." * 200 * ROUNDS] * 3


def test_objects_that_use_fastq_as_the_interpreter_is_torn_down_neither_crash_nor_hang():
    script = """
        import fastq

        class Late:
            def __del__(self, spawn=fastq.spawn, sleep=fastq.sleep, block_on=fastq.block_on, print=print):
                self.task.cancel()
                for call in lambda: spawn(int).join(), lambda: block_on(sleep(0.001)):
                    try:
                        call()
                    except RuntimeError:
                        pass
                print("survived")

        late = Late()
        late.task = fastq.spawn(fastq.sleep(1000)).cancel_on_drop()
    """
    assert run_script(script).stdout == "survived\n"


def test_a_child_forked_while_threads_spawn_can_spawn_and_exits_cleanly():
    script = """
        load()
        for _ in range(8):
            time.sleep(0.002)
            if not (pid := os.fork()):
                signal.alarm(15)
                fastq.join(fastq.sleep(0.001), *[fastq.spawn(int, queue=name) for name in ("high", "low", "blocking")])
                fastq.spawn(lambda: time.sleep(0.005) or print("child"))
                break
            assert exit_status(pid) == 0
    """
    assert run_script(LOAD, script).stdout == "child\n" * 8


@pytest.mark.parametrize("enter", ["run", "__enter__"])
def test_the_parents_tasks_do_not_run_in_the_child_and_joining_one_raises(enter):
    script = f"""
        rt = fastq.Runtime(queues=[fastq.Queue("only", workers=1)]).{enter}()
        go, event = threading.Event(), fastq.Event()

        async def waiter():
            await event.wait()
            print("waiter")

        done, failed = fastq.spawn(abs, -1), fastq.spawn(lambda: 1 / 0)
        tasks = [fastq.spawn(waiter()), fastq.spawn(go.wait), fastq.spawn(print, "queued")]
        done.join()
        while not failed.done():
            time.sleep(0.001)
        if pid := os.fork():
            assert exit_status(pid) == 0
            failed.exception()
            go.set()
            tasks[2].join()
            event.set()
        else:
            signal.alarm(15)
            event.set()
            for task, join in itertools.product(tasks, [fastq.Task.join, fastq.join, fastq.block_on]):
                try:
                    join(task)
                except RuntimeError as error:
                    assert "fork" in str(error)
                else:
                    print("joined")
            print(done.join(), rt.spawn(int).queue, fastq.spawn(fastq.current_runtime).join() is rt)
    """
    assert run_script(LOAD, script).stdout == "1 only True\nqueued\nwaiter\n"


def test_multiprocessing_forks_from_the_main_thread_and_from_a_task():
    script = """
        import multiprocessing

        def child():
            signal.alarm(15)
            assert fastq.spawn(fastq.sleep(0.001)).join() is None
            fastq.spawn(lambda: time.sleep(0.01) or print("child"))

        def fork():
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            return process.exitcode

        load()
        print(fork(), fastq.spawn(fork).join())
    """
    assert run_script(LOAD, script).stdout == "child\nchild\n0 0\n"


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_child_of_multiprocessing_waits_for_what_its_last_thread_spawns(tmp_path, method):
    (tmp_path / "child.py").write_text(
        "import threading, time, fastq\n"
        "def late():\n"
        "    threading.main_thread().join()\n"
        "    fastq.spawn(lambda: time.sleep(0.05) or print('ran'))\n"
        "def main():\n"
        "    fastq.spawn(int).join()\n"
        "    threading.Thread(target=late).start()\n"
    )
    script = f"""
        import multiprocessing, child
        multiprocessing.get_context("{method}").Process(target=child.main).start()
    """
    assert run_script(script, cwd=tmp_path).stdout == "ran\n"


@pytest.mark.parametrize(
    "pool", ["concurrent.futures.ProcessPoolExecutor(1)", "concurrent.futures.ThreadPoolExecutor(1)"]
)
def test_a_task_may_first_use_a_pool_after_the_script_has_ended(pool):
    script = f"""
        import time, fastq

        def job():
            global pool
            time.sleep(0.2)
            import concurrent.futures
            pool = {pool}
            print(pool.submit(abs, -1).result())

        fastq.spawn(job)
    """
    assert run_script(script, quiet=False).stdout == "1\n"


def test_an_async_generator_lasts_over_calls_of_block_on_and_is_closed_at_exit():
    script = """
        import fastq

        async def numbers():
            try:
                yield 1
                yield 2
                yield 3
            finally:
                await fastq.sleep(0.01)
                print("cleaned up")

        generator = numbers()
        print(fastq.block_on(anext(generator)), fastq.block_on(anext(generator)))
    """
    assert run_script(script).stdout == "1 2\ncleaned up\n"


def test_the_child_runs_none_of_the_parents_schedule_functions():
    script = """
        runnable, task = fastq.prepare(fastq.sleep(0.1), lambda runnable: print("scheduled") or runnable.run())
        runnable.run()
        if pid := os.fork():
            exit_status(pid)
            task.join()
        else:
            fastq.block_on(fastq.sleep(0.2))
    """
    assert run_script(LOAD, script).stdout == "scheduled\n"


def test_an_async_generator_that_block_on_only_advanced_is_closed_when_it_is_dropped():
    script = """
        import fastq

        async def numbers():
            try:
                yield 1
            finally:
                await fastq.sleep(0.01)
                print("cleaned up")

        fastq.block_on(anext(numbers(), None))
    """
    assert run_script(script).stdout == "cleaned up\n"


def test_a_child_that_a_niced_worker_forks_can_spawn():
    script = """
        def fork():
            if pid := os.fork():
                return exit_status(pid)
            signal.alarm(15)
            os._exit(fastq.spawn(abs, -7).join())

        with fastq.Runtime(queues=[fastq.Queue("niced", 1, nice=1)]):
            print(fastq.spawn(fork).join())
    """
    assert run_script(LOAD, script).stdout == "7\n"
