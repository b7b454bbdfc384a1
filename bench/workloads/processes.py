"""The process queue, against the pools that a user would otherwise pick."""

import asyncio
import gc
import math
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import work
from bench.contenders.pools import FASTQ_PROCESS, PROCESS_POOLS, Map, Submit, imap, in_turn, one_by_one, process_pool
from bench.measure import check, check_successors, timed
from bench.model import CPUS, FREE_THREADED, Comparison, Contender, Figures, Workload
from bench.workloads.common import apply, with_serial

POOLS = [FASTQ_PROCESS, *PROCESS_POOLS]
FASTQ_MAP = FASTQ_PROCESS.adapt(lambda _: partial(import_module("fastq").map, queue="process"))


def imaps(*chunks: int) -> list[Contender]:
    return [Contender(f"Pool.imap/{chunk}", process_pool).adapt(partial(imap, chunk)) for chunk in chunks]


def function(name: str, is_own: bool) -> Callable[[int], int]:
    """From the script, which is bench/trial.py, or from an imported module."""
    return getattr(sys.modules["__main__"] if is_own else work, name)


def calls(how: Callable[[Submit], Map], name: str, is_own: bool, submit: Submit, n: int) -> Figures:
    gc.collect()  # or whether a collection of all that was imported falls into the run would decide it
    return apply(partial(how(submit), function(name, is_own)), n)


def mapped(name: str, is_own: bool, run: Map, n: int) -> Figures:
    return apply(partial(run, function(name, is_own)), n)


def awaitable(handle: Any) -> Awaitable[int]:
    return asyncio.wrap_future(handle) if isinstance(handle, Future) else handle


async def awaited(is_own: bool, submit: Submit, n: int) -> Figures:
    fn = function("trivial", is_own)
    with timed(n) as figures:
        results = [await awaitable(submit(fn, i)) for i in range(n)]
    check_successors(results, n)
    return figures


@contextmanager
def pool_for_asyncio() -> Iterator[Submit]:
    with process_pool() as pool:

        def submit(fn: Callable[[int], int], item: int) -> Awaitable[int]:
            loop = asyncio.get_running_loop()
            future = loop.create_future()
            pool.apply_async(fn, (item,), callback=partial(loop.call_soon_threadsafe, future.set_result))
            return future

        yield submit


def skewed(run: Map, n: int) -> Figures:
    """The last thousandth of the items sleep."""
    pauses = [0.0] * n + [0.05] * (n // 1000)
    with timed(1) as figures:
        results = list(run(work.pause, pauses))
    check(results, pauses)
    return figures


PROGRAM = """
{}
def plus_one(i):
    return i + 1
if __name__ == "__main__":
    {}
"""
PROGRAMS = {
    "fastq": ("import fastq", 'print(fastq.spawn(plus_one, 1, queue="process").join())'),
    "Pool": ("from multiprocessing import Pool", "with Pool(1) as pool: print(pool.apply(plus_one, (1,)))"),
    "ProcessPoolExecutor": (
        "from concurrent.futures import ProcessPoolExecutor",
        "with ProcessPoolExecutor(1) as pool: print(pool.submit(plus_one, 1).result())",
    ),
    "loky": ("import loky", "with loky.ProcessPoolExecutor(1) as pool: print(pool.submit(plus_one, 1).result())"),
    "pebble": ("import pebble", "with pebble.ProcessPool(1) as pool: print(pool.schedule(plus_one, (1,)).result())"),
    "mpire": ("import mpire", "with mpire.WorkerPool(1) as pool: print(pool.apply(plus_one, (1,)))"),
}
NEEDS = {name: name for name in ("loky", "pebble", "mpire")}


@contextmanager
def script(name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "program.py")).write_text(PROGRAM.format(*PROGRAMS[name]))
        yield path


def whole_program(path: Path, n: int) -> Figures:
    with timed(n) as figures:
        outputs = [subprocess.run([sys.executable, path], capture_output=True, check=True).stdout for _ in range(n)]
    check(outputs, [b"2\n"] * n)
    return {"time": figures["time"]}


def urgent_beside_backlog(pools: tuple[Submit, Submit], n: int) -> Figures:
    low, high = pools
    is_over, waits = threading.Event(), []

    def keep_busy() -> None:
        tasks = [low(work.python_40ms, 0) for _ in range(2 * CPUS)]
        while not is_over.is_set():
            check(tasks.pop(0).result(), 1)
            tasks.append(low(work.python_40ms, 0))
        check([task.result() for task in tasks], [1] * len(tasks))

    (feeder := threading.Thread(target=keep_busy)).start()
    for i in range(n):
        time.sleep(0.011)
        start = time.perf_counter()
        check(high(work.python_2ms, i).result(), i + 1)
        waits.append(time.perf_counter() - start)
    is_over.set()
    feeder.join()
    return {"p99": sorted(waits)[math.ceil(0.99 * n) - 1]}


@contextmanager
def two_pools(pool: Contender) -> Iterator[tuple[Submit, Submit]]:
    with pool.start() as low, pool.start() as high:
        yield low, high


def parent_cost(run: Map, n: int) -> Figures:
    """The parent's own CPU time for each call, which bounds how many workers it can feed."""
    start = time.process_time()
    results = list(run(work.python_50us, range(n)))
    cpu = (time.process_time() - start) / n
    check_successors(results, n)
    return {"cpu": cpu}


def both_functions(name: str, title: str, body: Callable[[bool], Any], *rest: Any, **options: Any) -> list[Workload]:
    return [
        Workload(name, f"{title}, imported function", body(False), *rest, **options),
        Workload(f"{name}-own", f"{title}, script's function", body(True), *rest, **options),
    ]


FUTURE_POOLS = [pool for pool in POOLS if pool.name not in ("Pool", "mpire")]
BOTH_PRIORITIES = FASTQ_PROCESS.adapt(lambda low: (low, partial(low, priority=import_module("fastq").HIGH)))

WORKLOADS = [
    *both_functions(
        "process-trip", 'A round trip on "process"', lambda own: partial(calls, in_turn, "trivial", own),
        30_000, POOLS, [Comparison(8, 1)], peer_share=0.02,
    ),
    *both_functions(
        "process-await", 'A round trip on "process" from asyncio', lambda own: partial(awaited, own),
        30_000, [*FUTURE_POOLS, Contender("Pool", pool_for_asyncio)], [Comparison(8, 1)],
        loop="asyncio", peer_share=0.02,
    ),
    *both_functions(
        "process-burst", 'Spawn 6,000 trivial calls on "process", and join them',
        lambda own: partial(calls, one_by_one, "trivial", own), 6_000, POOLS, [Comparison(25, 1)],
    ),
    *both_functions(
        "process-map", 'map of 50 µs items on "process"', lambda own: partial(mapped, "python_50us", own),
        12_000, [FASTQ_MAP, *imaps(30, 300, 1_000)], [Comparison(1, 1)],
    ),
    Workload(
        "process-skew", "map of 12,000 instant items, then 12 that sleep 50 ms", skewed,
        12_000, [FASTQ_MAP, *imaps(3, 6, 10, 300)], [
            Comparison(1.3, 1, against="Pool.imap/300", note="against the chunk size that suits 50 µs items"),
            Comparison(1.3, 1, note="against the best for this input"),
        ],
    ),
    Workload(
        "process-program", 'A whole program that makes one call on "process"', whole_program, 5,
        [Contender(name, partial(script, name), NEEDS.get(name)) for name in PROGRAMS],
        [Comparison(1.25, 1)],
    ),
    Workload(
        "process-urgent", "p99 of a 2 ms HIGH call beside 40 ms calls, against two pools", urgent_beside_backlog, 300,
        [BOTH_PRIORITIES, *(Contender(pool.name, partial(two_pools, pool), pool.needs) for pool in PROCESS_POOLS)],
        [Comparison(1, 1, metric="p99")],
        peer_share=1 / 3 if FREE_THREADED else 1,  # there, the pools take tens of milliseconds on a busy machine
    ),
    Workload(
        "process-parent", "The parent's CPU for each 50 µs item of a map", parent_cost,
        20_000, [FASTQ_MAP, *imaps(300)], [Comparison(metric="cpu")],
    ),
    Workload(
        "process", '6,000 Python tasks of 50 µs on "process"', apply, 6_000,
        with_serial(work.python_50us, FASTQ_PROCESS),
        [Comparison(1.7, 1.7, against="serial", note="against a serial loop")],
    ),
]  # fmt: skip
