"""Compress and hash a directory on every core, while urgent tasks overtake the backlog.

Usage: python -m fastq.demo [DIR]
"""

import argparse
import hashlib
import math
import os
import sys
import sysconfig
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import fastq
from fastq._platform import usable_cpus

BLOCK = 1 << 20
URGENT_PERIOD = 0.01


class Packed(NamedTuple):
    size: int
    packed_size: int
    digest: bytes


class Run(NamedTuple):
    name: str
    results: list[Packed | None]
    seconds: float
    urgent_waits: list[float]


class Handle(Protocol):
    def result(self) -> float: ...


def find_files(root: Path, skip: Collection[str] = ()) -> list[Path]:
    """The regular files under root. Links are left out, and so are pipes and devices, which may never end."""
    found: list[Path] = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in skip]
        found += (Path(folder, name) for name in names)
    return sorted(path for path in found if os.path.isfile(path) and not os.path.islink(path))


def pack(path: Path) -> Packed | None:
    """Compress a file and hash the outcome, in memory. None if it cannot be read."""
    compressor, digest = zlib.compressobj(), hashlib.sha256()
    size = packed_size = 0
    try:
        with open(path, "rb", buffering=0) as file:
            while block := file.read(BLOCK):
                size += len(block)
                packed_size += len(packed := compressor.compress(block))
                digest.update(packed)
    except OSError:
        return None
    digest.update(packed := compressor.flush())
    return Packed(size, packed_size + len(packed), digest.digest())


@contextmanager
def urgent_traffic(submit: Callable[[Callable[[], float]], Handle]) -> Iterator[list[float]]:
    """Submit urgent tasks at a steady rate. After the block, the list holds how long each waited to start."""
    sent: list[tuple[float, Handle]] = []
    waits: list[float] = []
    stop = threading.Event()

    def send() -> None:
        while not stop.wait(URGENT_PERIOD):
            sent.append((time.perf_counter(), submit(time.perf_counter)))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield waits
    finally:
        stop.set()
        sender.join()
    waits += sorted(handle.result() - at for at, handle in sent)


def timed(job: Callable[[], Iterable[Packed | None]]) -> tuple[list[Packed | None], float]:
    start = time.perf_counter()
    return list(job()), time.perf_counter() - start


def run_serial(files: list[Path]) -> Run:
    return Run("serial loop", *timed(lambda: map(pack, files)), [])


def run_pool(files: list[Path]) -> Run:
    pool = ThreadPoolExecutor(usable_cpus())
    try:
        with urgent_traffic(pool.submit) as waits:
            results, seconds = timed(lambda: pool.map(pack, files))
    finally:
        pool.shutdown(cancel_futures=True)
    return Run("ThreadPoolExecutor", results, seconds, waits)


def run_fastq(files: list[Path]) -> Run:
    with urgent_traffic(lambda call: fastq.spawn(call, priority=fastq.HIGH)) as waits:
        results, seconds = timed(lambda: fastq.map(pack, files))
    return Run("fastq", results, seconds, waits)


def percentile(ordered: list[float], share: float) -> str:
    return f"{ordered[math.ceil(share * len(ordered)) - 1] * 1e3:,.2f} ms" if ordered else "-"


def print_row(name: str, *cells: str) -> None:
    print(f"{name:<18}", *(f"{cell:>11}" for cell in cells), flush=True)


def compare(files: list[Path]) -> int:
    """Print one row for each way to do the job. Returns the exit status."""
    # An untimed pass, so that the first contender does not pay for filling the OS's cache.
    readable = [result for result in fastq.map(pack, files, ordered=False) if result is not None]
    size = sum(result.size for result in readable) / 1e6
    print(f"{size:,.1f} MB become {sum(result.packed_size for result in readable) / 1e6:,.1f} MB.")
    if len(readable) < len(files):
        print(f"Unreadable files, left out: {len(files) - len(readable):,}.")
    print(f"\n{'wait of an urgent task':>78}")
    print_row("", "time", "throughput", "speed-up", "median", "p95")
    runs: list[Run] = []
    for contender in run_serial, run_pool, run_fastq:
        runs.append(run := contender(files))
        speed = f"{run.seconds:.2f} s", f"{size / run.seconds:,.1f} MB/s", f"{runs[0].seconds / run.seconds:.2f}x"
        print_row(run.name, *speed, percentile(run.urgent_waits, 0.5), percentile(run.urgent_waits, 0.95))
    for run in runs[1:]:
        for path, result, expected in zip(files, run.results, runs[0].results, strict=True):
            if result != expected:
                print(f"{run.name} and the serial loop disagree on {path}. Did the file change?", file=sys.stderr)
                return 1
    print("\nEvery result matches the serial loop's.")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m fastq.demo", description="Compress and hash files. Writes nothing.")
    parser.add_argument("directory", nargs="?", type=Path, help="default: Python's standard library")
    given = parser.parse_args(argv).directory
    root = given or Path(sysconfig.get_path("stdlib"))
    if not root.is_dir():
        parser.error(f"{root} is not a directory")
    files = find_files(root, () if given else ("site-packages", "dist-packages", "__pycache__"))
    if not files:
        parser.error(f"{root} holds no files")
    print(f"Compressing and hashing {len(files):,} files in {root} on {usable_cpus()} CPUs.", flush=True)
    return compare(files)


if __name__ == "__main__":
    sys.exit(main())
