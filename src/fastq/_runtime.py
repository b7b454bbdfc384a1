"""Runtime: a set of queues, from start to stop; and the default one."""

import contextlib
import os
import threading
from collections.abc import Iterable
from contextvars import Context
from types import TracebackType
from typing import TYPE_CHECKING, Self

from fastq import _core, _exit, _inspect, _shutdown, _threads
from fastq._core import Phase
from fastq._engines.executor import ExecutorEngine
from fastq._engines.loop import LoopEngine
from fastq._engines.process import ProcessEngine
from fastq._generators import Generators
from fastq._queues import AnyQueue, ExecutorQueue, LoopQueue, ProcessQueue, Queue, check_count, is_ordinary, lay_out
from fastq._values import Priority

if TYPE_CHECKING:
    from fastq._executor import Executor


class Runtime(_core.Scheduler):
    """Queues and their workers. It starts with run(), with `with`, or at its first use."""

    def __init__(
        self,
        high: int | None = None,
        low: int | None = None,
        *,
        stealing: bool = True,
        queues: Iterable[AnyQueue] = (),
    ) -> None:
        _exit.check_not_over()
        self._lock = threading.RLock()
        self._crews: list[_threads.Crew] = []
        self._generators = Generators(self)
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
        self._enter_scope()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.shutdown(cancel=kind is not None and not issubclass(kind, SystemExit))
        finally:
            self._leave_scope()

    def shutdown(self, cancel: bool = False, timeout: float | None = None) -> None:
        """Refuse spawns from outside, wait for the work, cancel what is in the background, and join the threads."""
        if _core.works_for(self):
            raise RuntimeError("a Runtime cannot be shut down by one of its own tasks, for which it would wait")
        deadline = _shutdown.Deadline(timeout)
        try:
            _shutdown.shut_down(self, cancel, deadline)
        finally:
            if self._phase >= Phase.CLOSED:
                _default.forget(self)
        _exit.running.discard(self)

    def executor(self, priority: Priority | None = None, queue: str | None = None) -> "Executor":
        """An Executor over one of this runtime's queues. Shutting it down ends only its own work."""
        from fastq._executor import Executor

        return Executor._over(self, priority, queue)

    def stats(self) -> dict[str, _inspect.QueueStats]:
        """Counts of workers and tasks, by queue name."""
        self._start()
        return _inspect.stats(self)

    def dump(self) -> str:
        """Each unfinished task, with its name, queue, state and the line at which it waits."""
        return _inspect.dump(self)

    def _start_or_refuse(self) -> None:
        self._start()
        if self._phase > Phase.DRAINING:
            raise RuntimeError("this Runtime has been shut down")

    def _start(self) -> None:
        if self._phase != Phase.NEW:
            return
        try:
            with self._lock:
                if self._phase != Phase.NEW:
                    return
                _exit.enrol(self)
                self._build()
                for crew in self._crews:
                    crew.start()
            for crew in self._crews:
                crew.await_initializers()
        except BaseException:
            self.shutdown()
            raise

    def _build(self) -> None:
        threaded = [spec for spec in self._specs if isinstance(spec, Queue)]
        built, self._crews = _threads.build(self, threaded, self._generators)
        queues = {s.name: built[s.name] if isinstance(s, Queue) else self._engine(s) for s in self._specs}
        ordinary = [built[spec.name] for spec in threaded if is_ordinary(spec)]
        self._open(queues, ordinary[0], ordinary[-1])

    def _engine(self, spec: LoopQueue | ProcessQueue | ExecutorQueue) -> _core.BaseQueue:
        if isinstance(spec, LoopQueue):
            return LoopEngine(self, spec.name, spec.workers, spec.loop_factory)
        if isinstance(spec, ProcessQueue):
            return ProcessEngine(self, spec.name, spec.workers)
        return ExecutorEngine(self, spec.name, spec.executor, spec.in_flight)

    def _advance(self, phase: int) -> None:
        with self._lock:
            self._phase = max(self._phase, phase)

    def _retire(self) -> None:
        """Finish the work and stop, without keeping the caller."""

        def finish() -> None:
            _shutdown.drain(self)
            self.shutdown()

        thread = threading.Thread(target=finish, name="fastq-retiring", daemon=True)
        with contextlib.suppress(RuntimeError):  # no thread can start, so it stops at exit
            Context().run(thread.start)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._crews, self._generators = [], Generators(self)
        closed = self._phase > Phase.DRAINING
        self._open(None, None, None)
        self._phase = Phase.STOPPED if closed else Phase.NEW
        if closed:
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


def _after_fork() -> None:
    _core.after_fork()
    _default.lock = threading.RLock()
    for runtime in _exit.forget_all():
        runtime._after_fork()


_default = _Default()
_default.replace(None)
os.register_at_fork(after_in_child=_after_fork)
