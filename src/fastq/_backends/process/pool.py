"""Which worker processes a queue has: starting them as calls come, and replacing those that end."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable

from fastq import _core
from fastq._backends.process.workers import WorkerProcess
from fastq._errors import log_error


class Pool:
    """For the manager. Workers from `queue.concurrency` on serve only HIGH."""

    def __init__(self, queue: _core.ProcessCore, launch: Callable[[int], WorkerProcess]) -> None:
        self.workers: dict[int, WorkerProcess] = {}
        self.ended: deque[WorkerProcess] = deque()  # from any thread
        self._queue, self._launch = queue, launch
        self._places = range(queue.concurrency), range(queue.concurrency, queue.workers)
        self._wanted = [1, 0]  # of each kind
        self._killed_starts = 0  # in a row
        self._retry_at = 0.0
        self._settled_at = -1  # how many workers there were when it had last started all that were wanted

    def grow(self) -> float | None:
        """Start a worker for each unfinished call, as far as there are places. Returns seconds until a retry."""
        if len(self.workers) == self._settled_at and not self._queue.is_outgrown():
            return None
        if (pause := self._retry_at - time.monotonic()) > 0 and self._can_serve_low():
            self._queue.wake_for_demand(None, None)
            self._settled_at = -1
            return pause
        self._queue.wake_for_demand(0, 0)  # so that a call which comes meanwhile is not missed
        for kind, (demand, places) in enumerate(zip(self._queue.demand(), self._places, strict=True)):
            self._wanted[kind] = max(self._wanted[kind], min(demand, len(places)))
            for index in places[: self._wanted[kind]]:
                if index not in self.workers:
                    self.workers[index] = self._launch(index)
        self._settled_at = len(self.workers)
        kinds = zip(self._wanted, self._places, strict=True)
        self._queue.wake_for_demand(*(n if n < len(places) else None for n, places in kinds))
        return None

    def _can_serve_low(self) -> bool:
        return any(index in self.workers for index in self._places[0])

    def on_ready(self, index: int) -> None:
        self.workers[index].is_ready, self.workers[index].kept = True, None
        self._killed_starts = 0
        self._retry_at = min(self._retry_at, time.monotonic() + _core.START_RETRY / 1e9)

    def bury_ended(self) -> None:
        while self.ended:
            self._bury(self.ended[0])

    def _bury(self, worker: WorkerProcess) -> None:
        self._queue.read_last_events(worker.index)
        self._queue.vacate(worker.index, lambda task: self._died(worker, f"as it ran {_core.task_name(task)!r}"))
        del self.workers[self.ended.popleft().index]  # only now, so that an error above is followed by another try
        worker.close()
        if not worker.is_ready:
            self._failed_to_start(worker)

    def _failed_to_start(self, worker: WorkerProcess) -> None:
        self._killed_starts += 1
        if worker.failure is None and worker.exitcode < 0 and self._killed_starts < _core.START_ATTEMPTS:
            return

        def error() -> BaseException:
            failed = self._died(worker, "as it started")
            failed.__cause__ = worker.failure
            return failed

        self._wanted, self._retry_at = [0, 0], time.monotonic() + _core.START_RETRY / 1e9
        if any(self.workers[index].is_ready for index in self._places[0] if index in self.workers):
            log_error("queue %r goes on with fewer workers", self._queue.name, error=error(), level=logging.WARNING)
        elif self._can_serve_low():
            self._retry_at = math.inf  # the fate of those that are still starting decides
        else:
            self._queue.fail_waiting(error, only_low=bool(self.workers))

    def _died(self, worker: WorkerProcess, when: str) -> BaseException:
        from fastq._backends.process.died import WorkerDied, how

        if worker.failure is not None:
            return WorkerDied(f"a worker process of queue {self._queue.name!r} could not start: {worker.failure!r}")
        message = f"worker process {worker.pid} of queue {self._queue.name!r} {how(worker.exitcode)} {when}"
        return WorkerDied(message, worker.exitcode)

    def enforce_limits(self) -> None:
        interrupted, killed = self._queue.enforce_limits()
        for index in interrupted:
            self.workers[index].interrupt()
        for index in killed:
            self.workers[index].kill()
