"""When a process queue lets go of what calls have finished with, and has its workers do the same."""

import marshal
import time
from typing import TYPE_CHECKING

from fastq import _core
from fastq._backends.process.extents import ExtentFile
from fastq._backends.process.workers import WorkerProcess

if TYPE_CHECKING:
    from fastq._backends.process.snapshots import Snapshots

INTERVAL = _core.SWEEP_INTERVAL / 1e9


class Sweeper:
    """For the manager. An idle queue is swept less and less often, and not at all once it holds nothing."""

    def __init__(self, queue: _core.ProcessCore, file: ExtentFile, workers: dict[int, WorkerProcess]) -> None:
        self._queue, self._file, self._workers = queue, file, workers
        self._due, self._interval, self._spawns = 0.0, INTERVAL, 0
        self._idle_sweeps = 0  # in a row
        self._has_had_large = False  # until then, workers hear with their next call what to forget

    def sweep_if_due(self, snapshots: Snapshots) -> float | None:
        """Returns when to look again."""
        now, is_busy = time.monotonic(), self._queue.demand()[0]
        if self._queue.spawns != self._spawns or is_busy:
            self._spawns, self._interval, self._idle_sweeps = self._queue.spawns, INTERVAL, 0
            self._due = min(self._due or now + INTERVAL, now + INTERVAL)
        if self._due and now >= self._due:
            is_left = snapshots.sweep() | self._sweep_workers(snapshots) | self._file.give_back()
            is_large = self._file.large or any(each.swept and each.swept[0] for each in self._workers.values())
            self._interval = INTERVAL if is_large else 2 * self._interval  # nothing tells when the program drops it
            self._idle_sweeps += 1
            self._due = now + self._interval if is_left or is_large or is_busy else 0.0
        return self._due - now if self._due else None

    def _sweep_workers(self, snapshots: Snapshots) -> bool:
        """Returns whether any had something to do."""
        workers = [each for each in self._workers.values() if each.is_ready]
        self._has_had_large |= bool(self._file.large) or any(each.has_large_results for each in workers)
        if not self._has_had_large:
            return False
        live, kept, has_asked = snapshots.live(), snapshots.kept_buffers(), False
        for worker in workers:
            keeps_file, worker.has_large_results = worker.has_large_results, False
            # A cycle or a thread may hold a call's arguments. Nothing tells when that ends, so it asks ever less often.
            tries = self._idle_sweeps.bit_length() if worker.mapped.keys() - kept else min(self._idle_sweeps, 1)
            if (state := (keeps_file, live[:2], set(worker.mapped), tries)) != worker.swept:
                extent, has_asked = self._file.add(marshal.dumps((live, keeps_file))), True
                if self._queue.ask_to_sweep(worker.index, extent):
                    worker.swept, worker.sweep = state, extent
        return has_asked
