"""A multi-threaded async runtime with priority queues and work stealing."""

import typing as _typing
from asyncio import CancelledError
from importlib import import_module as _import_module

from _fastq_worker.shared import Shared, share
from fastq._api.executor import Executor
from fastq._api.iterators import as_completed, interval
from fastq._api.map import map, try_map
from fastq._api.runtime import Runtime
from fastq._api.task_group import TaskGroup
from fastq._core import (
    CancelOnDrop,
    Channel,
    Event,
    Lock,
    Pollable,
    Runnable,
    Semaphore,
    Task,
    Waker,
    block_on,
    check_cancelled,
    current_runtime,
    current_task,
    gather,
    join,
    prepare,
    select,
    shield,
    sleep,
    spawn,
    timeout,
    try_gather,
    try_join,
    yield_now,
)
from fastq._errors import ChannelClosed, ChannelEmpty, ChannelFull, QueueFull, TaskCancelled, TaskTimeout
from fastq._runtime.config import ExecutorQueue, LoopQueue, ProcessQueue, Queue
from fastq._runtime.introspect import ProcessStats, QueueStats
from fastq._runtime.trace import trace
from fastq._values import HIGH, LOW, PENDING, Err, Ok, Pending, Priority

if _typing.TYPE_CHECKING:
    from fastq import native
    from fastq._api.process_executor import ProcessExecutor
    from fastq._backends.process.died import WorkerDied
else:

    def __getattr__(name: str) -> object:
        """These are slow to import, and few programs use them."""
        if name == "native":
            return _import_module("fastq.native")
        if name == "ProcessExecutor":
            return globals().setdefault(name, _import_module("fastq._api.process_executor").ProcessExecutor)
        if name == "WorkerDied":
            return globals().setdefault(name, _import_module("fastq._backends.process.died").WorkerDied)
        raise AttributeError(f"module 'fastq' has no attribute {name!r}")


__all__ = [
    "HIGH",
    "LOW",
    "PENDING",
    "CancelOnDrop",
    "CancelledError",
    "Channel",
    "ChannelClosed",
    "ChannelEmpty",
    "ChannelFull",
    "Err",
    "Event",
    "Executor",
    "ExecutorQueue",
    "Lock",
    "LoopQueue",
    "Ok",
    "Pending",
    "Pollable",
    "Priority",
    "ProcessExecutor",
    "ProcessQueue",
    "ProcessStats",
    "Queue",
    "QueueFull",
    "QueueStats",
    "Runnable",
    "Runtime",
    "Semaphore",
    "Shared",
    "Task",
    "TaskCancelled",
    "TaskGroup",
    "TaskTimeout",
    "Waker",
    "WorkerDied",
    "as_completed",
    "block_on",
    "check_cancelled",
    "current_runtime",
    "current_task",
    "gather",
    "interval",
    "join",
    "map",
    "native",
    "prepare",
    "select",
    "share",
    "shield",
    "sleep",
    "spawn",
    "timeout",
    "trace",
    "try_gather",
    "try_join",
    "try_map",
    "yield_now",
]
