"""Timers, channels, task groups, locks and the I/O queue."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from operator import attrgetter
from typing import Any

from bench import work
from bench.contenders.pools import Submit, fastq_queue, in_turn
from bench.contenders.runtimes import FASTQ, LOOPS, RUNTIMES, Runtime
from bench.measure import check, check_successors, resident, timed
from bench.model import Comparison, Contender, Figures, Workload, imported
from bench.workloads.common import apply, spawning

CAPACITY = 128


async def timers(rt: Runtime, n: int) -> Figures:
    naps = 4

    async def child(i: int) -> int:
        sleep, seconds = rt.sleep, 0.001 + i % 100 * 0.00001
        for _ in range(naps):
            await sleep(seconds)
        return i + 1

    with timed(n * naps) as figures:
        results = await rt.gather(*[child(i) for i in range(n)])
    check_successors(results, n)
    return figures


async def channel(rt: Runtime, n: int) -> Figures:
    pairs, each = 4, n // 4 + 1
    send, receive = rt.channel(CAPACITY)

    async def sender(first: int) -> list[int]:
        for message in range(first, first + each):
            await send(message)
        return []

    async def receiver() -> list[int]:
        return [await receive() for _ in range(each)]

    with timed(pairs * each) as figures:
        got = await rt.gather(
            *[sender(1 + i * each) for i in range(pairs)], *[receiver() for _ in range(pairs)]
        )
    check_successors(sorted(chain.from_iterable(got)), pairs * each)
    return figures


async def _sleeper(rt: Runtime, started: list[None]) -> None:
    started.append(None)
    await rt.sleep(3600)


async def sleeping_memory(rt: Runtime, n: int) -> Figures:
    started: list[None] = []
    before = resident()
    tasks = [rt.spawn(_sleeper(rt, started)) for _ in range(n)]
    while len(started) < n:
        await rt.sleep(0.01)
    grown = resident() - before
    check(len(started), n)
    for task in tasks:
        if task is not None:  # tonio has no handles; its tasks end with the process
            task.cancel()
    return {"memory": grown / n}


async def task_group(rt: Runtime, n: int) -> Figures:
    size, groups, yield_now = 100, n // 100 + 1, rt.yield_now

    async def child(i: int) -> int:
        await yield_now()
        return i + 1

    with timed(groups * size) as figures:
        for _ in range(groups):
            async with rt.api.TaskGroup() as group:
                spawn = getattr(group, rt.group_spawn)
                tasks = [spawn(child(i)) for i in range(size)]
    check_successors([task.result() for task in tasks], size)
    return figures


async def timeout(rt: Runtime, n: int) -> Figures:
    limit, yield_now, passed = rt.api.timeout, rt.yield_now, 0
    with timed(n) as figures:
        for _ in range(n):
            async with limit(60):
                await yield_now()
                passed += 1
    check(passed, n)
    return figures


def _guard(rt: Runtime, permits: int) -> Any:
    return rt.api.Lock() if permits == 1 else rt.api.Semaphore(permits)


async def uncontended(permits: int, rt: Runtime, n: int) -> Figures:
    guard, passed = _guard(rt, permits), 0
    with timed(n) as figures:
        for _ in range(n):
            async with guard:
                passed += 1
    check((passed, guard.locked()), (n, False))
    return figures


async def contended(permits: int, rt: Runtime, n: int) -> Figures:
    tasks, each = 100, n // 100 + 1
    guard, yield_now, free = _guard(rt, permits), rt.yield_now, list(range(permits))

    async def child() -> None:
        for _ in range(each):
            async with guard:
                permit = free.pop()  # raises if too many got in
                await yield_now()
                free.append(permit)

    with timed(tasks * each) as figures:
        await rt.gather(*[child() for _ in range(tasks)])
    check(sorted(free), list(range(permits)))
    return figures


async def bridge(make: Callable[[], tuple[Any, Any]], n: int) -> Figures:
    send, receive = make()

    def produce() -> None:
        for i in range(n):
            send(i + 1)

    producer = threading.Thread(target=produce, daemon=True)
    with timed(n) as figures:
        producer.start()
        results = [await receive() for _ in range(n)]
    producer.join()
    check_successors(results, n)
    return figures


def _bridge(package: str, kind: str, *ends: str) -> Contender:
    return imported(
        package, package, lambda module: lambda: attrgetter(*ends)(getattr(module, kind)(CAPACITY))
    )


@contextmanager
def loop_thread(module: str) -> Iterator[Submit]:
    loop = import_module(module).new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield lambda fn, item: asyncio.run_coroutine_threadsafe(fn(item), loop)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


BRIDGES = [
    _bridge("fastq", "Channel", "send_blocking", "recv"),
    _bridge("janus", "Queue", "sync_q.put", "async_q.get"),
    _bridge("culsans", "Queue", "sync_put", "async_get"),
]
LOOP_THREADS = [
    fastq_queue("io"),
    *(
        Contender(f"run_coroutine_threadsafe/{module}", partial(loop_thread, module), needs=module)
        for module in ("asyncio", "uvloop")
    ),
]
TWICE = [Comparison(2, 2)]


def _against_asyncio(name: str, title: str, body: Callable[[Runtime, int], Any], n: int) -> Workload:
    return Workload(name, title, body, n, [FASTQ, *LOOPS], TWICE, peer_share=0.25)


WORKLOADS = [
    Workload(
        "timers", "20,000 tasks sleeping 1 to 2 ms four times", timers, 20_000, RUNTIMES, [Comparison(4, 3)]
    ),
    Workload(
        "channel",
        "Channel of 128, four senders and four receivers",
        channel,
        800_000,
        RUNTIMES,
        [Comparison(3, 2)],
        peer_share=0.4,
    ),
    Workload(
        "memory",
        "Memory of each of 300,000 sleeping tasks",
        sleeping_memory,
        300_000,
        RUNTIMES,
        [Comparison(2.5, 2.5, metric="memory")],
        max_rounds=1,
    ),
    _against_asyncio("task-group", "TaskGroups of 100 tasks that yield once", task_group, 160_000),
    _against_asyncio("timeout", "timeout around one yield", timeout, 160_000),
    _against_asyncio("lock", "Lock, uncontended", partial(uncontended, 1), 1_200_000),
    _against_asyncio("lock-contended", "Lock among 100 tasks", partial(contended, 1), 120_000),
    _against_asyncio("semaphore", "Semaphore of 10 among 100 tasks", partial(contended, 10), 160_000),
    Workload("bridge", "Channel from a thread to asyncio", bridge, 40_000, BRIDGES, TWICE, loop="asyncio"),
    Workload(
        "io",
        'Spawn 10,000 coroutines on "io", then join them',
        apply,
        10_000,
        spawning(work.async_trivial, *LOOP_THREADS),
        [Comparison(1, 1)],
    ),
    Workload(
        "io-round-trip",
        'Spawn one coroutine on "io" and join it, repeated',
        apply,
        2_000,
        spawning(work.async_trivial, *LOOP_THREADS, how=in_turn),
        [Comparison(1, 1)],
    ),
]
