"""Bodies and pieces that several groups share."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from bench import work
from bench.contenders.pools import SERIAL, Map, Submit, one_by_one
from bench.measure import check_successors, timed
from bench.model import CPUS, Contender, Figures

FAN_OUT = 4  # of the task trees


def apply(run: Callable[[range], Iterable[int]], n: int) -> Figures:
    """The body of every workload that puts `range(n)` through a function of `bench.work`."""
    with timed(n) as figures:
        results = list(run(range(n)))
    check_successors(results, n)
    return figures


def mapping(fn: Callable[[int], Any], *maps: Contender) -> list[Contender]:
    """Contenders for `apply`, from ones whose tool is a `Map`."""
    return [contender.adapt(lambda tool: partial(tool, fn)) for contender in maps]


def spawning(
    fn: Callable[[int], Any], *pools: Contender, how: Callable[[Submit], Map] = one_by_one
) -> list[Contender]:
    """Contenders for `apply`, from ones whose tool is a `Submit`."""
    return mapping(fn, *(pool.adapt(how) for pool in pools))


def with_serial(fn: Callable[[int], Any], *pools: Contender) -> list[Contender]:
    return spawning(fn, *pools) + mapping(fn, SERIAL)


@contextmanager
def held(submit: Submit) -> Iterator[None]:
    """Keep a pool's workers waiting, so that what the block submits stays queued until it ends."""
    gate = threading.Event()
    for _ in range(CPUS):
        submit(gate.wait)
    try:
        yield
    finally:
        gate.set()


@contextmanager
def backlog(submit: Submit, n: int) -> Iterator[Callable[[], bool]]:
    """Queue `n` Python tasks of 100 µs, and yield a function that tells whether they have drained."""
    with held(submit):
        tasks = [submit(work.python_100us, i) for i in range(n)]
    yield tasks[-1].done
    check_successors([task.result() for task in tasks], n)


def tree_shape(n: int) -> tuple[int, int]:
    """The depth and size of the full tree that has about `n` nodes."""
    depth = int(math.log(n, FAN_OUT))
    return depth, sum(FAN_OUT**level for level in range(depth + 1))
