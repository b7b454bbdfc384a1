"""Everything in a worker's Python code that depends on the operating system."""

import _signal  # type: ignore[import-not-found]  # signal imports enum, which takes a tenth of a worker's start
import os
from _collections_abc import Callable
from types import FrameType

INTERRUPT: int = _signal.SIGURG  # for a forced cancellation; it does nothing to a process that has no handler yet
GROUP_SIGNALS: tuple[int, ...] = _signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP
MIN_CHECKED_BYTES = 8_000_000  # asking takes as long as copying a tenth of this
CGROUP_FILES = ("", "memory.max", ("anon", "shmem")), ("/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem"))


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


def before_fork(fn: Callable[[], None]) -> None:
    os.register_at_fork(before=fn)


def die_after(seconds: float) -> None:
    _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
    _signal.setitimer(_signal.ITIMER_REAL, seconds)


def private_bytes() -> int:
    """Resident, and not shared with the parent or a file."""
    with open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, shared, *_ = map(int, file.read().split())
    return (resident - shared) * os.sysconf("SC_PAGESIZE")


def require_memory(size: int, root: str = "") -> None:
    """Linux grants what it does not have, and then kills some process. So a large copy asks first."""
    if size >= MIN_CHECKED_BYTES and size > (available := _available_bytes(root)):
        wanted = f"{size / 1e6:,.0f} MB for a task that runs in another process"
        raise MemoryError(f"fastq needs {wanted}, and only {available / 1e6:,.0f} MB of memory is available")


def _available_bytes(root: str) -> int:
    """To the machine, and to its container, whose cache of files can be taken back."""
    machine = _numbers(f"{root}/proc/meminfo")
    available = [machine["MemAvailable:"] * 1024]
    for folder, limit, used in CGROUP_FILES:
        try:
            with open(f"{root}/sys/fs/cgroup{folder}/{limit}") as file:
                most, stat = int(file.read()), _numbers(f"{root}/sys/fs/cgroup{folder}/memory.stat")
        except OSError, ValueError:  # it has no such limit
            continue
        available.append(most - sum(stat.get(name, 0) for name in used))
    return max(0, min(available)) + machine["SwapFree:"] * 1024


def _numbers(path: str) -> dict[str, int]:
    with open(path) as file:
        return {name: int(number) for name, number, *_ in map(str.split, file)}
