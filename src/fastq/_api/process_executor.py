"""ProcessExecutor: a replacement for ProcessPoolExecutor."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.context import BaseContext
from typing import Any

from _fastq_worker.child import start_as_child
from fastq import _core
from fastq._api.executor import BaseExecutor, PrivateRuntime, check_options
from fastq._backends.process.backend import ProcessBackend
from fastq._runtime.config import ProcessQueue
from fastq._runtime.life_cycle import Layout


class _ProcessPool(PrivateRuntime):
    def __init__(self, spec: ProcessQueue, tracker: int) -> None:
        super().__init__()
        self.spec, self.tracker = spec, tracker

    def _build(self) -> Layout:
        queue = ProcessBackend(self, self.spec, self.tracker)
        return Layout({self.spec.name: queue}, queue, queue, [])

    def _on_close(self) -> None:
        vars(self).pop("spec", None)  # with the initializer's arguments


class ProcessExecutor(BaseExecutor, ProcessPoolExecutor):
    """A ProcessPoolExecutor over a process queue of its own. A crash fails one future, and the pool goes on."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
    ) -> None:
        if max_workers is None:
            max_workers = os.process_cpu_count() or 1
        check_options(max_workers, initializer)
        if max_tasks_per_child is not None and not isinstance(max_tasks_per_child, int):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be >= 1")
        tracker = resource_tracker.getfd()
        assert tracker is not None
        key = bytes(multiprocessing.current_process().authkey)
        start = partial(start_as_child, tracker, key, initializer, tuple(initargs) if initializer else ())
        spec = ProcessQueue("executor", max_workers, initializer=start, max_tasks=max_tasks_per_child)
        self._max_workers, self._mp_context = max_workers, mp_context or multiprocessing.get_context()
        self._own(_ProcessPool(spec, tracker), has_initializer=False)

    def map[T](
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """As ProcessPoolExecutor.map. fastq.map needs no chunk size."""
        kind: Any = Executor if chunksize == 1 else ProcessPoolExecutor
        options = {"timeout": timeout, "chunksize": chunksize, "buffersize": buffersize}
        results: Iterator[T] = kind.map(self, fn, *iterables, **options)
        return results

    def _cancel_after_interrupt(self) -> None:
        super()._cancel_after_interrupt()
        _core.force_all(running := self._unfinished())
        for future in running:  # or each would be logged as a failure that nobody has seen
            future.add_done_callback(lambda done: done.cancelled() or done.exception())

    def terminate_workers(self) -> None:
        """Shut down, cancel what has not started, and kill the workers, which ignore SIGTERM."""
        self.shutdown(wait=False, cancel_futures=True)
        for queue in self._runtime._backends():
            assert isinstance(queue, ProcessBackend)
            queue.kill_workers()

    kill_workers = terminate_workers
