"""Builds a runtime's thread queues and worker groups, and joins their threads."""

import sys
import threading
import time
from collections.abc import Iterator
from itertools import count

from fastq import _core
from fastq._runtime.config import Queue, is_ordinary
from fastq._runtime.generators import Generators


class WorkerGroup(_core.WorkerGroupCore):
    """The threads of one queue that serve the same queues."""

    def __init__(
        self,
        queues: list[_core.ThreadQueue],
        spec: Queue,
        prefix: str,
        numbers: Iterator[int],
        generators: Generators,
        *,
        size: int,
        min_threads: int,
        spares: int,
        eager: int,
    ) -> None:
        """`eager` of the threads start with the runtime, and the rest when there is work for them."""
        super().__init__(queues, prefix, numbers, size=size, min_threads=min_threads, max_threads=size + spares)
        self.spec, self.generators, self.eager = spec, generators, eager
        self.started: set[threading.Thread] = set()
        self.initialized = threading.Semaphore(0)
        self.unregistered = False
        self.errors: list[BaseException] = []

    def await_initializers(self, threads: int) -> None:
        for _ in range(threads if self.spec.initializer else 0):
            self.initialized.acquire()
        if self.errors:
            raise self.errors[0]

    def on_thread_start(self) -> None:
        self.started.difference_update([old for old in self.started.copy() if not old.is_alive()])
        self.started.add(threading.current_thread())
        sys.set_asyncgen_hooks(self.generators.remember, self.generators.close)

    def initialize(self) -> bool:
        try:
            if self.spec.nice:
                self.lower_priority(self.spec.nice)
            if self.spec.initializer:
                self.spec.initializer()
        except BaseException as error:
            self.errors.append(error)
            return False
        finally:
            self.initialized.release()
        return True

    def failure(self) -> BaseException:
        error = RuntimeError(f"the initializer of queue {self.spec.name!r} failed: {self.errors[0]!r}")
        error.__cause__ = self.errors[0]
        return error

    def is_serving(self) -> bool:
        # The stale entry of a spawn that lost its race with shutdown can still ask for a thread, in vain.
        return self.threads > 0 and not self.unregistered

    def unregister(self) -> None:
        self.unregistered = True
        _core.unregister_group(self)

    def join(self, deadline: _core.Deadline) -> bool:
        """Stop the threads, and wait for them. False if the deadline came first."""
        while (alive := [thread for thread in self.started.copy() if thread.is_alive()]) or self.is_serving():
            if deadline.remaining() == 0:
                return False
            self.stop()  # again, since a worker that was busy before may be idle now
            if alive:
                alive[0].join(until_recheck(deadline))
            else:
                time.sleep(0)  # one is about to start
        return True


def until_recheck(deadline: _core.Deadline, tasks: int = 0) -> float:
    """For how many seconds shutdown waits before it looks again at what there is to wait for."""
    seconds, remaining = (_core.SHUTDOWN_RECHECK + tasks * _core.SNAPSHOT_COST) / 1e9, deadline.remaining()
    return seconds if remaining is None else min(seconds, remaining)


def build(
    runtime: _core.RuntimeCore, specs: list[Queue], generators: Generators
) -> tuple[dict[str, _core.ThreadQueue], list[WorkerGroup]]:
    high = next(spec for spec in specs if is_ordinary(spec))
    queues = {
        spec.name: _core.ThreadQueue(
            runtime,
            spec.name,
            spec.workers,
            capacity=spec.capacity,
            block=spec.block,
            is_high=spec is high and sum(map(is_ordinary, specs)) > 1,
            is_inherited=is_ordinary(spec),
            is_lazy=not is_ordinary(spec) and spec.workers > 0,
        )
        for spec in specs
    }
    groups: list[tuple[list[str], WorkerGroup]] = []
    for spec in specs:
        prefix, numbers = f"fastq-{spec.name}-", count()
        reserve = spec.reserve if spec.steals_from else spec.workers
        for size, served in (reserve, [spec.name]), (spec.workers - reserve, [spec.name, *spec.steals_from]):
            if size:
                lasting = size if is_ordinary(spec) else 0
                group = WorkerGroup(
                    [queues[name] for name in served], spec, prefix, numbers, generators,
                    size=size, min_threads=lasting, spares=_core.MAX_SPARES, eager=lasting,
                )  # fmt: skip
                groups.append((served, group))
    for name, queue in queues.items():
        # A push wakes a worker of the first group that has room, so those who prefer this queue come first.
        serving = sorted((pair for pair in groups if name in pair[0]), key=lambda pair: pair[0].index(name))
        queue.serve_with([group for _, group in serving])
    return queues, [group for _, group in groups]
