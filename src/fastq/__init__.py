"""A multi-threaded async runtime with priority queues and work stealing."""

from asyncio import CancelledError
from typing import TYPE_CHECKING

from fastq import native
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

if TYPE_CHECKING:
    from fastq._backends.process.died import WorkerDied
else:

    def __getattr__(name: str) -> object:
        if name != "WorkerDied":
            raise AttributeError(f"module 'fastq' has no attribute {name!r}")
        from fastq._backends.process.died import WorkerDied

        return WorkerDied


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
    "ProcessQueue",
    "ProcessStats",
    "Queue",
    "QueueFull",
    "QueueStats",
    "Runnable",
    "Runtime",
    "Semaphore",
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
