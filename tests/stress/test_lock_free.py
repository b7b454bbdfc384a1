"""The deque, the injector, the state word, the worker's loop and the rings, raced with no GIL. FASTQ_SEED varies it."""

import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest
from support import in_threads

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "src"
SEED = 1000 * int(os.environ.get("FASTQ_SEED", "0"))


def build(*command):
    subprocess.run(command, check=True, env={**os.environ, "LD_PRELOAD": ""})  # a compiler needs no sanitizer


@pytest.fixture(scope="module")
def translated(tmp_path_factory):
    path = tmp_path_factory.mktemp("harness") / "harness.c"
    build(sys.executable, "-m", "cython", "-I", SOURCE, "-o", path, HERE / "harness.pyx")
    return path


@pytest.fixture(scope="module", params=["NDEBUG", "FASTQ_DEBUG"])
def harness(request, translated):
    path = translated.with_name(f"{request.param}.so")
    compiler = shlex.split(os.environ.get("CC", "cc") + " -O1 " + os.environ.get("CFLAGS", ""))
    headers = [f"-I{SOURCE}/fastq/_parts/platform", f"-I{sysconfig.get_path('include')}"]
    build(*compiler, "-shared", "-fPIC", f"-D{request.param}", *headers, "-o", path, translated)
    spec = importlib.util.spec_from_file_location("harness", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("thieves", [1, 3])
def test_a_deque_gives_each_entry_once_and_thieves_the_oldest(harness, thieves):
    traffic = harness.Traffic(senders=1, each=500_000)
    *disorder, _ = in_threads(*[traffic.steal] * thieves, partial(traffic.own_deque, SEED))
    assert traffic.receipts() == {1}
    assert not any(disorder)


@pytest.mark.parametrize(("senders", "takers"), [(1, 1), (1, 3), (3, 1), (3, 3)])
def test_an_injector_gives_each_entry_once_and_in_order(harness, senders, takers):
    traffic = harness.Traffic(senders, each=200_000)
    disorder = in_threads(
        *[partial(traffic.drain, SEED + i) for i in range(takers)],
        *[partial(traffic.inject, i) for i in range(senders)],
    )
    assert traffic.receipts() == {1}
    assert not any(disorder)


@pytest.mark.parametrize("gil", ["off", "free", "held", "changing"])
@pytest.mark.parametrize("stealing", [False, True])
@pytest.mark.parametrize(("workers", "clients"), [(2, 1), (5, 1), (8, 3)])
def test_no_wake_is_lost_and_a_job_has_one_owner(harness, workers, clients, stealing, gil):
    pool = harness.Pool(workers, stealing, gil)

    def spawn():
        try:
            in_threads(*[partial(pool.spawn, i, 6000 // clients, SEED + i) for i in range(clients)])
        finally:
            pool.stop()

    in_threads(spawn, *[partial(pool.work, i, SEED + 100 + i) for i in range(workers)])
    assert not any(pool.leftovers())


@pytest.mark.parametrize("may_spin", [False, True])
@pytest.mark.parametrize(("workers", "reserve"), [(1, 0), (3, 1), (6, 0)])
def test_a_call_in_shared_memory_has_one_fate_and_no_wake_is_lost(harness, workers, reserve, may_spin):
    queue = harness.Processes(workers, reserve, 20_000, may_spin)
    finished, *_ = in_threads(partial(queue.feed, SEED), *[partial(queue.work, i, SEED + i) for i in range(workers)])
    assert finished and queue.fates() <= {(1, 1), (1, 2), (0, 3)}
