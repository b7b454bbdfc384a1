"""Calls that come seldom, where spinning costs more than it gains."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import fmean

from bench import work
from bench.contenders.pools import EXECUTORS, FASTQ, Submit
from bench.measure import check, check_successors, p95, timed
from bench.model import CPUS, FREE_THREADED, Comparison, Figures, Workload


@contextmanager
def busy_machine() -> Iterator[None]:
    """Other programs keep every CPU busy."""
    with ExitStack() as stack:
        for _ in range(CPUS):
            command = [sys.executable, "-uc", "print()\nwhile True: pass"]
            program = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(program.kill)
            program.stdout.readline()
        yield


def busy_round_trip(submit: Submit, n: int) -> Figures:
    waits = []
    with busy_machine():
        cpu = time.process_time()
        for i in range(n):
            time.sleep(0.002)
            start = time.perf_counter()
            result = submit(work.trivial, i).result()
            waits.append(time.perf_counter() - start)
            check(result, i + 1)
        return {"time": fmean(waits), "p95": p95(waits), "cpu": (time.process_time() - cpu) / n}


def trickle(submit: Submit, n: int) -> Figures:
    results = []
    with timed(n) as figures:
        for i in range(n):
            results.append(submit(work.trivial, i).result())
            time.sleep(0.001)
    check_successors(results, n)
    return figures


WORKLOADS = [
    Workload(
        "busy",
        "A round trip every 2 ms while other programs fill every CPU",
        busy_round_trip,
        1500,
        [FASTQ, *EXECUTORS],
        [Comparison(1, 1, note="mean"), Comparison(1, 1, metric="p95", note="p95")],
        peer_share=0.1 if FREE_THREADED else 1,  # there, the standard pool takes tens of milliseconds a call
    ),
    Workload(
        "trickle",
        "One task a millisecond: CPU for each",
        trickle,
        1000,
        [FASTQ, *EXECUTORS],
        [Comparison(1, 1, metric="cpu")],
    ),
]
