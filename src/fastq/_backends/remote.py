"""Queues that run calls elsewhere: tasks wait here, HIGH first, and one thread sends them to an executor in batches."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import Empty, SimpleQueue
from typing import Any

from fastq._backends.pending import Assignment, BatchSizes, PendingChunk, PendingQueue, deliver
from fastq._backends.thread import FIRST_REFCOUNT_MERGE, BackendThread, stop_all
from fastq._backends.wire import Batch, Outcome, open_reply
from fastq._core import POOL_CHECK_INTERVAL, Backend, Chunk, Deadline, RuntimeCore, Task, is_tracing, when_done
from fastq._platform import usable_cpus

CHECK_INTERVAL = POOL_CHECK_INTERVAL / 1e9


class RemoteBackend(Backend):
    """Keeps `width` batches in flight, or up to `depth` of short calls, so that no worker waits for its next.

    A long call is not sent ahead like that, since it could then be neither cancelled nor overtaken.
    """

    def __init__(self, runtime: RuntimeCore, name: str, width: int, depth: int) -> None:
        super().__init__(runtime, name, width, is_remote=True)
        self._depth = depth
        self._thread = BackendThread(f"fastq-{name}-0", self._set_up, self._serve, self._request_stop)
        self._sizes = BatchSizes()
        self._high, self._low = PendingQueue(self, self._sizes), PendingQueue(self, self._sizes)
        self._in_flight: dict[Future[Any], tuple[list[Assignment], int]] = {}  # with the time at which it was sent
        self._events: SimpleQueue[Future[Any] | None] = SimpleQueue()  # a reply, or just a reason to look again
        self._wants_wake = False  # there is room for a task, so the next must wake the thread
        self._stopping = False

    def open(self) -> None:
        """Get ready to send. Like the next four, it is called on the backend's thread."""

    def send(self, batch: Batch) -> Future[Any]:
        raise NotImplementedError

    def check(self) -> None:
        """Batches are in flight, and no reply has come for a while."""

    def explain(self, error: BaseException) -> BaseException:
        """The error for the tasks of a batch that the executor has lost."""
        return error

    def close(self, abandoned: bool) -> None:
        """Nothing more will be sent. `abandoned` says that batches are still in flight."""

    def start(self) -> None:
        self._thread.start()

    def submit(self, task: Task[Any], is_high: bool, work: Callable[..., Any]) -> None:
        (self._high if is_high else self._low).add(task, work)
        if self._wants_wake:
            self._wants_wake = False
            self._events.put(None)

    def submit_chunk(self, chunk: Chunk, is_high: bool) -> None:
        """Have the items of a map's chunk sent: those that it has by the time that their turn comes."""
        pending = PendingChunk(chunk)
        task = self.spawn(pending, (), is_high)
        when_done(task, pending.cancel_rest)
        chunk.adopt(task)

    def interrupt(self, task: Task[Any]) -> None:
        """A task that has been sent is a running call: it is not interrupted, and its result stands."""

    def stop(self, deadline: Deadline) -> None:
        stop_all([self._thread], deadline)

    def _request_stop(self) -> None:
        self._stopping = True
        self._events.put(None)

    def _set_up(self) -> None:
        self.adopt_thread()
        self.open()

    def _serve(self) -> None:
        while not self._stopping:
            if not self._send_next():
                self._receive(self._next_event())
        abandoned = bool(self._in_flight)
        self._high.cancel_all()
        self._low.cancel_all()
        while self._in_flight:
            self._fail(self._in_flight.popitem()[1][0], asyncio.CancelledError())
        self.close(abandoned)

    def _next_event(self) -> Future[Any] | None:
        timeout = FIRST_REFCOUNT_MERGE or (CHECK_INTERVAL if self._in_flight else None)
        while timeout:
            try:
                return self._events.get(timeout=timeout)
            except Empty:
                timeout *= 2
                if self._in_flight:
                    self.check()
                    timeout = min(timeout, CHECK_INTERVAL)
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
            future = self.send(Batch([assignment.calls for assignment in assignments]))
        except BaseException as error:
            self._fail(assignments, error)
        else:
            self._in_flight[future] = assignments, sent
            future.add_done_callback(self._events.put)

    def _receive(self, future: Future[Any] | None) -> None:
        if future is None:
            return
        assignments, sent = self._in_flight.pop(future)
        now = time.monotonic_ns()
        if is_tracing():
            for assignment in assignments:
                for task in assignment.tasks:
                    self.record_step(task, sent, now)
        if (error := asyncio.CancelledError() if future.cancelled() else future.exception()) is not None:
            self._fail(assignments, self.explain(error))
            return
        outcomes = open_reply(future.result())
        self._sizes.note_overhead((now - sent) / 1e9 - sum(outcome.seconds for outcome in outcomes))
        for assignment, outcome in zip(assignments, outcomes, strict=True):
            self._sizes.note_calls(assignment.kind, len(outcome.values), outcome.seconds)
            deliver(self, assignment, outcome)

    def _fail(self, assignments: list[Assignment], error: BaseException) -> None:
        for assignment in assignments:
            deliver(self, assignment, Outcome([], dict.fromkeys(range(len(assignment.tasks)), error), 0))


class ExecutorBackend(RemoteBackend):
    """Over the user's executor, which it never shuts down."""

    def __init__(self, runtime: RuntimeCore, name: str, executor: Executor, in_flight: int | None) -> None:
        width = in_flight or getattr(executor, "_max_workers", None) or usable_cpus()
        super().__init__(runtime, name, width, depth=in_flight or 2 * width)
        self._executor = executor

    def send(self, batch: Batch) -> Future[Any]:
        return self._executor.submit(batch)
