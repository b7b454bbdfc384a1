"""Real worker processes: the process queue, the standard library's pool and a Dask cluster."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from operator import call
from time import sleep

import cloudpickle
import pytest
from support import Boom, eventually, throw

import fastq

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import a test module


def dask_executor(stack):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = stack.enter_context(distributed.LocalCluster(**options))
    return stack.enter_context(distributed.Client(cluster)).get_executor()


@pytest.fixture(scope="module", params=["process", "stdlib", "dask"])
def kind(request):
    """Enters a runtime whose queue "far" has two worker processes."""
    with ExitStack() as stack:
        if request.param == "process":
            queue = fastq.ProcessQueue("far", workers=2)
        elif request.param == "stdlib":
            pool = stack.enter_context(ProcessPoolExecutor(2, multiprocessing.get_context("spawn")))
            queue = fastq.ExecutorQueue("far", pool)
        else:
            queue = fastq.ExecutorQueue("far", dask_executor(stack), in_flight=2)
        stack.enter_context(fastq.Runtime(queues=[fastq.Queue("cpu", workers=1), queue]))
        yield request.param


@pytest.fixture
def far(kind):
    return partial(fastq.spawn, queue="far")


class Unloadable:
    def __reduce__(self):
        return throw, (Boom("cannot be loaded"),)

    def __call__(self):
        pass


class Fussy(Exception):
    def __init__(self, first, second):
        super().__init__(first)


async def double(n):
    await asyncio.sleep(0)
    await fastq.yield_now()
    return 2 * n


def mark(path):
    with path.open("a") as file:
        file.write(".")


def stay(directory, name):
    """Say which process this is, and stay in it until the directory has a file called "go"."""
    (directory / f"{name}.{os.getpid()}").touch()
    eventually((directory / "go").exists)
    return name


def pids_of(directory, name):
    return [int(path.suffix[1:]) for path in directory.glob(f"{name}.*")]


def test_lambdas_closures_methods_and_async_functions(far):
    offset = 10
    tasks = [far(lambda n: n + offset, 1), far("a-b".split, "-"), far(partial(int, base=2), "11"), far(double, 4)]
    assert fastq.join(*tasks) == [11, ["a", "b"], 3, 8]
    assert far(os.getpid).join() != os.getpid()


def test_a_task_can_be_awaited_from_asyncio(far):
    async def main():
        return await asyncio.gather(*(far(abs, -n) for n in range(50)))

    assert asyncio.run(main()) == list(range(50))


@pytest.mark.parametrize(
    ("work", "error", "clue"),
    [
        ((call, throw), Boom, "in throw"),
        ((call, sys.exit), SystemExit, "SystemExit"),
        ((call, partial(throw, StopIteration)), RuntimeError, "StopIteration"),
        ((call, threading.Lock().locked), TypeError, "was pickling the arguments of a task that runs in"),
        ((call, Unloadable()), Boom, "was unpickling the arguments"),
        ((threading.Lock().locked,), TypeError, "was pickling the function"),
        ((Unloadable(),), Boom, "was unpickling the"),
        ((call, lambda: threading.Lock()), TypeError, "was pickling the result"),
        ((call, Unloadable), Boom, "was unpickling the result"),
        ((call, lambda: throw(Boom(threading.Lock()))), Boom, "in throw"),
        ((call, lambda: throw(Fussy(1, 2))), Fussy, "Fussy: 1"),
        ((call, lambda: throw(Boom(Unloadable()))), Boom, "That exception was:"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_its_tasks_alone_and_says_where(far, work, error, clue):
    tasks = [far(*work) if n == 100 else far(call, int) for n in range(200)]
    caught = tasks.pop(100).exception()
    assert type(caught) is error
    assert clue in "".join(traceback.format_exception(caught))
    assert fastq.join(*tasks) == [0] * 199


def test_calls_in_one_batch_share_no_argument(far):
    def append(items):
        items.append(1)
        return items

    shared = []
    assert fastq.join(*[far(append, shared) for _ in range(200)]) == [[1]] * 200


def test_large_values_make_the_trip(far):
    block = os.urandom(3_000_000)
    assert far(bytearray, block).join() == block


def test_identical_calls_each_run(far, tmp_path):
    fastq.join(*[far(mark, tmp_path / "marks") for _ in range(20)])
    assert (tmp_path / "marks").read_text() == "." * 20


def test_long_calls_use_every_worker(far, tmp_path):
    tasks = [far(partial(stay, tmp_path, "task")) for _ in range(2)]
    eventually(lambda: len(pids_of(tmp_path, "task")) == 2)
    (tmp_path / "go").touch()
    assert fastq.join(*tasks) == ["task"] * 2


def test_map(kind):
    assert list(fastq.map(lambda n: [n], range(3000), queue="far")) == [[n] for n in range(3000)]
    assert sorted(fastq.map(pow, range(500), [2] * 500, queue="far", ordered=False)) == [n * n for n in range(500)]
    assert list(fastq.map(double, range(5), queue="far", priority=fastq.HIGH)) == [0, 2, 4, 6, 8]


@pytest.mark.parametrize(("bad", "error"), [(throw, Boom), (threading.Lock().locked, TypeError)])
def test_map_raises_at_the_place_of_the_error(kind, bad, error):
    seen = []
    with pytest.raises(error):
        seen.extend(fastq.map(call, [int] * 300 + [bad] + [int] * 300, queue="far"))
    assert seen == [0] * 300


@pytest.mark.parametrize("kind", ["dask"], indirect=True)
def test_dask_reruns_the_task_of_a_lost_worker(far, tmp_path):
    task = far(stay, tmp_path, "task")
    [pid] = eventually(lambda: pids_of(tmp_path, "task"))
    os.kill(pid, signal.SIGKILL)
    others = [far(abs, -n) for n in range(100)]
    (tmp_path / "go").touch()
    assert fastq.join(task, *others) == ["task", *range(100)]


@pytest.mark.parametrize("kind", ["stdlib"], indirect=True)
def test_results_that_turn_large_hold_back_a_map_on_an_executor(kind, tmp_path):
    (marks := tmp_path / "marks").touch()
    results = fastq.map(lambda n: n if n < 20_000 else mark(marks) or bytes(2_000_000), range(20_300), queue="far")
    ahead = [marks.stat().st_size - (n - 20_000) for n, _ in enumerate(results) if n >= 20_000 and not sleep(0.005)]
    assert len(ahead) == marks.stat().st_size == 300 and max(ahead) <= 32 + 3 * 4


def test_try_map(kind):
    outcomes = fastq.try_map(lambda n: [n // (n % 100)], range(1000), queue="far")
    assert [each.ok for each in outcomes] == [n % 100 != 0 for n in range(1000)]
