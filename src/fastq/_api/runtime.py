"""Runtime: a set of queues as users configure it; and the default one."""

import threading
from collections.abc import Iterable
from types import TracebackType
from typing import Self

from fastq import _core, _platform
from fastq._api.executor import Executor
from fastq._backends.loop import LoopBackend
from fastq._backends.process import ProcessBackend
from fastq._backends.remote import ExecutorBackend
from fastq._core import Phase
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
from fastq._runtime.life_cycle import BaseRuntime
from fastq._runtime.workers import build
from fastq._values import Priority


class Runtime(BaseRuntime):
    """Queues and their workers. It starts with run(), with `with`, or at its first use."""

    def __init__(
        self,
        high: int | None = None,
        low: int | None = None,
        *,
        stealing: bool = True,
        queues: Iterable[AnyQueue] = (),
    ) -> None:
        super().__init__()
        self._configure(high, low, stealing, list(queues))

    def _configure(self, high: int | None, low: int | None, stealing: bool, queues: list[AnyQueue]) -> Self:
        for what, count in ("high", high), ("low", low):
            if count is not None:
                check_count(f"the number of {what} workers", count, 0)
        with self._lock:
            if self._phase != Phase.NEW:
                raise RuntimeError("a Runtime cannot be changed once it has started")
            self._specs = lay_out(high, low, stealing, queues)
            self._high, self._low, self._stealing, self._given = high, low, stealing, queues
        return self

    def with_high_num(self, workers: int) -> Self:
        """Set the number of workers of the "high" queue."""
        return self._configure(workers, self._low, self._stealing, self._given)

    def with_low_num(self, workers: int) -> Self:
        """Set the number of workers of the "low" queue."""
        return self._configure(self._high, workers, self._stealing, self._given)

    def run(self) -> Self:
        """Start, and become the default runtime. One that this replaces finishes its work and stops."""
        self._start_or_refuse()
        replaced = _default.replace(self)
        if replaced is not None and replaced is not self:
            replaced._retire()
        return self

    def __enter__(self) -> Self:
        self._start_or_refuse()
        self._enter()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.shutdown(cancel=kind is not None and not issubclass(kind, SystemExit))
        finally:
            self._leave()

    def executor(self, priority: Priority | None = None, queue: str | None = None) -> Executor:
        """An Executor over one of this runtime's queues. Shutting it down ends only its own work."""
        return Executor._over(self, priority, queue)

    def stats(self) -> dict[str, introspect.QueueStats]:
        """Counts of workers and tasks, by queue name."""
        self._start()
        return introspect.stats(self)

    def dump(self) -> str:
        """Each unfinished task, with its name, queue, state and the line at which it waits."""
        return introspect.dump(self)

    def _start_or_refuse(self) -> None:
        self._start()
        if self._phase > Phase.DRAINING:
            raise RuntimeError("this Runtime has been shut down")

    def _build(self) -> None:
        threaded = [spec for spec in self._specs if isinstance(spec, Queue)]
        built, self._groups = build(self, threaded, self._generators)
        queues: dict[str, _core.RuntimeQueue] = {
            s.name: built[s.name] if isinstance(s, Queue) else self._backend(s) for s in self._specs
        }
        ordinary = [built[spec.name] for spec in threaded if is_ordinary(spec)]
        self._open(queues, ordinary[0], ordinary[-1])

    def _backend(self, spec: LoopQueue | ProcessQueue | ExecutorQueue) -> _core.Backend:
        if isinstance(spec, LoopQueue):
            return LoopBackend(self, spec.name, spec.workers, spec.loop_factory)
        if isinstance(spec, ProcessQueue):
            return ProcessBackend(self, spec.name, spec.workers)
        return ExecutorBackend(self, spec.name, spec.executor, spec.in_flight)

    def _on_close(self) -> None:
        _default.forget(self)


class _Default:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.runtime: Runtime | None = None

    def get(self) -> Runtime:
        with self.lock:
            if self.runtime is None:
                self.runtime = Runtime()
            return self.runtime

    def replace(self, runtime: Runtime | None) -> Runtime | None:
        with self.lock:
            old, self.runtime = self.runtime, runtime
            _core.set_default_source(self.get)
            return old

    def forget(self, runtime: Runtime) -> None:
        with self.lock:
            if self.runtime is runtime:
                self.replace(None)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        if self.runtime is not None and self.runtime._phase == Phase.STOPPED:
            self.replace(None)


_default = _Default()
_default.replace(None)
_platform.after_fork_in_child(_default.after_fork)
