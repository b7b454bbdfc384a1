"""How a runtime starts, and the order in which it stops."""

import contextlib
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fastq import _core
from fastq._core import Phase
from fastq._errors import log_error
from fastq._runtime import exit, introspect
from fastq._runtime.generators import Generators
from fastq._runtime.workers import WorkerGroup, until_recheck

WARN_AFTER = 5.0  # seconds after which shutdown logs what it waits for, as the API promises


class Layout(NamedTuple):
    queues: dict[str, _core.RuntimeQueue]
    high: _core.RuntimeQueue
    low: _core.RuntimeQueue
    groups: list[WorkerGroup]


class BaseRuntime(_core.RuntimeCore):
    """The life cycle that Runtime shares with an Executor's private pool."""

    _reports_failures = True  # at shutdown, those that nobody has retrieved

    def __init__(self) -> None:
        exit.check_not_over()
        self._lock = threading.RLock()
        self._groups: list[WorkerGroup] = []
        self._generators = Generators(partial(_core.spawn_inside, self))

    def _build(self) -> Layout:
        raise NotImplementedError

    def _on_close(self) -> None:
        """Called once it refuses spawns from outside, and maybe again later."""

    def shutdown(self, cancel: bool = False, timeout: float | None = None) -> None:
        """Refuse spawns from outside, wait for the work, cancel what is in the background, and join the threads."""
        if self._owns_this_thread():
            raise RuntimeError("a Runtime cannot be shut down by one of its own tasks, for which it would wait")
        shutdown = _Shutdown(self, timeout)
        try:
            shutdown.run(cancel)
        finally:
            if self._phase >= Phase.CLOSED:
                self._on_close()
        exit.running.discard(self)

    def _start(self) -> None:
        if self._phase != Phase.NEW:
            return
        try:
            with self._lock:
                started = self._start_threads() if self._phase == Phase.NEW else {}
            with _core.threading_unlocked():
                for group, count in started.items():
                    group.await_initializers(count)
        except BaseException:
            self.shutdown()
            raise

    def _start_threads(self) -> dict[WorkerGroup, int]:
        """Returns how many each group got. A signal handler that spawns can run all of this in the middle of it."""
        exit.register(self)
        layout = self._build()
        self._groups += layout.groups
        for group in layout.groups:
            _core.register_group(group)
        if not self._open(layout.queues, layout.high, layout.low):
            return {}  # its groups will have no work, and go at shutdown
        return {group: group.grow(group.eager, eager=True) for group in layout.groups}

    def _advance(self, phase: int) -> None:
        with self._lock:
            self._phase = max(self._phase, phase)

    def _backends(self) -> list[_core.Backend]:
        return [queue for queue in (self._queues or {}).values() if isinstance(queue, _core.Backend)]

    def _drain(self) -> bool:
        """Wait for the work that there is now, and still take more. False if there was none."""
        self._advance(Phase.DRAINING)
        return _Shutdown(self, None).finish_foreground()

    def _cancel_all(self, force: bool) -> int:
        """Returns how many tasks there were."""
        _core.cancel_together(tasks := _core.unfinished(self), let_start=False)
        if force:
            _core.force_all(tasks)
        return len(tasks)

    def _retire(self) -> None:
        """Finish the work and stop, without keeping the caller."""

        def finish() -> None:
            self._drain()
            self.shutdown()

        in_background(finish)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._groups, self._generators = [], Generators(partial(_core.spawn_inside, self))
        closed = self._phase > Phase.DRAINING
        self._forget_queues()
        self._phase = Phase.STOPPED if closed else Phase.NEW


def in_background(stop: Callable[[], None]) -> None:
    """For stopping a runtime from a finalizer, which may have interrupted anything, and so must not wait."""

    def start() -> None:
        with contextlib.suppress(RuntimeError):
            _core.start_thread("fastq-retiring", stop)

    with contextlib.suppress(RuntimeError):  # no thread can start, so it stops at exit
        _core.start_thread(None, start)


class _Shutdown:
    """One attempt to stop a runtime. After a TimeoutError, another can go on from where it got to."""

    def __init__(self, runtime: BaseRuntime, timeout: float | None) -> None:
        self.runtime, self.timeout = runtime, timeout
        self.deadline, self.warn_at = _core.Deadline(timeout), _core.Deadline(WARN_AFTER)

    def run(self, cancel: bool) -> None:
        runtime = self.runtime
        with runtime._lock:
            if runtime._phase == Phase.DRAINING:
                runtime._phase = Phase.CLOSED
                _core.clear_late_flags(runtime)
            runtime._advance(Phase.CLOSED)
        try:
            self.finish_tasks(cancel)
        except KeyboardInterrupt:
            runtime._cancel_all(force=True)
            raise
        with _core.threading_unlocked():
            self.stop_threads()
        if runtime._reports_failures:
            _core.report_failures(runtime)

    def finish_foreground(self) -> bool:
        """False if there was no foreground task to wait for."""
        waited = False
        while True:
            spawns = self.runtime._late_spawns
            if tasks := _core.foreground(self.runtime):
                self.wait_a_while(tasks)
                waited = True
            elif self.runtime._late_spawns == spawns:
                return waited

    def finish_tasks(self, cancel: bool) -> None:
        """Cancelled tasks and closed generators may spawn as they clean up, so it goes round until none is left."""
        runtime, rounds = self.runtime, 0
        while True:
            if not cancel:
                self.finish_foreground()
            runtime._advance(Phase.CANCELLING if rounds < _core.MAX_CANCEL_ROUNDS else Phase.ENDING)
            rounds += 1
            spawns = runtime._late_spawns
            if tasks := _core.unfinished(runtime):
                while tasks:
                    _core.cancel_together(tasks, let_start=not cancel)
                    self.wait_a_while(tasks)
            elif runtime._late_spawns != spawns:
                continue
            elif runtime._generators.close_all():
                self.finish_foreground()
            elif runtime._phase == Phase.STOPPED:
                return
            else:
                runtime._advance(Phase.STOPPED)  # and look once more, for a callback that spawned just now

    def wait_a_while(self, tasks: list[_core.JoinHandle]) -> None:
        """Remove tasks from the list as they end. It returns early, since what must be waited for can change."""
        if self.deadline.remaining() == 0:
            raise self.timed_out()
        _core.wait_for(tasks, until_recheck(self.deadline, len(tasks)))
        if tasks and self.warn_at.remaining() == 0:
            self.warn_at = _core.Deadline(None)
            waiting = [task for task in tasks if not task.done()]
            text = introspect.describe(self.runtime, waiting, most=20)
            log_error("shutdown is waiting for:\n%s", text, level=logging.WARNING)

    def stop_threads(self) -> None:
        groups = self.runtime._groups
        for group in groups:
            group.stop()
        for backend in self.runtime._backends():
            backend.stop(self.deadline)
        while True:  # a worker that meets a stale entry can ask for a thread of a group that has been joined
            if not all(group.join(self.deadline) for group in groups):
                raise self.timed_out()
            if not any(group.is_serving() for group in groups):
                break
        for group in groups:
            group.unregister()

    def timed_out(self) -> TimeoutError:
        return TimeoutError(f"the runtime has not stopped after {self.timeout} s")
