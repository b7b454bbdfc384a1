"""Which queue suits which work: each kind on the queues that make sense, against a serial loop."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from bench import work
from bench.contenders.pools import FASTQ, FASTQ_PROCESS, SERIAL, fastq_queue, one_by_one
from bench.model import Comparison, Contender, Workload, imported
from bench.workloads.common import apply, mapping, spawning, with_serial
from bench.workloads.parallel import PARALLEL_FOR, native, rows

THREADS = replace(FASTQ, name="fastq/default")
BLOCKING = replace(fastq_queue("blocking"), name="fastq/blocking")
PROCESS = replace(FASTQ_PROCESS, name="fastq/process")
IO = replace(fastq_queue("io"), name="fastq/io")


def _coroutines(fastq: Any) -> Callable[[range], Any]:
    return partial(one_by_one(fastq.spawn), partial(work.async_sleep_2ms, fastq.sleep))


WAITERS = [
    *spawning(work.sleep_2ms, replace(THREADS, share=0.1), BLOCKING),
    *spawning(partial(work.async_sleep_2ms, asyncio.sleep), IO),
    imported("fastq/coroutines", "fastq", _coroutines),
    *mapping(work.sleep_2ms, replace(SERIAL, share=0.05)),
]
NATIVE = [replace(PARALLEL_FOR, name="fastq/parallel_for"), native("serial", lambda kernels: kernels.serial)]


def _kind(name: str, title: str, body: Callable[[Any, int], Any], n: int, ways: list[Contender]) -> Workload:
    speed_ups = [
        Comparison(subject=way.name, against="serial", note=way.name.removeprefix("fastq/"))
        for way in ways
        if way.name != "serial"
    ]
    return Workload(f"queues-{name}", title, body, n, ways, speed_ups)


WORKLOADS = [
    _kind("python", "Pure Python, 100 µs", apply, 2_000, with_serial(work.python_100us, THREADS, PROCESS)),
    _kind(
        "sha256",
        "SHA-256, which releases the GIL, 100 µs",
        apply,
        2_000,
        with_serial(work.sha256_100us, THREADS, BLOCKING, PROCESS),
    ),
    _kind("native", "A Numba kernel", rows, 6_000, NATIVE),
    _kind("io", "Waiting 2 ms", apply, 1_000, WAITERS),
]
