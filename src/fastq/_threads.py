"""Builds a runtime's thread queues, and starts and joins their threads."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import Context
from itertools import count

from fastq import _core
from fastq._generators import Generators
from fastq._queues import Queue, is_ordinary

MOST_SPARES = 256


class Crew(_core.Crew):
    """The threads of one queue that serve the same queues."""

    def __init__(
        self, queues: list[_core.ThreadQueue], spec: Queue, size: int, names: Iterator[str], generators: Generators
    ) -> None:
        keep, limit = self.bounds(spec, size)
        super().__init__(queues, size=size, keep=keep, limit=limit)
        self.spec, self.names, self.generators = spec, names, generators
        self.eager = size if is_ordinary(spec) else 0
        self.members: set[threading.Thread] = set()
        self.initialized = threading.Semaphore(0)
        self.discharged = False
        self.errors: list[BaseException] = []

    @staticmethod
    def bounds(spec: Queue, size: int) -> tuple[int, int]:
        """How many threads stay when idle, and how many there may be."""
        return size if is_ordinary(spec) else 0, size + MOST_SPARES

    def start(self) -> None:
        _core.enrol(self)
        self.grow(self.eager, eager=True)

    def await_initializers(self) -> None:
        for _ in range(self.eager if self.spec.initializer else 0):
            self.initialized.acquire()
        if self.errors:
            raise self.errors[0]

    def grow(self, up_to: int, eager: bool = False) -> None:
        while self.reserve(up_to):
            self.start_thread(eager)

    def start_thread(self, eager: bool = False) -> None:
        ticket = threading.Lock()  # start() can raise, on Ctrl-C, though the thread runs: one of the two gives way
        try:
            thread = threading.Thread(target=self._main, args=(ticket, eager), name=next(self.names), daemon=True)
            Context().run(thread.start)
        except BaseException:
            if ticket.acquire(blocking=False):
                self.forget()
            raise

    def _main(self, ticket: threading.Lock, eager: bool) -> None:
        if ticket.acquire(blocking=False):
            self.members.difference_update([old for old in self.members.copy() if not old.is_alive()])
            self.members.add(threading.current_thread())
            sys.set_asyncgen_hooks(self.generators.remember, self.generators.close)
            self.serve(eager)

    def initialize(self) -> Context | bool | None:
        """Called by the core on each thread. False if it failed, or the context that its tasks get."""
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
        return None

    def failure(self) -> BaseException:
        """The error of each task that a thread takes after its initializer failed."""
        error = RuntimeError(f"the initializer of queue {self.spec.name!r} failed: {self.errors[0]!r}")
        error.__cause__ = self.errors[0]
        return error

    def is_serving(self) -> bool:
        # The stale entry of a spawn that lost its race with shutdown can still ask for a thread, in vain.
        return self.threads > 0 and not self.discharged

    def discharge(self) -> None:
        self.discharged = True
        _core.discharge(self)

    def join(self, remaining: Callable[[], float]) -> None:
        while self.is_serving() or any(thread.is_alive() for thread in self.members.copy()):
            self.dismiss()
            seconds = min(remaining(), 0.05)
            for thread in self.members.copy():
                thread.join(seconds)
                seconds = seconds if not thread.is_alive() else 0
            if self.is_serving():
                time.sleep(0)  # one may be about to start


def build(
    scheduler: _core.Scheduler, specs: list[Queue], generators: Generators
) -> tuple[dict[str, _core.ThreadQueue], list[Crew]]:
    high = next(spec for spec in specs if is_ordinary(spec))
    queues = {
        spec.name: _core.ThreadQueue(
            scheduler,
            spec.name,
            spec.workers,
            capacity=spec.capacity,
            when_full="block" if spec.block else "refuse",
            urgent=spec is high and sum(map(is_ordinary, specs)) > 1,
            inherited=is_ordinary(spec),
            lazy=not is_ordinary(spec) and spec.workers > 0,
        )
        for spec in specs
    }
    crews: list[tuple[list[str], Crew]] = []
    for spec in specs:
        names = map(f"fastq-{spec.name}-".__add__, map(str, count()))
        reserve = spec.reserve if spec.steals_from else spec.workers
        for size, served in (reserve, [spec.name]), (spec.workers - reserve, [spec.name, *spec.steals_from]):
            if size:
                crews.append((served, Crew([queues[name] for name in served], spec, size, names, generators)))
    for name, queue in queues.items():
        serving = sorted((pair for pair in crews if name in pair[0]), key=lambda pair: pair[0].index(name))
        queue.serve_with([crew for _, crew in serving])
    return queues, [crew for _, crew in crews]
