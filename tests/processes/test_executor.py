"""ProcessExecutor. Each test that takes `Pool` runs on ProcessPoolExecutor too."""

import asyncio
import collections
import concurrent.futures as cf
import gc
import itertools
import multiprocessing
import os
import subprocess
import sys
import time
import weakref
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest
from support import PATIENCE, eventually

import fastq


@pytest.fixture(params=["ProcessPoolExecutor", "ProcessExecutor"])
def Pool(request):
    return getattr(cf if "Pool" in request.param else fastq, request.param)


def test_results_and_errors(Pool):
    with Pool(2) as pool:
        assert isinstance(pool, cf.ProcessPoolExecutor) and pool._max_workers == 2
        futures = [pool.submit(int, "11", base=2), pool.submit(int, "x"), pool.submit(sys.exit, 3)]
        assert set(cf.as_completed(futures, PATIENCE)) == cf.wait(futures).done == set(futures)
        assert futures[0].result() == 3 and pool.submit(os.getpid).result() != os.getpid()
        assert [type(each.exception()) for each in futures] == [type(None), ValueError, SystemExit]
        assert isinstance(pool.submit(len, (n for n in ())).exception(), TypeError)
        futures[0].add_done_callback((seen := []).append)
        assert seen == futures[:1]
        assert asyncio.run(offload(pool)) == 8
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


async def offload(pool):
    return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 3)


def test_map(Pool):
    with Pool(2) as pool:
        for chunksize in 1, 7:
            assert list(pool.map(pow, range(20), [2] * 30, chunksize=chunksize)) == [n * n for n in range(20)]
        assert list(itertools.islice(pool.map(abs, itertools.count(), buffersize=2), 5)) == list(range(5))
        results = pool.map(int, ["1", "x"])
        assert next(results) == 1
        with pytest.raises(ValueError, match="invalid literal"):
            next(results)
        with pytest.raises(ValueError, match="chunksize"):
            pool.map(abs, [1], chunksize=0)
        with pytest.raises(TimeoutError):
            list(pool.map(time.sleep, [0.3], timeout=0.01))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_workers": 0}, ValueError),
        ({"initializer": 1}, TypeError),
        ({"max_tasks_per_child": 0}, ValueError),
        ({"max_tasks_per_child": 1.5}, TypeError),
    ],
)
def test_bad_options(Pool, options, error):
    with pytest.raises(error):
        Pool(**options)


def test_initializer_and_max_tasks_per_child(Pool, tmp_path):
    with Pool(1, multiprocessing.get_context("spawn"), os.umask, [0o123], max_tasks_per_child=2) as pool:
        pids = [pool.submit(os.getpid).result() for _ in range(4)]
        assert pids[0] == pids[1] != pids[2] == pids[3] and pool.submit(os.umask, 0).result() == 0o123
    with Pool(1, initializer=int, initargs=["x"]) as pool:
        assert isinstance(pool.submit(int).exception(), BrokenProcessPool)


def test_each_call_gets_its_own_copy_of_a_callable_object(Pool):
    with Pool(1) as pool:
        pop = collections.deque([1, 2, 3]).pop
        assert [pool.submit(pop).result() for _ in range(4)] == [3] * 4


def test_a_connection_as_an_argument(Pool):
    near, far = multiprocessing.Pipe()
    with Pool(1) as pool:
        pool.submit(type(far).send, far, "hello").result()
    assert near.recv() == "hello"


def test_shutdown_lets_go_of_the_initializers_arguments(Pool):
    gone = weakref.ref(argument := {1})
    gc.disable()
    try:
        with Pool(1, initializer=len, initargs=(argument,)) as pool:
            pool.submit(int).result()
        del pool, argument
        eventually(lambda: gone() is None)
    finally:
        gc.enable()


def test_cancelling(Pool, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with Pool(1) as pool:
        running, *waiting = pool.submit(Path.read_text, pipe), *[pool.submit(int) for _ in range(20)]
        with pipe.open("w"):
            assert running.running() and not running.cancel() and waiting[-1].cancel()
            pool.shutdown(wait=False, cancel_futures=True)
            eventually(waiting[-2].cancelled)
        assert running.result() == ""


@pytest.mark.parametrize("method", ["terminate_workers", "kill_workers"])
def test_stopping_the_workers(Pool, method):
    pool = Pool(1)
    pid, future = pool.submit(os.getpid).result(), pool.submit(time.sleep, 3600)
    eventually(future.running)
    getattr(pool, method)()
    assert isinstance(future.exception(PATIENCE), BrokenProcessPool)
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    with pytest.raises(RuntimeError):
        pool.submit(int)


PROGRAM = """
import multiprocessing as mp
from multiprocessing.shared_memory import SharedMemory
from {} import {} as Pool

STATE = dict()

def set_up(*given):
    global lock, queue, total
    lock, queue, total = given
    STATE["step"] = 1

def work(n, proxy, name):
    with lock:
        total.value += n * STATE["step"]
    queue.put(n)
    proxy.append(n)
    memory = SharedMemory(name)
    memory.buf[n] = n

if __name__ == "__main__":
    lock, queue, total, memory = mp.Lock(), mp.Queue(), mp.Value("i"), SharedMemory(create=True, size=8)
    with mp.Manager() as manager:
        proxy = manager.list()
        with Pool(2, initializer=set_up, initargs=(lock, queue, total), max_tasks_per_child=3) as pool:
            for n in range(8):
                STATE[n] = pool.submit(work, n, proxy, memory.name).result()
        assert sorted(proxy) == sorted(queue.get() for _ in range(8)) == list(memory.buf) == list(range(8))
    assert total.value == 28
    memory.unlink()
    Pool(1).submit(print, "finished at exit")
"""


def test_a_program_that_uses_multiprocessing_too(Pool, tmp_path):
    (script := tmp_path / "script.py").write_text(PROGRAM.format(Pool.__module__, Pool.__name__))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=5 * PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "finished at exit\n", "")


def test_a_crash_fails_one_future():
    with fastq.ProcessExecutor(1) as pool:
        futures = [pool.submit(os._exit, 3), pool.submit(lambda: "next")]
        assert futures[0].exception().exitcode == 3 and futures[1].result() == "next"


def test_a_pipe_that_no_worker_has_inherited_is_refused_on_a_queue(pool):
    with pytest.raises(RuntimeError, match="has to go to the initializer"):
        pool(1)(id, multiprocessing.Pipe()[0]).join()


def test_ctrl_c_stops_the_running_calls():
    with pytest.raises(KeyboardInterrupt), fastq.ProcessExecutor(1) as pool:
        running, waiting = pool.submit(time.sleep, 3600), pool.submit(int)
        eventually(running.running)
        raise KeyboardInterrupt
    assert running.done() and waiting.cancelled()
