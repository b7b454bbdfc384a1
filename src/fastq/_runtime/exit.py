"""What happens to runtimes when the program ends or forks.

Exit has two stages. The first runs before the hooks of concurrent.futures and loky, whose pools our tasks may need,
and before non-daemon threads are joined: it waits for the work, and refuses nothing. The second shuts down:
straight after, if there is no such thread, and else once they have ended.
"""

import atexit
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Protocol

from fastq import _core, _platform
from fastq._errors import require_internal

require_internal(
    isinstance(getattr(threading, "_threading_atexits", None), list) and hasattr(threading, "_SHUTTING_DOWN"),
    "threading's exit hooks",
)


class Stoppable(Protocol):
    """What exit needs of a runtime."""

    _is_private: bool

    def shutdown(self, cancel: bool = False, timeout: float | None = None) -> None: ...
    def _drain(self) -> bool: ...
    def _cancel_all(self) -> None: ...
    def _backends(self) -> list[_core.Backend]: ...
    def _after_fork(self) -> None: ...


running: set[Stoppable] = set()
_interrupted = False
_over = False


def check_not_over() -> None:
    if _over:  # nothing would wait for its work
        raise RuntimeError("cannot start a runtime after interpreter shutdown")


def register(runtime: Stoppable) -> None:
    check_not_over()
    running.add(runtime)
    drain_first()


def drain_first() -> None:
    """Make the first stage run ahead of every hook that is registered so far."""
    hooks = threading._threading_atexits  # type: ignore[attr-defined]
    if hooks[-1:] != [_drain]:
        hooks.append(_drain)


def _ended_by() -> BaseException | None:
    """The uncaught exception that is ending the program, if any."""
    error = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1") or error.__traceback__ is None:
        return None
    return error if error.__traceback__.tb_frame.f_back is None else None  # debuggers and pytest set it too


def _cancels(runtime: Stoppable) -> bool:
    error = _ended_by()
    return _interrupted or isinstance(error, KeyboardInterrupt) or (error is not None and not runtime._is_private)


@contextlib.contextmanager
def _threads_allowed() -> Iterator[None]:
    """Our tasks may import modules that register exit hooks, which threading refuses once it is shutting down."""
    was, threading._SHUTTING_DOWN = threading._SHUTTING_DOWN, False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        threading._SHUTTING_DOWN = was  # type: ignore[attr-defined]


def _drain() -> None:
    global _interrupted
    try:
        with _threads_allowed():
            for runtime in filter(_cancels, running.copy()):
                runtime._cancel_all()
            while any(runtime._drain() for runtime in running.copy() if not _cancels(runtime)):
                pass  # the tasks of one may have started another
    except KeyboardInterrupt:
        _interrupted = True
        for runtime in running.copy():
            runtime._cancel_all()
    multiprocessing = sys.modules.get("multiprocessing")
    alone = all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate())
    if alone or (multiprocessing and multiprocessing.parent_process()):  # whose children may skip atexit
        with _threads_allowed():
            stop()


def stop() -> None:
    global _interrupted
    while running:
        runtime = running.pop()
        try:
            runtime.shutdown(cancel=_cancels(runtime), timeout=_core.INTERRUPT_GRACE / 1e9 if _interrupted else None)
        except KeyboardInterrupt:
            _interrupted = True
            running.add(runtime)
        except (TimeoutError, RuntimeError):
            for backend in runtime._backends():
                with contextlib.suppress(TimeoutError):
                    backend.stop(_core.Deadline(0))


def _finish() -> None:
    global _over
    stop()
    _over = True


def _after_fork() -> None:
    _core.after_fork()
    inherited = list(running)
    running.clear()
    for runtime in inherited:
        runtime._after_fork()


atexit.register(_finish)
_platform.after_fork_in_child(_after_fork)
