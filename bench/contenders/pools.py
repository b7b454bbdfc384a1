"""Pools of threads and processes, as tools of two shapes: `Submit` and `Map`."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from multiprocessing.pool import AsyncResult, Pool, ThreadPool
from typing import Any

from bench.model import CPUS, Contender, imported, ready

Submit = Callable[..., Any]  # submit(fn, *args) returns a handle with result()
Map = Callable[[Callable[[int], Any], range], Iterable[int]]  # as the built-in

THREAD_COUNTS = sorted({1, CPUS})  # with a GIL, or with tiny tasks, one thread often wins

# Gives multiprocessing's handles the name that the others share, without the cost of a wrapper.
AsyncResult.result = AsyncResult.get  # type: ignore[attr-defined]


def submit_of(pool: Executor | Pool) -> Submit:
    if isinstance(pool, Executor):
        return pool.submit
    return lambda fn, *args: pool.apply_async(fn, args)


def one_by_one(submit: Submit) -> Map:
    """Spawn a task for each item, then join them all."""
    return lambda fn, items: [task.result() for task in [submit(fn, item) for item in items]]


def in_turn(submit: Submit) -> Map:
    """Join each task before spawning the next."""
    return lambda fn, items: [submit(fn, item).result() for item in items]


def imap(chunk: int, pool: Pool) -> Map:
    return partial(pool.imap, chunksize=chunk)


def fastq_queue(queue: str) -> Contender:
    return imported("fastq", "fastq", lambda fastq: partial(fastq.spawn, queue=queue))


def thread_executor(threads: int) -> Contender:
    return Contender(f"ThreadPoolExecutor/{threads}", partial(ThreadPoolExecutor, threads)).adapt(submit_of)


def _pid() -> int:
    time.sleep(0.02)  # long enough for the next call to go to another process
    return os.getpid()


def all_started(submit: Submit) -> Submit:
    """Wait until every process of a pool answers, which a short warm-up would not ensure."""
    pids: set[int] = set()
    deadline = time.monotonic() + 5  # a CPU quota can make a pool smaller than CPUS
    while len(pids) < CPUS and time.monotonic() < deadline:
        pids.update(task.result() for task in [submit(_pid) for _ in range(2 * CPUS)])
    return submit


@contextmanager
def process_pool() -> Iterator[Pool]:
    with multiprocessing.Pool(CPUS) as pool:
        all_started(submit_of(pool))
        yield pool


@contextmanager
def pebble_pool() -> Iterator[Submit]:
    with import_module("pebble").ProcessPool(CPUS) as pool:
        yield lambda fn, *args: pool.schedule(fn, args)


@contextmanager
def mpire_pool() -> Iterator[Submit]:
    handle = import_module("mpire.async_result").AsyncResult
    handle.result = handle.get
    with import_module("mpire").WorkerPool(CPUS) as pool:
        yield submit_of(pool)


SERIAL = ready("serial", map)

FASTQ = imported("fastq", "fastq", lambda fastq: fastq.spawn)
FASTQ_EXECUTOR = Contender("fastq", lambda: import_module("fastq").Executor()).adapt(submit_of)
FASTQ_PROCESS = fastq_queue("process").adapt(all_started)

EXECUTORS = [thread_executor(threads) for threads in THREAD_COUNTS]
THREAD_POOLS = EXECUTORS + [
    Contender(f"ThreadPool/{threads}", partial(ThreadPool, threads)).adapt(submit_of)
    for threads in THREAD_COUNTS
]
PROCESS_POOLS = [
    pool.adapt(submit_of).adapt(all_started)
    for pool in (
        Contender("Pool", partial(multiprocessing.Pool, CPUS)),
        Contender("ProcessPoolExecutor", partial(ProcessPoolExecutor, CPUS)),
        Contender("loky", lambda: import_module("loky").ProcessPoolExecutor(CPUS), needs="loky"),
    )
] + [
    Contender("pebble", pebble_pool, needs="pebble").adapt(all_started),
    Contender("mpire", mpire_pool, needs="mpire").adapt(all_started),
]
