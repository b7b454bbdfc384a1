"""The instruments that a workload's body uses: clocks, memory and the check of its results."""

import math
import os
import reprlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.model import Figures


@contextmanager
def timed(operations: int) -> Iterator[Figures]:
    """Yield figures that hold, after the block, its wall and CPU time for each operation."""
    figures: Figures = {}
    children, cpu, wall = _children_cpu(), time.process_time(), time.perf_counter()
    yield figures
    figures["time"] = (time.perf_counter() - wall) / operations
    figures["cpu"] = (time.process_time() - cpu + (_children_cpu() - children)) / operations


def _children_cpu() -> float:
    """CPU seconds of the rest of this process group: `os.times` misses children that still live."""
    me, ticks = os.getpid(), 0
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):  # it may end while we look
            if pid != me and os.getpgid(pid) == me:
                user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
                ticks += int(user) + int(system)
    return ticks / os.sysconf("SC_CLK_TCK")


def resident(*, peak: bool = False) -> int:
    """This process's resident memory, in bytes."""
    field = "VmHWM:" if peak else "VmRSS:"
    return 1024 * int(Path("/proc/self/status").read_text().partition(field)[2].split()[0])


def machine_memory() -> int:
    """The private and shared memory of all processes, in bytes, which counts a shared page once."""
    text = Path("/proc/meminfo").read_text()
    return 1024 * sum(int(text.partition(field)[2].split()[0]) for field in ("AnonPages:", "Shmem:"))


def peak_machine_memory(run: Callable[[], object]) -> int:
    with ThreadPoolExecutor(1) as pool:
        running, peak = pool.submit(run), 0
        while not wait([running], 0.001).done:
            peak = max(peak, machine_memory())
    running.result()
    return peak


def p95(samples: list[float]) -> float:
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


def check(got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"wrong result: {reprlib.repr(got)}, expected {reprlib.repr(expected)}")


def check_successors(results: list[int], n: int) -> None:
    """Check the results of any function of `bench.work` over `range(n)`."""
    check(results, list(range(1, n + 1)))
