"""What waits for an executor, and how much of it makes a batch."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from _fastq_worker.batch import Group, Limits
from fastq import _core
from fastq._core import Backend, Chunk, Task

ALONE = object()  # the kind of a call with a time limit, which counts from when it is sent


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
        if kind is ALONE:
            return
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
        self.slices_out = 0
        self.is_claimed = False
        self.is_sending = True

    def __call__(self) -> None:
        """Never called: a task's work has to be callable."""

    def on_done(self, task: Task[Any]) -> None:
        if self.is_sending:  # so it has been cancelled
            self.chunk.fail_rest(asyncio.CancelledError())


class Assignment(NamedTuple):
    """A group in a batch, and whom its outcomes are for: a task for each call, or else some items of a chunk."""

    kind: Hashable
    calls: Group
    tasks: list[Task[Any]]
    pending: PendingChunk | None = None
    indices: Sequence[int] = ()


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
            self._entries.append((task, ALONE if self._backend.has_time_limit(task) else kind_of(work), None))

    def next_size(self) -> int:
        """How many calls like the next one fill a batch."""
        return self._sizes.of(self._entries[0][1])

    def calls(self) -> int:
        """About how many calls wait. A map has only a few chunks at a time, so looking at the front is enough."""
        count = len(self._entries)
        chunks = [self._entries[index][2] for index in range(min(count, 8))]
        return count + sum(max(0, pending.chunk.unclaimed - 1) for pending in chunks if pending is not None)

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
                settings = self._backend.decimal_settings(task)
                if claimed[0] is not fn or settings != assignments[-1].calls.settings:
                    fn = claimed[0]
                    assignments.append(Assignment(kind, Group(fn, [], True, settings, None), []))
                assignments[-1].calls.items.append(claimed[1])
                assignments[-1].tasks.append(task)
                calls = 1
            room -= calls / size
            most -= calls
        return assignments

    def _take_slice(self, task: Task[Any], kind: Hashable, pending: PendingChunk, most: int) -> Assignment | None:
        pending.is_claimed = pending.is_claimed or self._backend.claim(task) is not None
        chunk, is_live = pending.chunk, pending.is_claimed and not self._backend.is_cancel_requested(task)
        indices = chunk.claim_unsent(most) if is_live else []
        pending.slices_out += bool(indices)
        assignment = None
        if indices:
            limits = Limits(_core.MAX_BATCH_TIME / 1e9, _core.MAX_BATCH_BYTES)
            items, settings = [chunk.items[index] for index in indices], self._backend.decimal_settings(task)
            calls = Group(chunk.job.fn, items, chunk.job.star, settings, limits)
            assignment = Assignment(kind, calls, [task], pending, indices)
        if not indices or not chunk.unclaimed:
            self._drop_next(is_cancelled=not is_live)
        return assignment

    def _drop_next(self, is_cancelled: bool) -> None:
        task, _, pending = self._entries.popleft()
        if is_cancelled:
            task.cancel()
        if pending is not None and pending.is_claimed:
            pending.is_sending = False
            pending.chunk.fail_rest(asyncio.CancelledError()) if is_cancelled else pending.chunk.withdraw()
            if not pending.slices_out:
                self._backend.resolve(task, None)

    def cancel_all(self) -> None:
        while self._entries:
            self._drop_next(is_cancelled=True)


def deliver(
    backend: Backend, assignment: Assignment, outcomes: Iterable[tuple[Any, BaseException | None]], sizes: list[int]
) -> None:
    """Pass on the values and errors of a group's first calls. Only a map's items can be left without."""
    if (pending := assignment.pending) is None:
        for task, (value, error) in zip(assignment.tasks, outcomes, strict=False):
            if not task.done():  # it may have run past its time limit
                backend.resolve(task, value) if error is None else backend.reject(task, error)
        return
    for index, outcome, size in zip_longest(assignment.indices, outcomes, sizes):
        if outcome is None:
            pending.chunk.give_back(index)
        elif outcome[1] is None:
            pending.chunk.deliver(index, outcome[0], size)
        else:
            pending.chunk.fail(index, outcome[1], size=size or 0)
    pending.slices_out -= 1
    if not pending.is_sending:
        pending.chunk.resume()
        if not pending.slices_out:
            backend.resolve(assignment.tasks[0], None)
