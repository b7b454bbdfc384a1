"""How many CPUs this process can use."""

import contextlib
import math
import os
from collections.abc import Iterator


def usable_cpus(root: str | os.PathLike[str] = "/") -> int:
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
