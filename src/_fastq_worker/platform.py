"""Everything in a worker's Python code that depends on the operating system."""

import _signal  # type: ignore[import-not-found]  # signal imports enum, which takes a tenth of a worker's start
import os
from _collections_abc import Callable
from types import FrameType

INTERRUPT: int = _signal.SIGURG  # for a forced cancellation; it does nothing to a process that has no handler yet
GROUP_SIGNALS: tuple[int, ...] = _signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP


def take_signals(on_interrupt: Callable[[int, FrameType | None], None], on_fork: Callable[[], None]) -> None:
    """The parent started this process with the group's signals blocked. What they mean is for the parent to decide."""
    # Unlike SIG_IGN, a handler is not passed on to the commands that a call runs.
    before = {number: _signal.signal(number, lambda number, frame: None) for number in GROUP_SIGNALS}
    _signal.signal(INTERRUPT, on_interrupt)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {*GROUP_SIGNALS, INTERRUPT})

    def in_child() -> None:
        on_fork()
        for number, handler in before.items():
            _signal.signal(number, handler)

    os.register_at_fork(after_in_child=in_child)


def die_after(seconds: float) -> None:
    _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
    _signal.setitimer(_signal.ITIMER_REAL, seconds)


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
