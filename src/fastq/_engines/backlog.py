"""What waits for an executor, and how much of it makes a parcel."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from fastq._core import Batch, Engine, Task
from fastq._engines.parcel import Outcome, Run
from fastq._errors import TaskCancelled

PARCEL_SECONDS = 0.03  # of work: long enough to hide a process pool's overhead, short enough for HIGH and Ctrl-C
LONGEST_PARCEL_SECONDS = 0.2  # for executors with more overhead
MOST_CALLS = 4096
MOST_KINDS = 1024


def kind_of(work: Any) -> Hashable:
    """What calls that may take about as long have in common. It keeps none of their data alive."""
    while isinstance(work, partial):
        work = work.func
    code = getattr(work, "__code__", None)
    name = getattr(work, "__qualname__", None)
    # A decorator's wrappers share their code, and lambdas their name. Hashing the code itself would be slow.
    return (id(code), name) if isinstance(name, str) else id(type(work))


class Sizes:
    """How many calls of each kind fill a parcel."""

    def __init__(self) -> None:
        self._sizes: dict[Hashable, int] = {}
        self._overhead = float("inf")  # the least that the executor has added to a parcel's time

    def of(self, kind: Hashable) -> int:
        return self._sizes.get(kind, 1)

    def note_overhead(self, seconds: float) -> None:
        self._overhead = min(self._overhead, seconds)

    def note_calls(self, kind: Hashable, calls: int, seconds: float) -> None:
        """A size falls at once, but grows only by the number of calls that were seen to be short."""
        budget = min(max(PARCEL_SECONDS, 10 * self._overhead), LONGEST_PARCEL_SECONDS)
        fit = int(budget * calls / max(seconds, 1e-9))
        size = max(1, min(fit, self._sizes.pop(kind, 1) + calls))
        if len(self._sizes) == MOST_KINDS:
            del self._sizes[next(iter(self._sizes))]  # the one that was used longest ago
        self._sizes[kind] = size


class Bulk:
    """A batch of a map, sent a slice at a time. It is the work of one task, its carrier, which ends with the last."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.unsent = range(len(batch.items))
        self.slices_out = 0
        self.claimed = False

    def __call__(self) -> None:
        """Never called: a task's work has to be callable."""

    def cancel_rest(self, carrier: Task[Any]) -> None:
        if self.unsent:
            self.batch.fail(self.unsent.start, TaskCancelled("the map was cancelled"))


class Part(NamedTuple):
    """A run in a parcel, and whom its outcome is for: a task for each call, or one carrier for them all."""

    kind: Hashable
    run: Run
    tasks: list[Task[Any]]
    bulk: Bulk | None = None
    start: int = 0


class Backlog:
    """The tasks of one priority that have not been sent. Any thread may add; only the engine's does the rest."""

    def __init__(self, engine: Engine, sizes: Sizes) -> None:
        self._engine = engine
        self._sizes = sizes
        self._entries: deque[tuple[Task[Any], Hashable, Bulk | None]] = deque()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, task: Task[Any], work: Callable[..., Any]) -> None:
        if type(work) is Bulk:
            self._entries.append((task, kind_of(work.batch.fn), work))
        else:
            self._entries.append((task, kind_of(work), None))

    def next_size(self) -> int:
        """How many calls like the next one fill a parcel."""
        return self._sizes.of(self._entries[0][1])

    def calls(self) -> int:
        """About how many calls wait. A map has only a few batches at a time, so looking at the front is enough."""
        count = len(self._entries)
        bulks = [self._entries[index][2] for index in range(min(count, 8))]
        return count + sum(len(bulk.unsent) - 1 for bulk in bulks if bulk is not None)

    def take(self, most: int) -> list[Part]:
        """Claim the contents of one parcel. Empty if the tasks at the front had been cancelled."""
        entries, claim, size_of = self._entries, self._engine.claim, self._sizes.of
        parts: list[Part] = []
        room = 1 + 1e-9  # rounding must not cost a parcel its last call
        most = min(most, MOST_CALLS)
        fn = None  # of the last part, if more tasks can join it
        while most and entries:
            task, kind, bulk = entries[0]
            size = size_of(kind)
            if room * size < 1:
                break
            if bulk is not None:
                if (part := self._take_slice(task, kind, bulk, min(most, int(room * size)))) is None:
                    continue
                parts.append(part)
                fn, calls = None, len(part.run.items)
            else:
                entries.popleft()
                if (claimed := claim(task)) is None:
                    continue
                if claimed[0] is not fn:
                    fn = claimed[0]
                    parts.append(Part(kind, Run(fn, [], star=True), []))
                parts[-1].run.items.append(claimed[1])
                parts[-1].tasks.append(task)
                calls = 1
            room -= calls / size
            most -= calls
        return parts

    def _take_slice(self, carrier: Task[Any], kind: Hashable, bulk: Bulk, most: int) -> Part | None:
        bulk.claimed = bulk.claimed or self._engine.claim(carrier) is not None
        if not bulk.claimed or self._engine.cancel_asked(carrier):
            self._drop_next()
            return None
        start, batch = bulk.unsent.start, bulk.batch
        bulk.unsent = bulk.unsent[most:]
        bulk.slices_out += 1
        if not bulk.unsent:
            self._entries.popleft()
        return Part(kind, Run(batch.fn, batch.items[start : start + most], batch.star), [carrier], bulk, start)

    def _drop_next(self) -> None:
        task, _, bulk = self._entries.popleft()
        if bulk is None or not bulk.claimed:
            task.cancel()
        else:
            bulk.cancel_rest(task)
            bulk.unsent = range(0)
            if not bulk.slices_out:
                self._engine.reject(task, asyncio.CancelledError())

    def cancel_all(self) -> None:
        while self._entries:
            self._drop_next()


def settle(engine: Engine, part: Part, outcome: Outcome) -> None:
    """Pass on the outcome of a run, and empty it: a traceback, or an executor's idle thread, may keep it alive."""
    values, errors = outcome.values, outcome.errors
    if (bulk := part.bulk) is None:
        for index, task in enumerate(part.tasks):
            if index in errors:
                engine.reject(task, errors[index])
            else:
                engine.resolve(task, values[index])
    else:
        good = min(errors, default=len(values))
        bulk.batch.deliver(part.start, values[:good])
        if errors:
            bulk.batch.fail(part.start + good, errors[good])
        bulk.slices_out -= 1
        if not bulk.slices_out and not bulk.unsent:
            engine.resolve(part.tasks[0], None)
    values.clear()
    errors.clear()
