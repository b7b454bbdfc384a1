"""Large data on the process queue, and programs that switch to it from joblib or ProcessPoolExecutor."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from bench import work
from bench.contenders.pools import (
    FASTQ_PROCESS,
    PROCESS_POOLS,
    SERIAL,
    Map,
    Submit,
    all_started,
    imap,
    one_by_one,
    process_pool,
    submit_of,
)
from bench.measure import check, check_successors, machine_memory, peak_machine_memory, timed
from bench.model import CPUS, Comparison, Contender, Figures, Workload, ready
from bench.workloads.common import apply, mapping, spawning

memory_at_first = cache(machine_memory)  # before the warm-up, whose memory a contender may keep


def tasks() -> Any:
    return import_module("bench.data_work")


@contextmanager
def parallel(backend: str, is_reused: bool = True) -> Iterator[Any]:
    """One that is reused also keeps the batch size that loky's backend has found."""
    joblib = import_module("joblib")
    if backend == "fastq":
        import_module("fastq.joblib")
    make = partial(joblib.Parallel, CPUS, backend=backend)
    with make() as kept:
        kept(joblib.delayed(work.pause)(0.3) for _ in range(2 * CPUS))  # so that its workers have started
        yield lambda fn, rows: (kept if is_reused else make())(joblib.delayed(fn)(*row) for row in rows)


def joblib_submit(run: Any) -> Submit:
    return lambda fn, *args: SimpleNamespace(result=lambda: run(fn, [args])[0])


JOBLIB = Contender("joblib", partial(parallel, "loky"), "joblib")
POOLS = [FASTQ_PROCESS, *PROCESS_POOLS, JOBLIB.adapt(joblib_submit)]


def with_memory(run: Callable[[int], None], n: int) -> Figures:
    """Memory is sampled in further calls, since that would slow the timed ones."""
    before = memory_at_first()
    with timed(n) as figures:
        for i in range(n):
            run(i)
    return figures | {"memory": max(1, peak_machine_memory(lambda: [run(n), run(n + 1)]) - before)}


def argument(size: int, is_same: bool, submit: Submit, n: int) -> Figures:
    array, total = ones(size), tasks().total

    def run(i: int) -> None:
        array[0] = 1 if is_same else i
        # joblib knows an array by its identity, and would miss the change.
        check(submit(total, array if is_same else array.view()).result(), len(array) - 1 + array[0])

    return with_memory(run, n)


@cache
def ones(size: int) -> Any:
    return tasks().filled(size, 1)


def result(size: int, submit: Submit, n: int) -> Figures:
    def run(i: int) -> None:
        array = submit(tasks().filled, size, i).result()
        check((array.nbytes, array[0], array[-1]), (size, i, i))

    return with_memory(run, n)


def large_array() -> Any:
    return tasks().np.arange(1, 12_500_001)


def large_dict() -> Any:
    return {key: key + 1 for key in range(500_000)}


@contextmanager
def fastq_lookups(make: Callable[[], Any], is_shared: bool) -> Iterator[Any]:
    fastq, table = import_module("fastq"), make()
    shared = fastq.share(table)
    look_up = (lambda key: int(shared.value[key])) if is_shared else (lambda key: int(table[key]))
    with FASTQ_PROCESS.start():
        yield partial(fastq.map, look_up, queue="process")


@contextmanager
def mpire_lookups(make: Callable[[], Any], chunk: int | None) -> Iterator[Any]:
    with import_module("mpire").WorkerPool(CPUS, shared_objects=make(), keep_alive=True) as pool:
        yield partial(pool.map, tasks().look_up, chunk_size=chunk)


def in_maps(run: Any, n: int) -> Figures:
    items = range(min(n, 10_000))
    with timed(n) as figures:
        results = [list(run(items)) for _ in range(n // len(items))]
    for each in results:
        check_successors(each, len(items))
    return figures


def lookups(name: str, title: str, make: Callable[[], Any], is_shared: bool, target: float) -> Workload:
    contenders = [Contender("fastq", partial(fastq_lookups, make, is_shared))] + [
        Contender(f"mpire/{chunk or 'default'}", partial(mpire_lookups, make, chunk), "mpire")
        for chunk in (None, 1000, 5000)
    ]
    return Workload(name, title, in_maps, 100_000, contenders, [Comparison(target)])


def in_parallel(run: Any) -> Any:
    return lambda items: run(work.python_50us, zip(items, strict=True))


def pipeline(maps: tuple[Map, Map], n: int) -> Figures:
    near, far = maps
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as target:
        tasks().make_photographs(Path(source), n)
        with timed(n) as figures:
            thumbnails = far(tasks().transform, near(tasks().read, Path(source).iterdir()))
            sizes = list(near(partial(tasks().write, Path(target)), thumbnails))
    check(sizes, sizes[:1] * n)
    return figures


def fastq_maps(_: object) -> tuple[Map, Map]:
    near = partial(import_module("fastq").map, window=8, ordered=False)
    return near, partial(near, queue="process")


def sized(size: int, label: str, n: int) -> list[Workload]:
    is_target = size == 50_000_000

    def rows(target: float) -> list[Comparison]:
        pools = Comparison(target if is_target else 1, 1, without="joblib")
        return [pools, Comparison(metric="memory", note="peak memory")] if size >= 50_000_000 else [pools]

    joblib = [Comparison(2, against="joblib", note="against joblib")] * is_target
    name, options = label.replace(" ", "").lower(), {"peer_share": 0.25, "max_rounds": 1 if n < 10 else None}
    return [
        Workload(f"argument-{name}", f"A {label} array as an argument", partial(argument, size, False), n, POOLS,
                 rows(8) + joblib, **options),
        Workload(f"result-{name}", f"A {label} array as a result", partial(result, size), n, POOLS, rows(4), **options),
    ]  # fmt: skip


EXECUTORS = [
    Contender(name, start).adapt(submit_of).adapt(all_started)
    for name, start in {
        "fastq": lambda: import_module("fastq").ProcessExecutor(CPUS),
        "ProcessPoolExecutor": partial(ProcessPoolExecutor, CPUS),
    }.items()
]

WORKLOADS = [
    *sized(10_000, "10 kB", 1000),
    *sized(1_000_000, "1 MB", 400),
    *sized(50_000_000, "50 MB", 20),
    *sized(500_000_000, "500 MB", 4),
    Workload(
        "argument-same", "The same 50 MB array as an argument, call after call", partial(argument, 50_000_000, True),
        20, [POOLS[0], POOLS[-1]], [Comparison(against="joblib")],
    ),
    lookups("lookup-array", "map of 10,000 lookups in a captured 100 MB array", large_array, False, 2),
    lookups("lookup-dict", "map of 10,000 lookups in a shared dict of 500,000 entries", large_dict, True, 1),
    Workload(
        "joblib", "Parallel over 10,000 items of 50 µs", apply, 10_000,
        [
            *(each.adapt(in_parallel) for each in (
                Contender("fastq", partial(parallel, "fastq", False)),
                Contender("loky/new", partial(parallel, "loky", False), "joblib"),
                Contender("loky/reused", partial(parallel, "loky"), "joblib"),
            )),
            *mapping(work.python_50us, SERIAL),
        ],
        [
            Comparison(1.25, against="loky/new", note="against a new Parallel on loky"),
            Comparison(1.25, against="loky", note="against the best on loky"),
            Comparison(against="serial", note="against a serial loop"),
        ],
    ),
    Workload(
        "process-executor", "ProcessExecutor: submit 6,000 trivial calls, and read their results", apply, 6_000,
        spawning(work.trivial, *EXECUTORS, how=one_by_one), [Comparison()],
    ),
    Workload(
        "images", "The image pipeline, with decoding in processes", pipeline, 80,
        [
            FASTQ_PROCESS.adapt(fastq_maps), ready("serial", (map, map)),
            Contender("Pool.imap", process_pool).adapt(lambda pool: (map, imap(1, pool))),
        ],
        [Comparison(1.7, against="serial", note="against a serial loop"), Comparison(note="against the best pool")],
    ),
]  # fmt: skip
