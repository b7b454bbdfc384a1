"""What users say about queues, and the checks on it."""

import concurrent.futures
from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field

from fastq._core import MAX_WORKERS
from fastq._platform import usable_cpus

BUILT_IN = ("blocking", "io", "process")


def check_count(what: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{what} must be at least {least}, got {value}")


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a queue's name must be a str, not {type(name).__name__}")
    if not name:
        raise ValueError("a queue's name cannot be empty")


def _check_callable(what: str, value: object) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{what} must be callable, not {type(value).__name__}")


def _check_workers(queue: Queue | ProcessQueue, least: int) -> None:
    _check_name(queue.name)
    check_count("workers", queue.workers, least)
    check_count("reserve", queue.reserve, 0)
    check_count("nice", queue.nice, 0)
    _check_callable("initializer", queue.initializer)
    if queue.capacity is not None:
        check_count("capacity", queue.capacity, 1)
    if queue.reserve > queue.workers:
        raise ValueError(f"queue {queue.name!r} cannot reserve {queue.reserve} of {queue.workers} workers")


@dataclass(frozen=True)
class Queue:
    """A queue with worker threads of its own, which take from `steals_from`, in order, when it is empty."""

    name: str
    workers: int = field(default_factory=usable_cpus)
    steals_from: Sequence[str] = ()
    reserve: int = 0
    capacity: int | None = None
    block: bool = False
    nice: int = 0
    initializer: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        _check_workers(self, 0)
        if isinstance(self.steals_from, str):
            raise TypeError(f"steals_from must be a list of names, such as [{self.steals_from!r}]")
        object.__setattr__(self, "steals_from", tuple(dict.fromkeys(self.steals_from)))


@dataclass(frozen=True)
class LoopQueue:
    """A queue whose workers are asyncio event loops."""

    name: str
    workers: int = 1
    loop_factory: Callable[[], AbstractEventLoop] | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        check_count("workers", self.workers, 1)
        _check_callable("loop_factory", self.loop_factory)


@dataclass(frozen=True)
class ProcessQueue:
    """A queue whose workers are processes, of which `reserve` serve only HIGH.

    A worker is replaced after `max_tasks` calls, or once it holds over `max_memory` bytes.
    """

    name: str
    workers: int = field(default_factory=usable_cpus)
    _: KW_ONLY
    reserve: int = 0
    capacity: int | None = None
    block: bool = False
    nice: int = 0
    initializer: Callable[[], object] | None = None
    max_tasks: int | None = None
    max_memory: int | None = None

    def __post_init__(self) -> None:
        _check_workers(self, 1)
        for limit in "max_tasks", "max_memory":
            if getattr(self, limit) is not None:
                check_count(limit, getattr(self, limit), 1)
        if self.workers > MAX_WORKERS:
            raise ValueError(f"workers must be at most {MAX_WORKERS}, got {self.workers}")
        if self.reserve == self.workers:
            raise ValueError(f"queue {self.name!r} would have no worker for LOW, since all are reserved")


@dataclass(frozen=True)
class ExecutorQueue:
    """A queue in front of any executor, with at most `in_flight` submissions there at once."""

    name: str
    executor: concurrent.futures.Executor
    in_flight: int | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        if not isinstance(self.executor, concurrent.futures.Executor):
            raise TypeError(f"executor must be a concurrent.futures.Executor, not {type(self.executor).__name__}")
        if self.in_flight is not None:
            check_count("in_flight", self.in_flight, 1)


AnyQueue = Queue | LoopQueue | ProcessQueue | ExecutorQueue


def is_ordinary(queue: AnyQueue) -> bool:
    """Whether it can be HIGH or LOW."""
    return isinstance(queue, Queue) and queue.name not in BUILT_IN


def lay_out(high: int | None, low: int | None, stealing: bool, queues: Iterable[AnyQueue]) -> list[AnyQueue]:
    """Every queue of a runtime, checked."""
    queues, cpus = list(queues), usable_cpus()
    for queue in queues:
        if not isinstance(queue, AnyQueue):
            raise TypeError(f"queues must be Queue, LoopQueue, ProcessQueue or ExecutorQueue, not {queue!r}")
    if not any(map(is_ordinary, queues)):
        queues[:0] = (
            Queue("high", cpus if high is None else high, ["low"] * stealing, reserve=int(high is None)),
            Queue("low", 1 if low is None else low, ["high"] * stealing),
        )
    elif high is not None or low is not None or not stealing:
        raise ValueError("high, low and stealing describe the standard queues, which the Queues in queues replace")
    names = [queue.name for queue in queues]
    built_in: list[AnyQueue] = [Queue("blocking", 64), LoopQueue("io"), ProcessQueue("process", cpus + 1, reserve=1)]
    queues += [queue for queue in built_in if queue.name not in names]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two queues are named {name!r}")
    _check_stealing([queue for queue in queues if isinstance(queue, Queue)])
    return queues


def _check_stealing(queues: list[Queue]) -> None:
    for queue in queues:
        for victim in queue.steals_from:
            if victim == queue.name or victim not in [other.name for other in queues]:
                raise ValueError(f"queue {queue.name!r} cannot steal from {victim!r}, which is not another Queue")
        thieves = [other for other in queues if queue.name in other.steals_from and other.workers > other.reserve]
        if not queue.workers and not thieves:
            raise ValueError(f"queue {queue.name!r} has no workers, and no worker steals from it")
