"""Spawning, joining, switching and priorities."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from bench import work
from bench.contenders.pools import FASTQ, THREAD_COUNTS, THREAD_POOLS, Submit, in_turn
from bench.contenders.runtimes import EAGER_LOOPS, RUNTIMES, Runtime
from bench.measure import check, check_successors, p95, timed
from bench.model import CPUS, FREE_THREADED, Comparison, Contender, Figures, Workload, imported
from bench.workloads.common import FAN_OUT, apply, backlog, spawning, tree_shape, with_serial


async def gather(rt: Runtime, n: int) -> Figures:
    yield_now = rt.yield_now

    async def child(i: int) -> int:
        await yield_now()
        return i + 1

    with timed(n) as figures:
        results = await rt.gather(*[child(i) for i in range(n)])
    check_successors(results, n)
    return figures


async def switch(rt: Runtime, n: int) -> Figures:
    tasks, each = 100, n // 100 + 1

    async def child() -> int:
        yield_now, switches = rt.yield_now, 0
        while switches < each:
            await yield_now()
            switches += 1
        return switches

    with timed(tasks * each) as figures:
        results = await rt.gather(*[child() for _ in range(tasks)])
    check(results, [each] * tasks)
    return figures


async def _subtree(rt: Runtime, depth: int) -> int:
    if depth == 0:
        return 1
    return 1 + sum(await rt.gather(*[_subtree(rt, depth - 1) for _ in range(FAN_OUT)]))


async def tree(rt: Runtime, n: int) -> Figures:
    depth, size = tree_shape(n)
    with timed(size) as figures:
        counted = await _subtree(rt, depth)
    check(counted, size)
    return figures


def urgent(pools: tuple[Submit, Submit], n: int) -> Figures:
    low, high = pools
    high(work.trivial, 0).result()
    waits: list[float] = []
    with timed(n) as figures, backlog(low, n) as drained:
        while not waits or not drained():
            start = time.perf_counter()
            result = high(work.trivial, 0).result()
            waits.append(time.perf_counter() - start)
            check(result, 1)
            time.sleep(0.001)
    figures["p95"] = p95(waits)
    return figures


@contextmanager
def two_pools(threads: int) -> Iterator[tuple[Submit, Submit]]:
    with ThreadPoolExecutor(threads) as low, ThreadPoolExecutor(1) as high:
        yield low.submit, high.submit


PRIORITIES = [
    imported("fastq", "fastq", lambda fastq: (fastq.spawn, partial(fastq.spawn, priority=fastq.HIGH))),
    # Without a GIL, a smaller pool would buy its latency by leaving cores unused.
    *(
        Contender(f"two-pools/{n}", partial(two_pools, n))
        for n in ([CPUS] if FREE_THREADED else THREAD_COUNTS)
    ),
]

WORKLOADS = [
    Workload(
        "spawn",
        "Spawn 60,000 trivial calls, then join them",
        apply,
        60_000,
        spawning(work.trivial, FASTQ, *THREAD_POOLS),
        [Comparison(15, 15)],
    ),
    Workload(
        "round-trip",
        "Spawn one call and join it, repeated",
        apply,
        50_000,
        spawning(work.trivial, FASTQ, *THREAD_POOLS, how=in_turn),
        [Comparison(15, 15)],
        peer_share=0.1,
    ),
    Workload(
        "gather",
        "Gather 150,000 coroutines that yield once",
        gather,
        150_000,
        RUNTIMES,
        [Comparison(7, 2.5)],
    ),
    Workload(
        "switch",
        "Task switch among 100 tasks",
        switch,
        1_000_000,
        RUNTIMES,
        [Comparison(3.5, 5)],
        peer_share=0.25,
    ),
    Workload(
        "tree",
        "Recursive tree of 87,000 gathered coroutines",
        tree,
        87_381,
        RUNTIMES + EAGER_LOOPS,
        [Comparison(15, 2)],
    ),
    Workload(
        "python",
        "Pure-Python tasks of 20 µs",
        apply,
        8_000,
        with_serial(work.python_20us, FASTQ, *THREAD_POOLS),
        [Comparison(0.95, 1.8, against="serial", note="against a serial loop")],
    ),
    Workload(
        "sha256",
        "SHA-256 tasks of 100 µs",
        apply,
        2_000,
        with_serial(work.sha256_100us, FASTQ, *THREAD_POOLS),
        [Comparison(1.85, 1.85, against="serial", note="against a serial loop")],
    ),
    Workload(
        "urgent",
        "p95 of a HIGH call behind 100 µs Python tasks",
        urgent,
        4_000,
        PRIORITIES,
        [Comparison(50, 20, metric="p95")],
    ),
]
