"""fastq inside existing programs: the Executor, awaiting from an event loop, and map."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from multiprocessing.pool import ThreadPool
from operator import attrgetter
from typing import Any

from bench import work
from bench.contenders.pools import EXECUTORS, FASTQ, FASTQ_EXECUTOR, THREAD_COUNTS, Submit, imap
from bench.measure import check_successors, p95, timed
from bench.model import CPUS, Comparison, Contender, Figures, Workload, imported, ready
from bench.workloads.common import apply, backlog, mapping, spawning

Offload = Callable[..., Awaitable[Any]]  # offload(fn, *args), called on an event loop


async def _client(offload: Offload, calls: int) -> list[int]:
    return [await offload(work.trivial, i) for i in range(calls)]


async def clients(count: int, offload: Offload, n: int) -> Figures:
    each = max(1, n // count)
    with timed(count * each) as figures:
        replies = await asyncio.gather(*[_client(offload, each) for _ in range(count)])
    for results in replies:
        check_successors(results, each)
    return figures


async def loop_lag(submit: Submit, n: int) -> Figures:
    period = 0.001
    lags: list[float] = []
    with timed(n) as figures, backlog(submit, n) as drained:
        while not lags or not drained():
            due = time.perf_counter() + period
            await asyncio.sleep(period)
            lags.append(time.perf_counter() - due)
    figures["p95"] = p95(lags)
    return figures


def through(executor: Executor) -> Offload:
    return lambda fn, *args: asyncio.get_running_loop().run_in_executor(executor, fn, *args)


def _hypertile(threads: int, hypertile: Any) -> Offload:
    hypertile.configure(threads)
    return hypertile.to_thread


RUN_IN_EXECUTOR = [
    Contender(f"run_in_executor/{threads}", partial(ThreadPoolExecutor, threads)).adapt(through)
    for threads in THREAD_COUNTS
]
STANDARD_OFFLOADS = [ready("to_thread", asyncio.to_thread), *RUN_IN_EXECUTOR]
OFFLOADS = [
    FASTQ,
    *STANDARD_OFFLOADS,
    imported("anyio", "anyio", lambda _: import_module("anyio.to_thread").run_sync),
    *(imported(f"hypertile/{n}", "hypertile", partial(_hypertile, n)) for n in THREAD_COUNTS),
]
MAPS = [
    imported("fastq", "fastq", attrgetter("map")),
    *(
        Contender(f"ThreadPool.imap/{threads}x{chunk}", partial(ThreadPool, threads)).adapt(
            partial(imap, chunk)
        )
        for threads in THREAD_COUNTS
        for chunk in (1_000, 10_000, 100_000)
    ),
    replace(
        Contender("Executor.map", partial(ThreadPoolExecutor, CPUS)).adapt(attrgetter("map")), share=0.03
    ),
]

WORKLOADS = [
    Workload(
        "executor",
        "Executor: submit 60,000 trivial calls, then result()",
        apply,
        60_000,
        spawning(work.trivial, FASTQ_EXECUTOR, *EXECUTORS),
        [Comparison(12, 12)],
    ),
    Workload(
        "await-one",
        "On uvloop, await one offloaded call at a time",
        partial(clients, 1),
        15_000,
        OFFLOADS,
        [Comparison(5, 5)],
        loop="uvloop",
        peer_share=0.2,
    ),
    Workload(
        "await-many",
        "On uvloop, 100 clients awaiting offloaded calls",
        partial(clients, 100),
        50_000,
        OFFLOADS,
        [Comparison(5, 5)],
        loop="uvloop",
        peer_share=0.2,
    ),
    Workload(
        "map",
        "map over a million trivial items",
        apply,
        1_000_000,
        mapping(work.trivial, *MAPS),
        [Comparison(1.25, 1.25), Comparison(100, 100, against="Executor.map", note="against Executor.map")],
    ),
    Workload(
        "loop-lag",
        "An asyncio timer beside 100 µs Python tasks",
        loop_lag,
        4_000,
        [FASTQ, *EXECUTORS],
        [Comparison(30, metric="p95", note="p95 lateness"), Comparison(0.9, note="time a task")],
        loop="asyncio",
    ),
]
