"""The manager of a process queue: the thread that pickles, unpickles and tends the workers."""

import asyncio
import logging
import marshal
import os
from contextlib import ExitStack, suppress
from contextvars import Context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from _fastq_worker.unpickling import load_outcome
from fastq import _core
from fastq._backends.process import environment
from fastq._backends.process.buffers import copy_buffers
from fastq._backends.process.extents import ExtentFile
from fastq._backends.process.pool import Pool
from fastq._backends.process.sweeper import Sweeper
from fastq._backends.process.workers import WorkerProcess
from fastq._backends.thread import BackendThread, keep_serving, stop_all
from fastq._core import Deadline, Extent, ProgramSnapshot
from fastq._errors import log_error
from fastq._platform import usable_cpus
from fastq._runtime.config import ProcessQueue
from fastq._runtime.introspect import ProcessStats

if TYPE_CHECKING:
    from fastq._backends.process.snapshots import Snapshots



class ProcessBackend(_core.ProcessCore):
    def __init__(self, runtime: _core.RuntimeCore, spec: ProcessQueue, tracker: int | None = None) -> None:
        """A ProcessExecutor's has the descriptor of multiprocessing's resource tracker, and follows its rules."""
        super().__init__(runtime, spec.name, spec.workers, spec.reserve, spec.capacity, spec.block)
        self._spec, self._is_drop_in = spec, tracker is not None
        self._inherited = set() if tracker is None else {tracker}
        self._thread = BackendThread(f"fastq-{spec.name}-manager", self._set_up, self._serve, self._request_stop)
        self._pool = Pool(self, self._launch)
        self._stopping = False

    def start(self) -> None:
        self._thread.start()

    def stop(self, deadline: Deadline) -> None:
        stop_all([self._thread], deadline)

    def processes(self) -> list[tuple[ProcessStats, Any]]:
        """Each worker, with the task that it is running or None."""
        calls = {worker: (task, seconds) for worker, _, task, seconds, ended in self.claimed_calls() if not ended}
        found = []
        for index, worker in sorted(self._pool.workers.copy().items()):
            task, seconds = calls.get(index, (None, 0.0))
            if worker.pid:
                name = None if task is None else _core.task_name(task)
                found.append((ProcessStats(worker.name, worker.pid, name, seconds), task))
        return found

    def kill_workers(self) -> None:
        for worker in self._pool.workers.copy().values():
            worker.kill()

    # The manager's life

    def _set_up(self) -> None:
        self.adopt_thread()
        with ExitStack() as files:
            self._rings_file = _core.memory_file()
            files.callback(os.close, self._rings_file)
            os.ftruncate(self._rings_file, self.memory_size())
            self._file = ExtentFile()
            files.callback(self._file.close)
            self._sweeper = Sweeper(self, self._file, self._pool.workers)
            self._threads = max(1, usable_cpus() // self.concurrency)
            self.open(self._rings_file)
            self._files = files.pop_all()
        with suppress(Exception):  # the first turn tries again
            self._pool.grow()
            self._snapshots  # noqa: B018 - its slow imports happen now, while the first worker starts

    def _request_stop(self) -> None:
        self._stopping = True
        self.wake()

    def _serve(self) -> None:
        with self._files:
            keep_serving(self.name, self._turn, lambda: self._stopping)
            self._dismiss()

    def _turn(self) -> None:
        self._pool.bury_ended()
        retry_in = self._pool.grow()  # first, so that workers start while calls are pickled
        has_more = self.serve()
        self._pool.enforce_limits()
        sweep_in = self._sweeper.sweep_if_due(self._snapshots)
        waits = [each for each in (retry_in, sweep_in, 0 if has_more else None) if each is not None]
        self.wait(min(waits, default=None))

    def _dismiss(self) -> None:
        """Calls are left only if the runtime has abandoned them."""
        self.dismiss_workers()
        self.fail_waiting(asyncio.CancelledError)
        busy = {worker for worker, *_ in self.claimed_calls()}
        deadline = Deadline(_core.EXIT_GRACE / 1e9)
        self._pool.bury_ended()
        while self._pool.workers:
            for index, worker in self._pool.workers.items():
                if index in busy or not worker.is_ready or deadline.remaining() == 0:
                    worker.is_ready = True  # it has not failed to start
                    worker.kill()
            self._pool.enforce_limits()
            self.wait(_core.SHUTDOWN_RECHECK / 1e9)
            self._pool.bury_ended()
            self.serve()  # a worker may log as it ends
        self.close()
        if snapshots := vars(self).pop("_snapshots", None):
            snapshots.close()
        del self._spec  # with the initializer's arguments, which would otherwise wait for the collector

    def _launch(self, index: int) -> WorkerProcess:
        spec, spawn = self._spec, self.spawns
        worker = WorkerProcess(index, f"fastq-{spec.name}-{index}")

        def on_end() -> None:
            self._pool.ended.append(worker)
            self.wake()

        try:
            initializer = None if spec.initializer is None else self._snapshots.of_initializer(spec.initializer, spawn)
            worker.kept = start = self.environment(spawn), initializer
        except Exception as error:
            worker.failure = error
            on_end()
        else:
            locations = [each.extent.location if each else 0 for each in start]
            numbers = [*locations, int(self._is_drop_in), _core.EXIT_GRACE, spec.nice]
            numbers += spec.max_tasks or 0, spec.max_memory or 0
            files = [self._rings_file, self._file.file.descriptor]
            worker.start(files, [*self._inherited], numbers, environment.variables(self._threads), on_end)
        return worker

    # The core's hooks

    @cached_property
    def _snapshots(self) -> Snapshots:
        from fastq._backends.process.snapshots import Snapshots

        return Snapshots(self, self._file, self._inherited, self._is_drop_in)

    def pack(
        self, fn: Any, call: tuple[Any, ...], context: Context, is_plain: bool, is_item: bool, spawn: int, given: int
    ) -> tuple[ProgramSnapshot | None, Extent | None, int]:
        return self._snapshots.pack(fn, call, context, is_plain, is_item, spawn, given)

    def environment(self, spawn: int) -> ProgramSnapshot:
        old, now = self.snapshots.get(None), self.spawns
        if old is not None and old.serves(spawn, now):
            return old
        guards, live = _core.Guards(), self._snapshots.live() if "_snapshots" in vars(self) else ([], [], 0)
        extent = self._file.add(marshal.dumps((environment.describe(self._threads, guards), live)), is_environment=True)
        settings = environment.library_settings()
        self.snapshots[None] = new = ProgramSnapshot(extent, settings, tuple(settings), [guards], True, now)
        return new

    def on_outcome(self, worker: int, offset: int) -> tuple[Any, BaseException | None, int]:
        message = self._pool.workers[worker].read(offset)
        value, error = load_outcome(message, self._snapshots.definitions.object_of, partial(copy_buffers, message))
        return value, error, len(message)

    def on_mappings(self, worker: int, offset: int) -> None:
        process = self._pool.workers[worker]
        for location, change in marshal.loads(process.read(offset)).items():
            extent = self._file.at(location)
            if count := process.mapped.pop(location, (extent, 0))[1] + change:
                process.mapped[location] = extent, count

    def on_log(self, worker: int, offset: int, context: Context) -> None:
        fields, error, _ = self.on_outcome(worker, offset)
        context.run(_handle_record, fields, error)

    def on_ready(self, worker: int) -> None:
        self._pool.on_ready(worker)

    def on_failure(self, worker: int, offset: int) -> None:
        self._pool.workers[worker].failure = self.on_outcome(worker, offset)[1]

    def track_of(self, worker: int) -> tuple[int, str]:
        return self._pool.workers[worker].pid, self._pool.workers[worker].name


def _handle_record(fields: dict[str, Any], failure: BaseException | None) -> None:
    try:
        if failure is not None:
            raise failure
        error, is_handled = fields["exc_info"], fields.pop("<is handled>")
        record = logging.makeLogRecord({**fields, "exc_info": error and (type(error), error, error.__traceback__)})
        logger = logging.getLogger(record.name)
        if logger.isEnabledFor(record.levelno) and (logger.hasHandlers() or not is_handled):
            logger.handle(record)
    except BaseException as error:
        log_error("a log record from a worker process could not be handled", error=error)
