"""What waits for an executor, and how much of it makes a batch."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from fastq import _core
from fastq._backends.wire import CallGroup, Outcome
from fastq._core import Backend, Chunk, Task
from fastq._errors import TaskCancelled


def kind_of(work: Any) -> Hashable:
    """What calls that may take about as long have in common. It keeps none of their data alive."""
    while isinstance(work, partial):
        work = work.func
    code = getattr(work, "__code__", None)
    name = getattr(work, "__qualname__", None)
    # A decorator's wrappers share their code, and lambdas their name. Hashing the code itself would be slow.
    return (id(code), name) if isinstance(name, str) else id(type(work))


class BatchSizes:
    """How many calls of each kind fill a batch."""

    def __init__(self) -> None:
        self._sizes: dict[Hashable, int] = {}
        self._overhead = float("inf")  # the least that the executor has added to a batch's time

    def of(self, kind: Hashable) -> int:
        return self._sizes.get(kind, 1)

    def note_overhead(self, seconds: float) -> None:
        self._overhead = min(self._overhead, seconds)

    def note_calls(self, kind: Hashable, calls: int, seconds: float) -> None:
        """A size falls at once, but grows only by the number of calls that were seen to be short."""
        budget = min(max(_core.BATCH_TIME / 1e9, _core.BATCH_OVERHEADS * self._overhead), _core.MAX_BATCH_TIME / 1e9)
        fit = int(budget * calls / max(seconds, 1e-9))
        size = max(1, min(fit, self._sizes.pop(kind, 1) + calls))
        if len(self._sizes) == _core.MAX_CALL_KINDS:
            del self._sizes[next(iter(self._sizes))]  # the one that was used longest ago
        self._sizes[kind] = size


class PendingChunk:
    """A chunk of a map, sent a slice at a time. It is the work of one task, which ends with the last slice."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk
        self.unsent = range(0)  # until its task is claimed, the chunk keeps the items
        self.slices_out = 0
        self.claimed = False

    def __call__(self) -> None:
        """Never called: a task's work has to be callable."""

    def calls(self) -> int:
        return len(self.unsent) if self.claimed else self.chunk.unclaimed

    def cancel_rest(self, task: Task[Any]) -> None:
        if not self.claimed:
            self.chunk.fail_rest(TaskCancelled("the map was cancelled"))
        elif self.unsent:
            self.chunk.fail(self.unsent.start, TaskCancelled("the map was cancelled"))


class Assignment(NamedTuple):
    """A call group in a batch, and whom its outcome is for: a task for each call, or else a slice of a chunk."""

    kind: Hashable
    calls: CallGroup
    tasks: list[Task[Any]]
    pending: PendingChunk | None = None
    start: int = 0


class PendingQueue:
    """The tasks of one priority that have not been sent. Any thread may add; only the backend's does the rest."""

    def __init__(self, backend: Backend, sizes: BatchSizes) -> None:
        self._backend = backend
        self._sizes = sizes
        self._entries: deque[tuple[Task[Any], Hashable, PendingChunk | None]] = deque()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, task: Task[Any], work: Callable[..., Any]) -> None:
        if type(work) is PendingChunk:
            self._entries.append((task, kind_of(work.chunk.job.fn), work))
        else:
            self._entries.append((task, kind_of(work), None))

    def next_size(self) -> int:
        """How many calls like the next one fill a batch."""
        return self._sizes.of(self._entries[0][1])

    def calls(self) -> int:
        """About how many calls wait. A map has only a few chunks at a time, so looking at the front is enough."""
        count = len(self._entries)
        chunks = [self._entries[index][2] for index in range(min(count, 8))]
        return count + sum(max(0, pending.calls() - 1) for pending in chunks if pending is not None)

    def take(self, most: int) -> list[Assignment]:
        """Claim the contents of one batch. Empty if the tasks at the front had been cancelled."""
        entries, claim, size_of = self._entries, self._backend.claim, self._sizes.of
        assignments: list[Assignment] = []
        room = 1 + 1e-9  # the share of the batch that is left; rounding must not cost a batch its last call
        most = min(most, _core.MAX_BATCH_CALLS)
        fn = None  # of the last assignment, if more tasks can join it
        while most and entries:
            task, kind, pending = entries[0]
            size = size_of(kind)
            if room * size < 1:
                break
            if pending is not None:
                assignment = self._take_slice(task, kind, pending, min(most, int(room * size)))
                if assignment is None:
                    continue
                assignments.append(assignment)
                fn, calls = None, len(assignment.calls.items)
            else:
                entries.popleft()
                if (claimed := claim(task)) is None:
                    continue
                if claimed[0] is not fn:
                    fn = claimed[0]
                    assignments.append(Assignment(kind, CallGroup(fn, [], star=True), []))
                assignments[-1].calls.items.append(claimed[1])
                assignments[-1].tasks.append(task)
                calls = 1
            room -= calls / size
            most -= calls
        return assignments

    def _take_slice(self, task: Task[Any], kind: Hashable, pending: PendingChunk, most: int) -> Assignment | None:
        if not pending.claimed and self._backend.claim(task) is not None:
            pending.unsent, pending.claimed = pending.chunk.claim_rest(), True
        if not pending.unsent or self._backend.is_cancel_requested(task):
            self._drop_next()
            return None
        sent, chunk = pending.unsent[:most], pending.chunk
        pending.unsent = pending.unsent[most:]
        pending.slices_out += 1
        if not pending.unsent:
            self._entries.popleft()
        calls = CallGroup(chunk.job.fn, chunk.items[sent.start : sent.stop], chunk.job.star)
        return Assignment(kind, calls, [task], pending, sent.start)

    def _drop_next(self) -> None:
        task, _, pending = self._entries.popleft()
        if pending is None or not pending.claimed:
            task.cancel()
        else:
            pending.cancel_rest(task)
            pending.unsent = range(0)
            if not pending.slices_out:
                self._backend.reject(task, asyncio.CancelledError())

    def cancel_all(self) -> None:
        while self._entries:
            self._drop_next()


def deliver(backend: Backend, assignment: Assignment, outcome: Outcome) -> None:
    """Pass on a call group's outcome, and empty it: a traceback, or an executor's idle thread, may keep it alive."""
    values, errors = outcome.values, outcome.errors
    if (pending := assignment.pending) is None:
        for index, task in enumerate(assignment.tasks):
            if index in errors:
                backend.reject(task, errors[index])
            else:
                backend.resolve(task, values[index])
    else:
        good = min(errors, default=len(values))
        del values[good:]
        pending.chunk.deliver(assignment.start, values)
        if errors:
            pending.chunk.fail(assignment.start + good, errors[good])
        pending.slices_out -= 1
        if not pending.slices_out and not pending.unsent:
            backend.resolve(assignment.tasks[0], None)
    values.clear()
    errors.clear()
