"""Runtime: a set of queues as users configure it; and the default one."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Self

from fastq import _core, _platform
from fastq._api.executor import Executor
from fastq._backends.loop import LoopBackend
from fastq._backends.process.backend import ProcessBackend
from fastq._core import Phase
from fastq._errors import is_second_interrupt
from fastq._runtime import introspect
from fastq._runtime.config import (
    AnyQueue,
    ExecutorQueue,
    LoopQueue,
    ProcessQueue,
    Queue,
    check_count,
    is_ordinary,
    lay_out,
)
from fastq._runtime.life_cycle import BaseRuntime, Layout, in_background
from fastq._runtime.workers import build
from fastq._values import Priority


class _Runtime(BaseRuntime):
    """All of a Runtime but its public face. Once that has been dropped and no task is left, it stops."""

    def __init__(self) -> None:
        super().__init__()
        self.specs: list[AnyQueue] = []
        self.options: tuple[int | None, int | None, bool, list[AnyQueue]] = None, None, True, []
        self.handle: Callable[[], Runtime | None] = lambda: None
        self.entered_as: Runtime | None = None

    def _handle(self) -> Runtime:
        if (handle := self.handle()) is None:  # a task of a runtime that was dropped has asked for it
            with self._lock:
                if (handle := self.handle()) is None:
                    self.adopt(handle := Runtime.__new__(Runtime))
        return handle

    def adopt(self, handle: Runtime) -> None:
        handle._attach(self)
        self.handle = weakref.ref(handle)
        weakref.finalize(handle, self._on_drop).atexit = False

    def _on_drop(self) -> None:
        if Phase.NEW < self._phase < Phase.CLOSED:
            in_background(self._stop_when_idle)

    def _stop_when_idle(self) -> None:
        while self.handle() is None and (tasks := _core.unfinished(self)):
            _core.wait_for(tasks, None)
        if self.handle() is None:
            self._reports_failures = False  # whoever holds a task may be just about to join it
            self.shutdown()

    def _build(self) -> Layout:
        threaded = [spec for spec in self.specs if isinstance(spec, Queue)]
        built, groups = build(self, threaded, self._generators)
        queues: dict[str, _core.RuntimeQueue] = {
            spec.name: built[spec.name] if isinstance(spec, Queue) else self._backend(spec) for spec in self.specs
        }
        ordinary = [built[spec.name] for spec in threaded if is_ordinary(spec)]
        return Layout(queues, ordinary[0], ordinary[-1], groups)

    def _backend(self, spec: LoopQueue | ProcessQueue | ExecutorQueue) -> _core.Backend:
        if isinstance(spec, LoopQueue):
            return LoopBackend(self, spec.name, spec.workers, spec.loop_factory)
        if isinstance(spec, ProcessQueue):
            return ProcessBackend(self, spec)
        from fastq._backends.executor.backend import ExecutorBackend  # which imports multiprocessing

        return ExecutorBackend(self, spec.name, spec.executor, spec.in_flight)

    def _on_close(self) -> None:
        _default.forget(self)

    def start_or_refuse(self) -> None:
        self._start()
        if self._phase > Phase.DRAINING:
            raise RuntimeError("this Runtime has been shut down")


class Runtime(_core.RuntimeHandle):
    """Queues and their workers. It starts with run(), with `with`, or at its first use."""

    _inner: _Runtime

    def __init__(
        self,
        high: int | None = None,
        low: int | None = None,
        *,
        stealing: bool = True,
        queues: Iterable[AnyQueue] = (),
    ) -> None:
        _Runtime().adopt(self)
        self._configure(high, low, stealing, list(queues))

    def _configure(self, high: int | None, low: int | None, stealing: bool, queues: list[AnyQueue]) -> Self:
        for what, count in ("high", high), ("low", low):
            if count is not None:
                check_count(f"the number of {what} workers", count, 0)
        with self._inner._lock:
            if self._inner._phase != Phase.NEW:
                raise RuntimeError("a Runtime cannot be changed once it has started")
            self._inner.specs = lay_out(high, low, stealing, queues)
            self._inner.options = high, low, stealing, queues
        return self

    def with_high_num(self, workers: int) -> Self:
        """Set the number of workers of the "high" queue."""
        _, low, stealing, queues = self._inner.options
        return self._configure(workers, low, stealing, queues)

    def with_low_num(self, workers: int) -> Self:
        """Set the number of workers of the "low" queue."""
        high, _, stealing, queues = self._inner.options
        return self._configure(high, workers, stealing, queues)

    def run(self) -> Self:
        """Start, and become the default runtime. One that this replaces finishes its work and stops."""
        self._inner.start_or_refuse()
        replaced = _default.replace(self)
        if replaced is not None and replaced is not self:
            replaced._inner._retire()
        return self

    def __enter__(self) -> Self:
        self._inner.start_or_refuse()
        self._inner._enter()
        self._inner.entered_as = self
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if isinstance(error, KeyboardInterrupt):
                self._inner._cancel_all(force=True)
            if is_second_interrupt(error):
                with contextlib.suppress(TimeoutError):
                    self.shutdown(cancel=True, timeout=_core.INTERRUPT_GRACE / 1e9)
            else:
                self.shutdown(cancel=kind is not None and not issubclass(kind, SystemExit))
        finally:
            self._inner._leave()
            self._inner.entered_as = None

    def shutdown(self, cancel: bool = False, timeout: float | None = None) -> None:
        """Refuse spawns from outside, wait for the work, cancel what is in the background, and join the threads."""
        self._inner.shutdown(cancel, timeout)

    def executor(self, priority: Priority | None = None, queue: str | None = None) -> Executor:
        """An Executor over one of this runtime's queues. Shutting it down ends only its own work."""
        return Executor._over(self._inner, priority, queue)

    def stats(self) -> dict[str, introspect.QueueStats]:
        """Counts of workers and tasks, by queue name."""
        self._inner._start()
        return introspect.stats(self._inner)

    def dump(self) -> str:
        """Each unfinished task's name, queue, state and the line at which it waits, and each worker process."""
        return introspect.dump(self._inner)


class _Default:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.runtime: Runtime | None = None

    def get(self) -> _Runtime:
        with self.lock:
            if self.runtime is None:
                fresh = Runtime()
                self.runtime = self.runtime or fresh  # a signal handler may have made one meanwhile
            return self.runtime._inner

    def replace(self, runtime: Runtime | None) -> Runtime | None:
        with self.lock:
            old, self.runtime = self.runtime, runtime
            _core.set_default_source(self.get)
            return old

    def forget(self, runtime: _Runtime) -> None:
        with self.lock:
            if self.runtime is not None and self.runtime._inner is runtime:
                self.replace(None)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        if self.runtime is not None and self.runtime._inner._phase == Phase.STOPPED:
            self.replace(None)


_default = _Default()
_default.replace(None)
_platform.after_fork_in_child(_default.after_fork)
