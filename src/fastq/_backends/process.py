"""ProcessQueue: batches go to a loky pool, which is replaced when it breaks."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from functools import cache
from typing import Any

from fastq import _platform
from fastq._backends.remote import RemoteBackend
from fastq._backends.wire import Batch
from fastq._core import RuntimeCore
from fastq._runtime import exit


class ProcessBackend(RemoteBackend):
    def __init__(self, runtime: RuntimeCore, name: str, workers: int) -> None:
        super().__init__(runtime, name, workers, depth=2 * workers)

    def open(self) -> None:
        from multiprocessing import resource_tracker

        import loky

        pool = loky.ProcessPoolExecutor(self.workers, initializer=_set_up_worker, initargs=(os.getpid(),))
        # Workers inherit this mask, which shields them until they have a handler. Starting the tracker clears it.
        resource_tracker.ensure_running()
        _platform.block_interrupts(True)
        try:
            with _exit_left_to_fastq():
                pool.submit(int)  # starts the workers
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        self._pool = pool

    def send(self, batch: Batch) -> Future[Any]:
        try:
            future: Future[Any] = self._pool.submit(batch)
        except BrokenExecutor:  # refused, so this is not a second sending
            self._pool.shutdown()
            self.open()
            future = self._pool.submit(batch)
        return future

    def check(self) -> None:
        """loky waits for ever for the rest of a reply whose writer was killed. Closing the pipe ends that wait."""
        from multiprocessing.connection import wait

        workers = self._pool._processes.copy()
        if wait([worker.sentinel for worker in workers.values()], 0) and not self._pool._flags.broken:
            for pid in workers:
                _platform.kill(pid)
            self._pool._result_queue._writer.close()

    def explain(self, error: BaseException) -> BaseException:
        from concurrent.futures.process import BrokenProcessPool

        if not isinstance(error, BrokenProcessPool):
            return error
        clearer = BrokenProcessPool(
            f"a worker process of queue {self.name!r} crashed or was killed while this task was in flight, "
            "so the task may or may not have run"
        )
        clearer.__cause__ = error
        return clearer

    def close(self, abandoned: bool) -> None:
        self._pool.shutdown(kill_workers=abandoned)


def _set_up_worker(parent: int) -> None:
    # A terminal sends Ctrl-C to every process of the program, but what it means is for the parent to decide.
    # Unlike SIG_IGN, a handler is not passed on to the commands that a task runs.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    _platform.block_interrupts(False)
    _platform.die_with_parent(parent)


@contextmanager
def _exit_left_to_fastq() -> Iterator[None]:
    """Start a pool without loky's exit hook, which would close it while the program's threads may still need it."""
    from loky import process_executor

    _register_hooks(os.getpid())
    process_executor.process_pool_executor_at_exit = True
    try:
        yield
    finally:
        process_executor.process_pool_executor_at_exit = None  # what loky leaves there, so other pools get the hook


@cache
def _register_hooks(pid: int) -> None:
    from multiprocessing import process, util

    from loky import process_executor

    def disown_pools() -> None:  # or a child of os.fork() tries, as it exits, to wake and join its parent's
        process_executor._threads_wakeups.clear()
        process._children.clear()  # type: ignore[attr-defined]

    _platform.after_fork_in_child(disown_pools)
    # multiprocessing's exit hook may run before fastq's. It closes the pools' pipes (at 10) and joins their workers.
    util.Finalize(None, exit.stop, exitpriority=100)
