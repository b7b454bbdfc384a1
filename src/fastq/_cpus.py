"""How many CPUs this process can use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The affinity count, or the tightest cgroup quota if that is less."""
    return min([len(os.sched_getaffinity(0)), *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    groups = {Path("/")}
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(path), *Path(path).parents}
    for group in groups:
        v2, v1 = Path(f"{root}/sys/fs/cgroup{group}"), Path(f"{root}/sys/fs/cgroup/cpu{group}")
        for files in [v2 / "cpu.max"], [v1 / "cpu.cfs_quota_us", v1 / "cpu.cfs_period_us"]:
            with contextlib.suppress(OSError, ValueError):  # absent, empty or "max"
                quota, period = (int(field) for file in files for field in file.read_text().split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)
