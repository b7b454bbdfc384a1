"""An Executor's future: a task that is also a concurrent.futures.Future."""

import concurrent.futures
import threading
from concurrent.futures import _base
from typing import Any

from fastq import _core
from fastq._errors import require_internal

require_internal(
    {"_condition", "_state", "_waiters"} <= vars(concurrent.futures.Future()).keys()
    and {"PENDING", "FINISHED", "CANCELLED_AND_NOTIFIED"} <= vars(_base).keys(),
    "the private state of a concurrent.futures.Future",
)


class _Monitor:
    """What concurrent.futures.wait and as_completed use of a future. The state changes only under the lock."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.state = _base.PENDING
        self.waiters: list[Any] = []

    def publish(self, future: Future) -> None:
        with self.lock:
            if self.state == _base.PENDING:
                self.state = _base.CANCELLED_AND_NOTIFIED if future.cancelled() else _base.FINISHED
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
        if monitor.state == _base.PENDING and self.done():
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
        if not self._end_unstarted(result, None):
            raise concurrent.futures.InvalidStateError(repr(self))

    def set_exception(self, exception: BaseException | None) -> None:
        if not self._end_unstarted(None, exception):
            raise concurrent.futures.InvalidStateError(repr(self))

    def set_running_or_notify_cancel(self) -> bool:
        if not self.cancelled():
            raise RuntimeError("only its Executor can start this future")
        return False

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "finished" if self.done() else "pending"
        return f"<Future at {id(self):#x} state={'running' if self.running() else state}>"
