"""Everything in the Python layer that depends on the operating system."""

import contextlib
import math
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator

FREE_THREADED = "t" in sys.abiflags  # the build, in which the GIL may still be turned on
INT64_C_TYPES = frozenset({"long", "long long", "PY_LONG_LONG", "Py_ssize_t", "ssize_t"})


def after_fork_in_child(callback: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=callback)


def block_signals(numbers: Iterable[int]) -> None:
    """Hold them back from this thread, and from what it starts."""
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def usable_cpus(root: str | os.PathLike[str] = "/") -> int:
    """How many workers to start: the count that the user has set, else real_cpus."""
    is_set = "cpu_count" in sys._xoptions or os.environ.get("PYTHON_CPU_COUNT", "").isdecimal()
    return (is_set and os.process_cpu_count()) or real_cpus(root)


def real_cpus(root: str | os.PathLike[str] = "/") -> int:
    """The affinity count, or the tightest cgroup quota if that is less."""
    return min([len(os.sched_getaffinity(0)), *_quotas(root)])


def _quotas(root: str | os.PathLike[str]) -> Iterator[int]:
    groups = {"/"}
    with contextlib.suppress(OSError):
        for line in _read(f"{root}/proc/self/cgroup").splitlines():
            _, controllers, group = line.split(":", 2)
            while group not in groups and (not controllers or "cpu" in controllers.split(",")):
                groups.add(group)
                group = os.path.dirname(group)
    for group in groups:
        v2, v1 = f"{root}/sys/fs/cgroup{group}", f"{root}/sys/fs/cgroup/cpu{group}"
        for paths in [f"{v2}/cpu.max"], [f"{v1}/cpu.cfs_quota_us", f"{v1}/cpu.cfs_period_us"]:
            with contextlib.suppress(OSError, ValueError):  # absent, empty or "max"
                quota, period = (int(field) for path in paths for field in _read(path).split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)


def _read(path: str) -> str:
    with open(path, errors="surrogateescape") as file:  # pathlib is slow to import
        return file.read()
