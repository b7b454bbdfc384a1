"""Shapes that nobody tuned for. None should be slower than its standard-library counterpart."""

import contextvars
import json
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain
from operator import attrgetter
from typing import Any

from bench import work
from bench.contenders.pools import (
    EXECUTORS,
    FASTQ,
    FASTQ_EXECUTOR,
    Map,
    Submit,
    in_turn,
    one_by_one,
    thread_executor,
)
from bench.measure import check, check_successors, resident, timed
from bench.model import Comparison, Contender, Figures, Workload, imported, ready
from bench.workloads.common import FAN_OUT, apply, held, spawning, tree_shape
from bench.workloads.offload import RUN_IN_EXECUTOR, STANDARD_OFFLOADS, Offload, clients, through

VARIABLES = [contextvars.ContextVar[int](f"variable{i}") for i in range(10)]


def in_own_thread(fn: Callable[..., Any], *args: Any) -> Future[Any]:
    """A `Submit` that cannot deadlock when tasks join tasks, as a standard pool can."""
    future: Future[Any] = Future()
    threading.Thread(target=lambda: future.set_result(fn(*args))).start()
    return future


def from_four_threads(submit: Submit) -> Map:
    def run(fn: Callable[[int], int], items: range) -> Iterator[int]:
        size = len(items) // 4 + 1
        parts = [in_own_thread(one_by_one(submit), fn, items[i * size :][:size]) for i in range(4)]
        return chain.from_iterable(part.result() for part in parts)

    return run


def in_tens(submit: Submit) -> Map:
    batch = one_by_one(submit)
    return lambda fn, items: chain.from_iterable(batch(fn, items[i : i + 10]) for i in items[::10])


def as_closures(submit: Submit) -> Map:
    def bind(fn: Callable[[int], int], item: int) -> Callable[[], int]:
        return lambda: fn(item)

    return lambda fn, items: [task.result() for task in [submit(bind(fn, item)) for item in items]]


def by_keyword(submit: Submit) -> Map:
    return lambda fn, items: [task.result() for task in [submit(fn, i=item) for item in items]]


class Counter:
    step = 1

    def after(self, i: int) -> int:
        return i + self.step


def _add_variable(i: int) -> int:
    return i + VARIABLES[0].get()


def in_context(run: Callable[[range], list[int]], n: int) -> Figures:
    for variable in VARIABLES:
        variable.set(1)
    return apply(run, n)


def copying_context(submit: Submit) -> Submit:
    """What `asyncio.to_thread` does, and fastq does unasked."""
    return lambda fn, item: submit(contextvars.copy_context().run, fn, item)


def _fail(i: int) -> None:
    raise ValueError(i + 1)


def catching(submit: Submit) -> Map:
    return lambda fn, items: [task.exception().args[0] for task in [submit(fn, item) for item in items]]


def cancelling(submit: Submit, n: int) -> Figures:
    with timed(n) as figures:
        with held(submit):
            tasks = [submit(work.trivial, i) for i in range(n)]
            for task in tasks:
                task.cancel()
        submit(work.trivial, 0).result()  # so that clearing them from the queue counts too
    check(all(task.cancelled() or task.result() == i + 1 for i, task in enumerate(tasks)), True)
    return figures


def _subtree(submit: Submit, depth: int) -> int:
    if depth == 0:
        return 1
    return 1 + sum([task.result() for task in [submit(_subtree, submit, depth - 1) for _ in range(FAN_OUT)]])


def fork_join(submit: Submit, n: int) -> Figures:
    depth, size = tree_shape(n)
    with timed(size) as figures:
        counted = submit(_subtree, submit, depth).result()
    check(counted, size)
    return figures


def with_peak_memory(submit: Submit, n: int) -> Figures:
    before = resident()
    with timed(n) as figures:
        total = sum(task.result() for task in [submit(work.trivial, i) for i in range(n)])
    figures["memory"] = (resident(peak=True) - before) / n
    check(total, n * (n + 1) // 2)
    return figures


@contextmanager
def fastq_workers(count: int) -> Iterator[Submit]:
    import fastq

    with fastq.Runtime(queues=[fastq.Queue("work", workers=count)]) as rt:
        yield rt.spawn


def after_idling(submit: Submit, milliseconds: int) -> Figures:
    submit(work.trivial, 0).result()
    time.sleep(milliseconds / 1000)
    with timed(1) as figures:
        result = submit(work.trivial, 0).result()
    check(result, 1)
    return figures


def cold_start(source: str, _: int) -> Figures:
    """Times `source` in an interpreter of its own, since this one has imported too much."""
    script = (
        "import time; wall, cpu = time.perf_counter(), time.process_time();"
        f"{source}; print([result, time.perf_counter() - wall, time.process_time() - cpu])"
    )
    result, wall, cpu = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    check(result, 1)
    return {"time": wall, "cpu": cpu}


async def async_for(amap: Callable[..., AsyncIterator[int]], n: int) -> Figures:
    with timed(n) as figures:
        results = [result async for result in amap(work.trivial, range(n))]
    check_successors(results, n)
    return figures


async def _offload_each(offload: Offload, fn: Callable[[int], int], items: range) -> AsyncIterator[int]:
    for future in [offload(fn, item) for item in items]:
        yield await future


POOLS = [FASTQ, *EXECUTORS]
DROP_INS = [FASTQ_EXECUTOR, *EXECUTORS]
COLD_STARTS = [
    ready("fastq", "import fastq; result = fastq.spawn(abs, -1).join()"),
    ready(
        "ThreadPoolExecutor",
        "import concurrent.futures as cf; result = cf.ThreadPoolExecutor().submit(abs, -1).result()",
    ),
    ready("asyncio", "import asyncio; result = asyncio.run(asyncio.to_thread(abs, -1))"),
]
ASYNC_MAPS = [
    imported("fastq", "fastq", attrgetter("map")),
    *(each.adapt(lambda offload: partial(_offload_each, offload)) for each in RUN_IN_EXECUTOR),
]


def _shape(
    name: str,
    title: str,
    contenders: Sequence[Contender],
    body: Callable[[Any, int], Any] = apply,
    n: int = 100_000,
    peer_share: float = 0.15,
    **options: Any,
) -> Workload:
    return Workload(name, title, body, n, contenders, [Comparison(1, 1)], peer_share=peer_share, **options)


WORKLOADS = [
    _shape("producers", "Four producer threads", spawning(work.trivial, *POOLS, how=from_four_threads)),
    _shape("closures", "A new closure for each task", spawning(work.trivial, *POOLS, how=as_closures)),
    _shape("methods", "Bound methods", spawning(Counter().after, *POOLS)),
    _shape("keywords", "Executor: keyword arguments", spawning(work.trivial, *DROP_INS, how=by_keyword)),
    _shape(
        "context",
        "Ten context variables set",
        spawning(_add_variable, FASTQ, *(pool.adapt(copying_context) for pool in EXECUTORS)),
        in_context,
    ),
    _shape("failing", "Tasks that fail", spawning(_fail, *POOLS, how=catching)),
    _shape("cancelled", "Tasks cancelled before they start", POOLS, cancelling),
    _shape(
        "fork-join",
        "Blocking fork-join",
        [FASTQ, ready("Thread", in_own_thread)],
        fork_join,
        87_381,
        peer_share=0.005,
    ),
    _shape("tasks-10", "10 tasks at a time", spawning(work.trivial, *POOLS, how=in_tens)),
    _shape(
        "tasks-1m",
        "1 million tasks",
        [FASTQ, EXECUTORS[0]],
        with_peak_memory,
        1_000_000,
        peer_share=1,
        max_rounds=1,
    ),
    Workload(
        "tasks-10m",
        "10 million tasks against 1 million",
        with_peak_memory,
        10_000_000,
        [FASTQ, replace(FASTQ, name="fastq/1m", share=0.1)],
        [
            Comparison(0.5, 0.5, against="fastq/1m", note="time a task"),
            Comparison(0.5, 0.5, against="fastq/1m", note="peak memory a task", metric="memory"),
        ],
        max_rounds=1,
    ),
    *(
        _shape(
            f"workers-{count}",
            f"Trivial calls on a pool of {count}",
            spawning(work.trivial, Contender("fastq", partial(fastq_workers, count)), thread_executor(count)),
        )
        for count in (1, 2, 8, 64)
    ),
    _shape(
        "idle", "First task after an idle second", [FASTQ, EXECUTORS[0]], after_idling, 1_000, peer_share=1
    ),
    Workload(
        "import",
        "Import and first task",
        cold_start,
        1,
        COLD_STARTS,
        [Comparison(1, 1), Comparison(1, 1, against="asyncio", note="against asyncio.to_thread")],
    ),
    _shape(
        "executor-round-trip",
        "Executor: submit and result(), one at a time",
        spawning(work.trivial, *DROP_INS, how=in_turn),
        n=20_000,
    ),
    _shape(
        "run-in-executor",
        "run_in_executor through fastq.Executor",
        [Contender("fastq", lambda: import_module("fastq").Executor()).adapt(through), *RUN_IN_EXECUTOR],
        partial(clients, 1),
        10_000,
        loop="asyncio",
    ),
    _shape(
        "await-asyncio",
        "On asyncio, await one offloaded call at a time",
        [FASTQ, *STANDARD_OFFLOADS],
        partial(clients, 1),
        10_000,
        loop="asyncio",
    ),
    _shape(
        "async-map", "async for over map", ASYNC_MAPS, async_for, 500_000, peer_share=0.02, loop="asyncio"
    ),
]
