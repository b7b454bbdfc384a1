"""A multi-threaded async runtime with priority queues and work stealing."""

from asyncio import CancelledError

from fastq import native
from fastq._api.executor import Executor
from fastq._api.iterators import as_completed, interval
from fastq._api.map import map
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
from fastq._errors import ChannelClosed, ChannelEmpty, ChannelFull, QueueFull, TaskCancelled
from fastq._runtime.config import ExecutorQueue, LoopQueue, ProcessQueue, Queue
from fastq._runtime.introspect import QueueStats
from fastq._runtime.trace import trace
from fastq._values import HIGH, LOW, PENDING, Err, Ok, Pending, Priority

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
    "Queue",
    "QueueFull",
    "QueueStats",
    "Runnable",
    "Runtime",
    "Semaphore",
    "Task",
    "TaskCancelled",
    "TaskGroup",
    "Waker",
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
    "yield_now",
]
