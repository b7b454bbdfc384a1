"""ExecutorQueue: tasks wait here, HIGH first, and one thread sends them to an executor in parcels."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import Empty, SimpleQueue
from typing import Any

from fastq._core import Batch, Engine, Scheduler, Task, is_tracing, when_done
from fastq._cpus import usable_cpus
from fastq._engines.backlog import Backlog, Bulk, Part, Sizes, settle
from fastq._engines.parcel import Outcome, Parcel, open_reply
from fastq._engines.thread import FIRST_TIDY, EngineThread, stop_all
from fastq._exit import drain_first

CHECK_INTERVAL = 0.5  # seconds


class ParcelEngine(Engine):
    """Keeps `width` parcels in flight, or up to `depth` of short calls, so that no worker waits for its next.

    A long call is not sent ahead like that, since it could then be neither cancelled nor overtaken.
    """

    def __init__(self, scheduler: Scheduler, name: str, width: int, depth: int) -> None:
        super().__init__(scheduler, name, remote=True)
        self.workers = width
        self._depth = depth
        self._thread = EngineThread(f"fastq-{name}-0", self._set_up, self._serve, self._dismiss)
        self._sizes = Sizes()
        self._high, self._low = Backlog(self, self._sizes), Backlog(self, self._sizes)
        self._in_flight: dict[Future[Any], tuple[list[Part], int]] = {}  # with the time at which it was sent
        self._events: SimpleQueue[Future[Any] | None] = SimpleQueue()  # a reply, or just a reason to look again
        self._hungry = False  # there is room for a task, so the next must wake the thread
        self._dismissed = False

    def open(self) -> None:
        """Get ready to send. Like the next four, it is called on the engine's thread."""

    def send(self, parcel: Parcel) -> Future[Any]:
        raise NotImplementedError

    def check(self) -> None:
        """Parcels are in flight, and no reply has come for a while."""

    def explain(self, error: BaseException) -> BaseException:
        """The error for the tasks of a parcel that the executor has lost."""
        return error

    def close(self, abandoned: bool) -> None:
        """Nothing more will be sent. `abandoned` says that parcels are still in flight."""

    def start(self) -> None:
        self._thread.start()
        drain_first()  # an executor's own exit hook would refuse the tasks that still wait here

    def submit(self, task: Task[Any], urgent: bool, work: Callable[..., Any]) -> None:
        (self._high if urgent else self._low).add(task, work)
        if self._hungry:
            self._hungry = False
            self._events.put(None)

    def map_batch(self, batch: Batch, urgent: bool) -> None:
        bulk = Bulk(batch)
        carrier = self.spawn(bulk, (), urgent)
        when_done(carrier, bulk.cancel_rest)
        batch.adopt(carrier)

    def interrupt(self, task: Task[Any]) -> None:
        """A task that has been sent is a running call: it is not interrupted, and its result stands."""

    def stop(self, timeout: float | None) -> None:
        stop_all([self._thread], timeout)

    def _dismiss(self) -> None:
        self._dismissed = True
        self._events.put(None)

    def _set_up(self) -> None:
        self.adopt_thread(lambda: None)  # a done callback that blocked here would stop the whole queue
        self.open()

    def _serve(self) -> None:
        while not self._dismissed:
            if not self._send_next():
                self._receive(self._next_event())
        abandoned = bool(self._in_flight)
        self._high.cancel_all()
        self._low.cancel_all()
        while self._in_flight:
            self._fail(self._in_flight.popitem()[1][0], asyncio.CancelledError())
        self.close(abandoned)

    def _next_event(self) -> Future[Any] | None:
        patience = FIRST_TIDY or (CHECK_INTERVAL if self._in_flight else None)
        while patience:
            try:
                return self._events.get(timeout=patience)
            except Empty:
                patience *= 2
                if self._in_flight:
                    self.check()
                    patience = min(patience, CHECK_INTERVAL)
        return self._events.get()

    def _send_next(self) -> bool:
        """False if it has to wait, for a task or for room."""
        if len(self._in_flight) >= self._depth:
            return False
        self._hungry = True  # before looking, so that a task is either seen here or followed by an event
        backlog = self._high or self._low
        if not backlog:
            return False
        self._hungry = False
        idle, size = self.workers - len(self._in_flight), backlog.next_size()
        if idle <= 0 and size == 1:
            return False
        # Idle workers share what there is. After that, parcels shrink with the backlog, so that all end together.
        calls = backlog.calls()
        if parts := backlog.take(math.ceil(calls / idle) if idle > 0 else max(calls // self.workers, size // 8, 1)):
            self._dispatch(parts)
        return True

    def _dispatch(self, parts: list[Part]) -> None:
        sent = time.monotonic_ns()
        try:
            future = self.send(Parcel([part.run for part in parts]))
        except BaseException as error:
            self._fail(parts, error)
        else:
            self._in_flight[future] = parts, sent
            future.add_done_callback(self._events.put)

    def _receive(self, future: Future[Any] | None) -> None:
        if future is None:
            return
        parts, sent = self._in_flight.pop(future)
        now = time.monotonic_ns()
        if is_tracing():
            for part in parts:
                for task in part.tasks:
                    self.record_step(task, sent, now)
        if (error := asyncio.CancelledError() if future.cancelled() else future.exception()) is not None:
            self._fail(parts, self.explain(error))
            return
        outcomes = open_reply(future.result())
        self._sizes.note_overhead((now - sent) / 1e9 - sum(outcome.seconds for outcome in outcomes))
        for part, outcome in zip(parts, outcomes, strict=True):
            self._sizes.note_calls(part.kind, len(outcome.values), outcome.seconds)
            settle(self, part, outcome)

    def _fail(self, parts: list[Part], error: BaseException) -> None:
        for part in parts:
            settle(self, part, Outcome([], dict.fromkeys(range(len(part.tasks)), error), 0))


class ExecutorEngine(ParcelEngine):
    """Over the user's executor, which it never shuts down."""

    def __init__(self, scheduler: Scheduler, name: str, executor: Executor, in_flight: int | None) -> None:
        width = in_flight or getattr(executor, "_max_workers", None) or usable_cpus()
        super().__init__(scheduler, name, width, depth=in_flight or 2 * width)
        self._executor = executor

    def send(self, parcel: Parcel) -> Future[Any]:
        return self._executor.submit(parcel)
