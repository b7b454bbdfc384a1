"""Executor and its futures: a replacement for ThreadPoolExecutor."""

import concurrent.futures
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING
from concurrent.futures.thread import BrokenThreadPool
from contextvars import Context, copy_context
from functools import partial
from itertools import count, islice
from types import TracebackType
from typing import Any, Self, TypeVar

from fastq import _core, _threads
from fastq._core import Phase
from fastq._errors import log_error
from fastq._queues import Queue, check_count
from fastq._runtime import Runtime
from fastq._values import LOW, Priority

T = TypeVar("T")


class _Monitor:
    """What concurrent.futures.wait and as_completed use of a future. The state changes only under the lock."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.state = PENDING
        self.waiters: list[Any] = []

    def publish(self, future: "Future") -> None:
        with self.lock:
            if self.state == PENDING:
                self.state = CANCELLED_AND_NOTIFIED if future.cancelled() else FINISHED
                for waiter in self.waiters:
                    if future.cancelled():
                        waiter.add_cancelled(future)
                    elif future._failed():
                        waiter.add_exception(future)
                    else:
                        waiter.add_result(future)


class Future(_core.FutureCore, concurrent.futures.Future):  # type: ignore[type-arg]
    """A concurrent.futures.Future that makes its lock and list only if something asks for them."""

    @property
    def _monitor(self) -> _Monitor:
        monitor: _Monitor | None = self.__dict__.get("monitor")
        if monitor is None:
            monitor = self.__dict__.setdefault("monitor", fresh := _Monitor())
            if monitor is fresh:
                _core.when_done(self, fresh.publish)
        return monitor

    @property
    def _condition(self) -> Any:  # type: ignore[override]
        monitor = self._monitor
        if monitor.state == PENDING and self.done():
            monitor.publish(self)  # whoever has seen the result must not then be told that it is pending
        return monitor.lock

    @property
    def _state(self) -> str:  # type: ignore[override]
        return self._monitor.state

    @property
    def _waiters(self) -> list[Any]:  # type: ignore[override]
        return self._monitor.waiters

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        if not self.done() or self.cancelled():
            return self.cancelled(), self.cancelled(), None, None
        error = self.exception()
        return True, False, self.result() if error is None else None, error

    def set_result(self, result: Any) -> None:
        if not self._preempt(result, None):
            raise concurrent.futures.InvalidStateError(repr(self))

    def set_exception(self, exception: BaseException | None) -> None:
        if not self._preempt(None, exception):
            raise concurrent.futures.InvalidStateError(repr(self))

    def set_running_or_notify_cancel(self) -> bool:
        if not self.cancelled():
            raise RuntimeError("only its Executor can start this future")
        return False

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "finished" if self.done() else "pending"
        return f"<Future at {id(self):#x} state={'running' if self.running() else state}>"


class _PoolCrew(_threads.Crew):
    pool: "_Pool"

    @staticmethod
    def bounds(spec: Queue, size: int) -> tuple[int, int]:
        return size, size

    def initialize(self) -> Context | bool | None:
        if super().initialize() is not False:
            return copy_context() if self.spec.initializer else None
        log_error("an Executor's initializer failed", error=self.errors[-1])
        self.pool.broken = True
        self.pool._advance(Phase.CLOSED)
        for future in _core.unfinished(self.pool):
            future._preempt(None, self.failure())  # type: ignore[attr-defined]
        return False

    def failure(self) -> BaseException:
        error = BrokenThreadPool("A thread initializer failed, the thread pool is not usable anymore")
        error.__cause__ = self.errors[0]
        return error


class _Pool(Runtime):
    """The private runtime of one Executor."""

    broken = False

    def __init__(self, spec: Queue, prefix: str) -> None:
        super().__init__()
        self._private, self.spec, self.prefix = True, spec, prefix

    def _configure(self, *_: object) -> Self:
        return self

    def _build(self) -> None:
        spec = self.spec
        queue = _core.ThreadQueue(
            self, spec.name, spec.workers, capacity=spec.capacity, when_full="wait", urgent=False, inherited=False,
            lazy=True,
        )  # fmt: skip
        crew = _PoolCrew([queue], spec, spec.workers, map(self.prefix.__add__, map(str, count())), self._generators)
        crew.pool, crew.eager = self, 0
        queue.serve_with([crew])
        self._crews = [crew]
        self._open({spec.name: queue}, queue, queue)


class Executor(_core.Submitter, concurrent.futures.ThreadPoolExecutor):
    """A ThreadPoolExecutor with much less overhead. With `capacity`, submit waits while that many have not started."""

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        capacity: int | None = None,
    ) -> None:
        if max_workers is None:
            max_workers = min(32, len(os.sched_getaffinity(0)) + 4)
        if max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        check_count("max_workers", max_workers, 1)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        start = partial(initializer, *initargs) if initializer else None
        spec = Queue("executor", max_workers, capacity=capacity, initializer=start)
        self._runtime: Runtime = _Pool(spec, f"{thread_name_prefix}_" if thread_name_prefix else "fastq-executor-")
        self._max_workers, self._thread_name_prefix, self._shutdown = max_workers, thread_name_prefix, False
        self._bind(self._runtime, None, None, Future)
        self._retire = weakref.finalize(self, self._runtime._retire)
        self._retire.atexit = False

    @classmethod
    def _over(cls, runtime: Runtime, priority: Priority | None, queue: str | None) -> Self:
        if priority is None and queue is None:
            priority = LOW
        self = cls.__new__(cls)
        self._max_workers = _core.width(_core.find_queue(runtime, priority, queue))
        self._runtime, self._thread_name_prefix, self._shutdown = runtime, "", False
        self._bind(runtime, priority, queue, Future)
        return self

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """As ThreadPoolExecutor.map, with buffersize on every version of Python. fastq.map is faster."""
        if buffersize is None:
            return super().map(fn, *iterables, timeout=timeout, chunksize=chunksize)
        check_count("buffersize", buffersize, 1)
        rows = zip(*iterables, strict=False)
        deadline = None if timeout is None else time.monotonic() + timeout
        ahead = deque(self.submit(fn, *row) for row in islice(rows, buffersize))
        return _buffered(weakref.ref(self), fn, rows, ahead, deadline)

    def _refuse(self) -> None:
        if isinstance(self._runtime, _Pool) and self._runtime.broken:
            raise self._runtime._crews[0].failure()
        if self._shutdown or not _core.works_for(self._runtime):
            raise RuntimeError("cannot schedule new futures after shutdown")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse further work, and optionally cancel what has not started and wait for the rest."""
        self._shutdown = True
        self._close()
        if cancel_futures:
            self._cancel_backlog()
        if not wait:
            if self._runtime._private:
                self._retire()
            return
        try:
            if self._runtime._private:
                self._runtime.shutdown()
                self._retire.detach()
            else:
                _core.wait_for(self._unfinished(), float("inf"))
        except KeyboardInterrupt:
            self._cancel_backlog()
            raise

    def _cancel_backlog(self) -> None:
        for future in reversed(self._unfinished()):  # from the end that the workers are not taking from
            future.cancel()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))


def _buffered(
    pool: weakref.ref[Executor],
    fn: Callable[..., T],
    rows: Iterator[tuple[Any, ...]],
    ahead: deque[concurrent.futures.Future[T]],
    deadline: float | None,
) -> Iterator[T]:
    try:
        while ahead:
            if (executor := pool()) is not None:
                ahead.extend(executor.submit(fn, *row) for row in islice(rows, 1))
            ahead[0].result(None if deadline is None else deadline - time.monotonic())
            yield ahead.popleft().result()
    finally:
        for future in ahead:
            future.cancel()
