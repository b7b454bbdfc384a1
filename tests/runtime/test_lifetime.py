"""A runtime's threads: when they go, what they inherit, and when there are too few."""

import asyncio
import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, Boom, eventually, run_script, throw

import fastq


def test_a_dropped_runtime_stops():
    rt = fastq.Runtime(high=1, low=1)
    threads = [rt.spawn(threading.current_thread, queue=name).join() for name in ("high", "low", "io")]
    inner = weakref.ref(rt._inner)
    del rt
    eventually(lambda: not any(thread.is_alive() for thread in threads))
    eventually(lambda: gc.collect() >= 0 and inner() is None)


def test_a_dropped_runtime_first_finishes_all_its_work(gate):
    def parent():
        gate()
        return fastq.spawn(abs, -1).join(), fastq.current_runtime()

    task = fastq.Runtime(high=1).spawn(parent)
    task.detach()
    gate.reached()
    gate.open()
    value, rt = task.join(PATIENCE)
    assert value == 1 == rt.spawn(abs, -1).join(PATIENCE)
    rt.shutdown()


def test_the_failure_of_a_dropped_runtimes_task_can_still_be_retrieved():
    rt = fastq.Runtime(high=1, low=0)
    task, thread = rt.spawn(throw), rt.spawn(threading.current_thread).join()
    del rt
    thread.join(PATIENCE)
    assert isinstance(task.exception(), Boom)


def test_an_executor_or_a_map_keeps_its_runtime_running():
    view = fastq.Runtime(high=1).executor()
    results = fastq.Runtime(high=1).spawn(fastq.map, abs, range(3)).join()
    gc.collect()
    assert view.submit(abs, -1).result(PATIENCE) == 1 and list(results) == [0, 1, 2]


def test_niceness_does_not_leak_to_what_a_niced_worker_starts(runtime):
    def use_everything():
        with fastq.Executor(1) as pool, fastq.Runtime(high=1) as inner:
            tasks = [fastq.spawn(os.nice, 0, queue=name) for name in ("blocking", "io", "process", "far")]
            return [each.result() for each in (*tasks, pool.submit(os.nice, 0), inner.spawn(os.nice, 0))]

    with ThreadPoolExecutor(1) as far:
        rt = runtime(queues=[fastq.Queue("a", 1), fastq.Queue("niced", 1, nice=3), fastq.ExecutorQueue("far", far)])
        assert set(rt.spawn(use_everything, queue="niced").join(PATIENCE)) == {os.nice(0)}


@pytest.mark.parametrize(
    ("options", "environment", "count"), [([], "5", 5), (["-X", "cpu_count=3"], "5", 3), ([], "default", None)]
)
def test_the_count_of_cpus_can_be_set_as_for_python(options, environment, count):
    script = f"""
        import subprocess, sys
        source = "import fastq; print(fastq.Queue('q').workers, fastq.Executor()._max_workers - 4)"
        subprocess.run([sys.executable, *{options}, "-c", source])
    """
    usual = f"{fastq.Queue('q').workers} {fastq.Executor()._max_workers - 4}\n"
    done = run_script(script, env={**os.environ, "PYTHON_CPU_COUNT": environment})
    assert done.stdout == (f"{count} {count}\n" if count else usual)


def test_waits_that_something_else_will_end_are_no_deadlock_however_many_there_are(solo, log):
    slow = fastq.spawn(asyncio.sleep(2.5), queue="io")
    waiters = [fastq.spawn(slow.join) for _ in range(300)]
    behind = fastq.spawn(abs, -1)
    assert fastq.spawn(behind.join, queue="blocking").join(PATIENCE) == 1
    assert fastq.join(*waiters) == [None] * 300
    log.records.clear()  # it may have had more threads by then


def test_a_task_that_all_the_blocked_ones_wait_for_gets_a_thread_in_the_end(solo, log):
    event = fastq.Event()
    waiters = [fastq.spawn(event.wait_blocking) for _ in range(300)]
    fastq.spawn(event.set)
    assert [task.join(PATIENCE) for task in waiters] == [True] * 300
    assert "blocked while tasks wait" in log.take().getMessage()


def test_dump_beside_running_io_tasks_shows_their_lines(rt):
    async def spin():
        while True:
            await asyncio.sleep(0)

    for _ in range(4):
        fastq.spawn(spin(), queue="io")
    eventually(lambda: rt.dump().count("in test_dump_beside") == 4)
    assert all(rt.dump().count("on 'io'") == 4 for _ in range(500))


def test_stats_and_failures_survive_many_looks_at_finished_tasks(solo, log):
    tasks = [fastq.spawn(abs, -1) for _ in range(20_000)] + [fastq.spawn(throw)]
    fastq.spawn(int).join(PATIENCE)
    assert {(each.completed, each.failed) for each in (solo.stats()["only"] for _ in range(2000))} == {(20_001, 1)}
    solo.shutdown()
    assert log.take().exc_info[0] is Boom and tasks[-1].done()
