"""What happens to runtimes when the program ends.

The first stage runs before the hooks of concurrent.futures and loky, whose pools our tasks may need, and before
non-daemon threads are joined: it waits for the work, and refuses nothing. The second shuts down: straight after, if
there is no such thread, and else once they have ended.
"""

import atexit
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastq import _core, _shutdown

if TYPE_CHECKING:
    from fastq._runtime import Runtime

running: "set[Runtime]" = set()
_interrupted = False
_over = False


def check_not_over() -> None:
    if _over:  # nothing would wait for its work
        raise RuntimeError("cannot start a runtime after interpreter shutdown")


def enrol(runtime: "Runtime") -> None:
    check_not_over()
    running.add(runtime)
    drain_first()


def forget_all() -> "list[Runtime]":
    forgotten = list(running)
    running.clear()
    return forgotten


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


def _cancels(runtime: "Runtime") -> bool:
    error = _ended_by()
    return _interrupted or isinstance(error, KeyboardInterrupt) or (error is not None and not runtime._private)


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
                _shutdown.cancel_all(runtime)
            while any(_shutdown.drain(runtime) for runtime in running.copy() if not _cancels(runtime)):
                pass  # the tasks of one may have started another
    except KeyboardInterrupt:
        _interrupted = True
        for runtime in running.copy():
            _shutdown.cancel_all(runtime)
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
            runtime.shutdown(cancel=_cancels(runtime), timeout=0.05 if _interrupted else None)
        except KeyboardInterrupt:
            _interrupted = True
            running.add(runtime)
        except (TimeoutError, RuntimeError):
            for queue in (runtime._queues or {}).values():
                if isinstance(queue, _core.Engine):
                    with contextlib.suppress(TimeoutError):
                        queue.stop(0)


def _finish() -> None:
    global _over
    stop()
    _over = True


atexit.register(_finish)
