"""What happens to runtimes when the program ends or forks.

Python ends by calling threading._shutdown, as does a child of multiprocessing. That closes the standard library's
pools, and then joins the threads that are not daemons. fastq wraps it:

1. Before, it waits for the work and refuses nothing, so tasks can do all that the main script could, such as starting a
   pool. If no other thread is left to spawn, it also shuts the runtimes down, while those pools still serve clean-up.
2. After, it shuts down what the other threads have used.
3. An atexit hook shuts down what other hooks have used. From then on, no runtime starts.
"""

import atexit
import contextlib
import logging
import sys
import threading
from typing import Protocol

from fastq import _core, _platform
from fastq._errors import is_second_interrupt, log_error, require_internal
from fastq._runtime.generators import under_block_on


class Stoppable(Protocol):
    """What exit needs of a runtime."""

    _is_private: bool

    def shutdown(self, cancel: bool = False, timeout: float | None = None) -> None: ...
    def _drain(self) -> bool: ...
    def _cancel_all(self, force: bool) -> int: ...
    def _backends(self) -> list[_core.Backend]: ...
    def _after_fork(self) -> None: ...


running: set[Stoppable] = set()
is_over = False
_interrupts = 0  # since exit began


def check_not_over() -> None:
    if is_over:  # nothing would wait for its work
        raise RuntimeError("cannot start a runtime after interpreter shutdown")


def register(runtime: Stoppable) -> None:
    check_not_over()
    running.add(runtime)


def _ended_by() -> BaseException | None:
    """The uncaught exception that is ending the program, if any."""
    error = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1") or error.__traceback__ is None:
        return None
    return error if error.__traceback__.tb_frame.f_back is None else None  # debuggers and pytest set it too


def _count_interrupts() -> int:
    """The first Ctrl-C cancels the work and waits for running calls, and the second abandons those."""
    return _interrupts + isinstance(_ended_by(), KeyboardInterrupt) + is_second_interrupt(_ended_by())


def _cancels(runtime: Stoppable) -> bool:
    return _count_interrupts() > 0 or (_ended_by() is not None and not runtime._is_private)


def _on_interrupt() -> None:
    global _interrupts
    _interrupts += 1
    count = sum(runtime._cancel_all(force=True) for runtime in running.copy())
    if count and _count_interrupts() == 1:
        log_error("KeyboardInterrupt during exit: cancelled %d unfinished tasks", count, level=logging.WARNING)


def _drain() -> None:
    try:
        for runtime in filter(_cancels, running.copy()):
            runtime._cancel_all(force=_count_interrupts() > 0)
        while any(runtime._drain() for runtime in running.copy() if not _cancels(runtime)):
            pass  # the tasks of one may have started another
    except KeyboardInterrupt:
        _on_interrupt()


def stop() -> None:
    while running or under_block_on.live:
        try:
            if not running:
                under_block_on.close_all()
            for runtime in running.copy():
                _stop(runtime)
                running.discard(runtime)
        except KeyboardInterrupt:
            _on_interrupt()


def _stop(runtime: Stoppable) -> None:
    try:
        runtime.shutdown(_cancels(runtime), _core.INTERRUPT_GRACE / 1e9 if _count_interrupts() > 1 else None)
    except (TimeoutError, RuntimeError):
        for backend in runtime._backends():
            with contextlib.suppress(TimeoutError):
                backend.stop(_core.Deadline(0))


def _shutdown() -> None:
    _drain()
    if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
        stop()
    try:
        _join_threads()
    except KeyboardInterrupt:
        _on_interrupt()
        raise
    finally:
        stop()
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        atexit.register(id, _FinishLast())  # a forked child has dropped the hooks that it inherited


def _finish() -> None:
    global is_over
    stop()
    is_over = True


class _FinishLast:
    """atexit frees the arguments of its hooks once all have run."""

    def __del__(self) -> None:
        _finish()


def _after_fork() -> None:
    _core.after_fork()
    inherited = list(running)
    running.clear()
    for runtime in inherited:
        runtime._after_fork()


require_internal(hasattr(threading, "_active_limbo_lock"), "threading's lock")
require_internal(callable(getattr(threading, "_shutdown", None)), "threading's function for exit")
_join_threads, threading._shutdown = threading._shutdown, _shutdown  # type: ignore[attr-defined]
atexit.register(_finish)
_platform.after_fork_in_child(_after_fork)
