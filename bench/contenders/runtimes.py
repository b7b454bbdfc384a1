"""Coroutine runtimes behind one set of names, so that each coroutine workload is written once."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

from bench.contenders.pools import THREAD_COUNTS
from bench.model import imported


@dataclass(frozen=True)
class Runtime:
    run: Callable[[Coroutine[Any, Any, Any]], Any]
    spawn: Callable[[Coroutine[Any, Any, Any]], Any]
    gather: Callable[..., Awaitable[list[Any]]]
    yield_now: Callable[[], Awaitable[None]]
    sleep: Callable[[float], Awaitable[None]]
    channel: Callable[[int], tuple[Any, Any]]  # capacity -> send, receive
    api: Any = None  # the module with TaskGroup, timeout, Lock and Semaphore
    group_spawn: str = "spawn"  # the TaskGroup method that starts a task


def run_on_loop(module: str, main: Coroutine[Any, Any, Any], *, eager: bool = False) -> Any:
    with asyncio.Runner(loop_factory=import_module(module).new_event_loop) as runner:
        if eager:
            runner.get_loop().set_task_factory(asyncio.eager_task_factory)
        return runner.run(main)


def _fastq(fastq: Any) -> Runtime:
    return Runtime(
        run=lambda main: fastq.spawn(main).join(),
        spawn=fastq.spawn,
        gather=fastq.gather,
        yield_now=fastq.yield_now,
        sleep=fastq.sleep,
        channel=lambda capacity: attrgetter("send", "recv")(fastq.Channel(capacity)),
        api=fastq,
    )


def _asyncio(loop: Any, *, eager: bool = False) -> Runtime:
    return Runtime(
        run=partial(run_on_loop, loop.__name__, eager=eager),
        spawn=asyncio.create_task,
        gather=asyncio.gather,
        yield_now=partial(asyncio.sleep, 0),
        sleep=asyncio.sleep,
        channel=lambda capacity: attrgetter("put", "get")(asyncio.Queue(capacity)),
        api=asyncio,
        group_spawn="create_task",
    )


def _tonio(threads: int, _: Any) -> Runtime:
    import tonio.colored as tonio
    from tonio.colored.sync import channel

    def ends(capacity: int) -> tuple[Any, Any]:
        sender, receiver = channel.channel(capacity)
        return sender.send, receiver.receive

    return Runtime(
        run=partial(tonio.run, context=True, threads=threads),  # the others all carry contextvars
        spawn=tonio.spawn.without_tracking,
        gather=tonio.spawn,
        yield_now=tonio.yield_now,
        sleep=tonio.sleep,
        channel=ends,
    )


FASTQ = imported("fastq", "fastq", _fastq)
LOOPS = [imported(module, module, _asyncio) for module in ["asyncio", "uvloop", "rloop", "zuvloop"]]
TONIO = [imported(f"tonio/{threads}", "tonio", partial(_tonio, threads)) for threads in THREAD_COUNTS]
RUNTIMES = [FASTQ, *LOOPS, *TONIO]

# An eager task takes its first step inside create_task, which pays where most tasks never wait.
EAGER_LOOPS = [imported("asyncio/eager", "asyncio", partial(_asyncio, eager=True))]
