"""A joblib backend. After `import fastq.joblib`, `joblib.parallel_config(backend="fastq")` runs on "process"."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import joblib

from _fastq_worker.joblib_batch import JoblibBatch
from fastq import _core
from fastq._api.executor import Executor
from fastq._errors import TaskCancelled

__all__ = ["FastqBackend"]

MIN_BATCH_TIME, MAX_BATCH_TIME = _core.MIN_JOBLIB_BATCH_TIME / 1e9, _core.MAX_BATCH_TIME / 1e9

type Outcome = Callable[[], Any]  # returns what a JoblibBatch does, or raises
type Callback = Callable[[Outcome], None]


class FastqBackend(joblib.ParallelBackendBase):  # type: ignore[misc]
    """Runs at most `n_jobs` batches at once on a queue of the current runtime."""

    supports_inner_max_num_threads = True  # it is accepted, though the queue sets its own
    supports_retrieve_callback = True

    def __init__(self, queue: str = "process", **options: Any) -> None:
        super().__init__(**options)
        self.queue = queue
        self._lock = threading.RLock()
        self._waiting: deque[tuple[Outcome, Callback]] = deque()
        self._running: set[_core.Task[Any]] = set()
        self._batch_size, self._started_at, self._key = 1, 0.0, os.urandom(8)
        # joblib's callbacks read the user's iterator, which may block. So they cannot run on the queue's own thread.
        self._callbacks = Executor(_core.MAX_SPARES, "fastq-joblib")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(FastqBackend, self.queue, nesting_level=self.nesting_level), ()

    def _workers(self) -> int:
        return _core.current_runtime()._inner._find_queue(None, self.queue).concurrency

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        return 1 if n_jobs is None else n_jobs if n_jobs > 0 else max(self._workers() + 1 + n_jobs, 1)

    def configure(self, n_jobs: int | None = 1, parallel: object = None, **options: Any) -> int:
        n_jobs, self._runtime = self.effective_n_jobs(n_jobs), _core.current_runtime()
        self._most = n_jobs if n_jobs < self._workers() else float("inf")  # where the queue is the limit, it stays fed
        options = self.backend_kwargs | options
        self._initializer = (start := options.get("initializer")) and partial(start, *options.get("initargs", ()))
        return n_jobs

    def start_call(self) -> None:
        self._batch_size, self._started_at = 1, time.monotonic()

    def compute_batch_size(self) -> int:
        return self._batch_size

    def submit(self, func: Callable[[], Any], callback: Callback) -> None:
        self._waiting.append((JoblibBatch(func, self._key, self._initializer), callback))
        self._start_more()

    def _start_more(self) -> None:
        with self._lock:
            while self._waiting and len(self._running) < self._most:
                batch, callback = self._waiting.popleft()
                try:
                    task = self._runtime.spawn(batch, queue=self.queue)
                except Exception as error:
                    self._callbacks.submit(callback, partial(_raise, error))
                else:
                    self._running.add(task)
                    _core.when_done(task, partial(self._on_done, callback))

    def _on_done(self, callback: Callback, task: _core.Task[Any]) -> None:
        self._callbacks.submit(self._finish, callback, task)

    def _finish(self, callback: Callback, task: _core.Task[Any]) -> None:
        with self._lock:
            self._running.discard(task)
        self._start_more()
        if not task.cancelled():
            task.exception()  # joblib reads only the first failure, and the others would be logged as unseen
        callback(task.result)

    def retrieve_result_callback(self, out: Outcome) -> Any:
        results, seconds = out()
        share = (time.monotonic() - self._started_at) / _core.JOBLIB_BATCH_SHARE
        fitting = int(len(results) * min(max(share, MIN_BATCH_TIME), MAX_BATCH_TIME) / max(seconds, 1e-6))
        self._batch_size = max(1, min(fitting, _core.MAX_BATCH_GROWTH * len(results), _core.MAX_BATCH_CALLS))
        return results

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with self._lock:
            while self._waiting:  # another Parallel may be using this backend too, and must not wait for ever
                self._callbacks.submit(self._waiting.pop()[1], partial(_raise, TaskCancelled("Parallel was aborted")))
            _core.force_all(list(self._running))


def _raise(error: BaseException) -> None:
    raise error


joblib.register_parallel_backend("fastq", FastqBackend)
