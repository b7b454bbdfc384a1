"""Executor: a replacement for ThreadPoolExecutor."""

import concurrent.futures
import os
import weakref
from collections.abc import Callable
from concurrent.futures.thread import BrokenThreadPool
from functools import partial
from itertools import count
from types import TracebackType
from typing import Any, NoReturn, Self

from fastq import _core
from fastq._api.future import Future
from fastq._core import Phase
from fastq._errors import log_error
from fastq._runtime import exit
from fastq._runtime.config import Queue, check_count
from fastq._runtime.life_cycle import BaseRuntime, Layout
from fastq._runtime.workers import WorkerGroup
from fastq._values import LOW, Priority


class _PoolWorkers(WorkerGroup):
    """A fixed number of threads, which start when there is work. If an initializer fails, the whole pool breaks."""

    def __init__(self, pool: _Pool, queue: _core.ThreadQueue) -> None:
        size = pool.spec.workers
        super().__init__(
            [queue], pool.spec, pool.prefix, count(), pool._generators, size=size, min_threads=size, spares=0, eager=0
        )
        self.pool = pool

    def initialize(self) -> bool:
        if super().initialize():
            _core.keep_initializer_context()
            return True
        log_error("an Executor's initializer failed", error=self.errors[-1])
        self.pool.broken = True
        self.pool._advance(Phase.CLOSED)
        for future in _core.unfinished(self.pool):
            if isinstance(future, Future):
                future._end_unstarted(None, self.failure())
        return False

    def failure(self) -> BaseException:
        error = BrokenThreadPool("A thread initializer failed, the thread pool is not usable anymore")
        error.__cause__ = self.errors[0]
        return error


class PrivateRuntime(BaseRuntime):
    """That of one executor."""

    _reports_failures = False  # an executor's futures are commonly read after its with block

    def __init__(self) -> None:
        super().__init__()
        self._is_private = True

    def _handle(self) -> NoReturn:
        raise AssertionError("a private runtime is never the current one")

    def _start(self) -> None:
        if exit.is_over:
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")
        super()._start()


class _Pool(PrivateRuntime):
    broken = False

    def __init__(self, spec: Queue, prefix: str) -> None:
        super().__init__()
        self.spec, self.prefix = spec, prefix

    def _build(self) -> Layout:
        spec = self.spec
        queue = _core.ThreadQueue(
            self, spec.name, spec.workers, capacity=spec.capacity, block=True, is_high=False, is_inherited=False,
            is_lazy=True,
        )  # fmt: skip
        groups: list[WorkerGroup] = [_PoolWorkers(self, queue)]
        queue.serve_with(groups)
        return Layout({spec.name: queue}, queue, queue, groups)


def check_options(max_workers: int, initializer: object) -> None:
    """With the standard errors."""
    if max_workers <= 0:
        raise ValueError("max_workers must be greater than 0")
    check_count("max_workers", max_workers, 1)
    if initializer is not None and not callable(initializer):
        raise TypeError("initializer must be a callable")


class BaseExecutor(_core.ExecutorCore):
    """What Executor and ProcessExecutor have in common."""

    def _own(self, runtime: PrivateRuntime, has_initializer: bool) -> None:
        self._runtime: BaseRuntime = runtime
        self._shutdown = False
        self._bind(runtime, None, None, Future, has_initializer=has_initializer)
        self._retire = weakref.finalize(self, runtime._retire)
        self._retire.atexit = False

    def _refuse(self) -> None:
        if self._shutdown or not self._runtime._owns_this_thread():
            raise RuntimeError("cannot schedule new futures after shutdown")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse further work, and optionally cancel what has not started and wait for the rest."""
        self._shutdown = True
        self._close()
        if cancel_futures:
            self._cancel_backlog()
        if not wait:
            if self._runtime._is_private:
                self._retire()
            return
        try:
            if self._runtime._is_private:
                self._runtime.shutdown()
                self._retire.detach()
            else:
                _core.wait_for(self._unfinished(), None)
        except KeyboardInterrupt:
            self._cancel_after_interrupt()
            raise

    def _cancel_after_interrupt(self) -> None:
        self._cancel_backlog()

    def _cancel_backlog(self) -> None:
        for future in reversed(self._unfinished()):  # from the end that the workers are not taking from
            future.cancel()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._shutdown = True
            self._close()
            self._cancel_after_interrupt()
        self.shutdown()


class Executor(BaseExecutor, concurrent.futures.ThreadPoolExecutor):
    """A ThreadPoolExecutor with much less overhead. With `capacity`, submit waits while that many have not started."""

    _kept_running: object = None  # the Runtime of a view, which would stop if it were dropped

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
            max_workers = min(32, (os.process_cpu_count() or 1) + 4)
        check_options(max_workers, initializer)
        start = partial(initializer, *initargs) if initializer else None
        spec = Queue("executor", max_workers, capacity=capacity, initializer=start)
        self._max_workers, self._thread_name_prefix = max_workers, thread_name_prefix
        pool = _Pool(spec, f"{thread_name_prefix}_" if thread_name_prefix else "fastq-executor-")
        self._own(pool, has_initializer=start is not None)

    @classmethod
    def _over(cls, runtime: BaseRuntime, priority: Priority | None, queue: str | None) -> Self:
        if priority is None and queue is None:
            priority = LOW
        self = cls.__new__(cls)
        self._max_workers = runtime._find_queue(priority, queue).concurrency
        self._runtime, self._thread_name_prefix, self._shutdown = runtime, "", False
        self._kept_running = runtime._handle()
        self._bind(runtime, priority, queue, Future, has_initializer=False)
        return self

    def _refuse(self) -> None:
        if isinstance(self._runtime, _Pool) and self._runtime.broken:
            raise next(group for group in self._runtime._groups if group.errors).failure()
        super()._refuse()
