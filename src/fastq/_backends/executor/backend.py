"""The thread that sends batches to an executor, and passes on their replies."""

import asyncio
import dis
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from itertools import repeat
from queue import Empty, SimpleQueue
from typing import Any

from fastq._backends.executor.batch import Batch
from fastq._backends.executor.pending import Assignment, BatchSizes, PendingChunk, PendingQueue, deliver
from fastq._backends.thread import FIRST_REFCOUNT_MERGE, BackendThread, keep_serving, stop_all
from fastq._core import Backend, Chunk, Deadline, RuntimeCore, Task, is_tracing, when_done
from fastq._platform import usable_cpus

Event = Future[Any] | Task[Any] | None  # a reply, a task that has run past its time limit, or a reason to look again


class ExecutorBackend(Backend):
    """Keeps a batch in flight for each worker, or two of short calls, so that no worker waits for its next.

    A long call is not sent ahead like that, since it could then be neither cancelled nor overtaken.
    """

    def __init__(self, runtime: RuntimeCore, name: str, executor: Executor, in_flight: int | None) -> None:
        width = in_flight or getattr(executor, "_max_workers", None) or usable_cpus()
        super().__init__(runtime, name, width, is_remote=True)
        self._executor, self._depth = executor, in_flight or 2 * width
        self._adopts = _initialized_globals(executor) if isinstance(executor, ProcessPoolExecutor) else None
        self._thread = BackendThread(f"fastq-{name}-0", self.adopt_thread, self._serve, self._request_stop)
        self._sizes = BatchSizes()
        self._high, self._low = PendingQueue(self, self._sizes), PendingQueue(self, self._sizes)
        self._in_flight: dict[Future[Any], tuple[Batch, list[Assignment], int]] = {}  # with when it was sent
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._wants_wake = False  # there is room for a task, so the next must wake the thread
        self._stopping = False

    def start(self) -> None:
        self._thread.start()

    def submit(self, task: Task[Any], is_high: bool, work: Callable[..., Any]) -> None:
        (self._high if is_high else self._low).add(task, work)
        if self._wants_wake:
            self._wants_wake = False
            self._events.put(None)

    def submit_chunk(self, chunk: Chunk) -> None:
        """Have the items of a map's chunk sent: those that it has by the time that their turn comes."""
        pending = PendingChunk(chunk)
        task = chunk.context.run(self.spawn, pending, (), chunk.job.is_high)
        when_done(task, pending.on_done)
        chunk.adopt(task)

    def interrupt(self, task: Task[Any]) -> None:
        """A call that has been sent cannot be stopped. Its result stands, unless that comes after its time limit."""
        if self.has_timed_out(task):
            self._events.put(task)

    def stop(self, deadline: Deadline) -> None:
        stop_all([self._thread], deadline)

    def _request_stop(self) -> None:
        self._stopping = True
        self._events.put(None)

    def _serve(self) -> None:
        keep_serving(self.name, self._turn, lambda: self._stopping)
        self._high.cancel_all()
        self._low.cancel_all()
        while self._in_flight:
            self._fail(self._in_flight.popitem()[1][1], asyncio.CancelledError())

    def _turn(self) -> None:
        if not self._send_next():
            self._receive(self._next_event())

    def _next_event(self) -> Event:
        timeout = FIRST_REFCOUNT_MERGE
        while timeout:
            try:
                return self._events.get(timeout=timeout)
            except Empty:
                timeout *= 2
        return self._events.get()

    def _send_next(self) -> bool:
        """False if it has to wait, for a task or for room."""
        if len(self._in_flight) >= self._depth:
            return False
        self._wants_wake = True  # before looking, so that a task is either seen here or followed by an event
        queue = self._high or self._low
        if not queue:
            return False
        self._wants_wake = False
        idle, size = self.workers - len(self._in_flight), queue.next_size()
        if idle <= 0 and size == 1:
            return False
        # Idle workers share what there is. After that, batches shrink with the backlog, so that all end together.
        calls = queue.calls()
        most = math.ceil(calls / idle) if idle > 0 else max(calls // self.workers, size // 8, 1)
        if assignments := queue.take(most):
            self._dispatch(assignments)
        return True

    def _dispatch(self, assignments: list[Assignment]) -> None:
        sent = time.monotonic_ns()
        try:
            batch = Batch([assignment.calls for assignment in assignments], self._adopts)
            future = self._executor.submit(batch)
            future.add_done_callback(self._events.put)
        except BaseException as error:
            self._fail(assignments, error)
        else:
            self._in_flight[future] = batch, assignments, sent

    def _receive(self, event: Event) -> None:
        if event in self._in_flight:
            batch, assignments, sent = self._in_flight.pop(event)
            try:
                self._deliver(event, batch, assignments, sent)
            except BaseException as error:
                self._fail(assignments, error)
            batch.clear()
        elif isinstance(event, Task) and not event.done():
            self.reject(event, asyncio.CancelledError())

    def _deliver(self, future: Future[Any], batch: Batch, assignments: list[Assignment], sent: int) -> None:
        """It takes each assignment out of the list once that has its outcomes."""
        now = time.monotonic_ns()
        for task in [task for each in assignments for task in each.tasks] if is_tracing() else ():
            self.record_step(task, sent, now)
        if (error := asyncio.CancelledError() if future.cancelled() else future.exception()) is not None:
            return self._fail(assignments, error)
        replies = future.result()
        self._sizes.note_overhead((now - sent) / 1e9 - sum(seconds for _, _, seconds in replies))
        for assignment, (outcomes, sizes, seconds) in list(zip(assignments, replies, strict=True)):
            self._sizes.note_calls(assignment.kind, len(outcomes), seconds)
            deliver(self, assignment, [batch.open(outcome) for outcome in outcomes], sizes)
            outcomes.clear()  # a traceback, or an executor's idle thread, may keep the list alive
            del assignments[0]
        return None

    def _fail(self, assignments: list[Assignment], error: BaseException) -> None:
        for assignment in assignments:
            deliver(self, assignment, repeat((None, error), len(assignment.calls.items)), [])


def _initialized_globals(pool: ProcessPoolExecutor) -> dict[str, str]:
    """Its workers have run the script themselves, and its initializer has assigned these there."""
    code = getattr(getattr(pool, "_initializer", None), "__code__", None)
    if code is None:
        return {}
    return {each.argval: code.co_name for each in dis.get_instructions(code) if each.opname == "STORE_GLOBAL"}
