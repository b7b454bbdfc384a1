"""Every core on every build: native loops and a cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from bench import work
from bench.contenders.pools import Submit, submit_of
from bench.measure import check, timed
from bench.model import Comparison, Contender, Figures, Workload, imported
from bench.workloads.common import apply, spawning

ROW_COST = 20_000  # square roots in the average row


def rows(run: Callable[[Any], None], n: int, *, growing: bool = False) -> Figures:
    from bench.kernels import problem

    data, expected = problem([2 * ROW_COST * i // n if growing else ROW_COST for i in range(n)])
    with timed(n) as figures:
        run(data)
    check(data.tolist(), expected)
    return figures


def native(name: str, pick: Callable[[Any], Callable[[Any], None]]) -> Contender:
    return replace(imported(name, "bench.kernels", pick), needs="numba")


def _parallel_for(kernels: Any) -> Callable[[Any], None]:
    from fastq.native import parallel_for

    return lambda data: parallel_for(kernels.ranged, len(data), data).join()


@contextmanager
def cluster(**options: Any) -> Iterator[Executor]:
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
        Client(local) as client,
    ):
        yield client.get_executor(**options)


@contextmanager
def fastq_on_cluster() -> Iterator[Submit]:
    import fastq

    with (
        cluster() as executor,
        fastq.Runtime(queues=[fastq.Queue("local"), fastq.ExecutorQueue("dask", executor)]) as rt,
    ):
        yield partial(rt.spawn, queue="dask")


PARALLEL_FOR = native("fastq", _parallel_for)
NATIVE_LOOPS = [PARALLEL_FOR, native("prange", lambda kernels: kernels.prange)]
CLUSTERS = [
    Contender("fastq", fastq_on_cluster, needs="distributed"),
    # Like fastq, it must run identical calls each time; that also spares it hashing them.
    Contender("dask", partial(cluster, pure=False), needs="distributed").adapt(submit_of),
]

WORKLOADS = [
    Workload("native-even", "parallel_for, even rows", rows, 6_000, NATIVE_LOOPS, [Comparison(0.95, 0.95)]),
    Workload(
        "native-growing",
        "parallel_for, row cost growing with the index",
        partial(rows, growing=True),
        6_000,
        NATIVE_LOOPS,
        [Comparison(1.4, 1.4)],
    ),
    Workload(
        "dask",
        "Trivial tasks on a two-worker Dask cluster",
        apply,
        500,
        spawning(work.trivial, *CLUSTERS),
        [Comparison(10, 10)],
        max_rounds=2,
    ),
]
