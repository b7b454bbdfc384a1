"""The order in which a runtime stops."""

import logging
import math
import time
from typing import TYPE_CHECKING

from fastq import _core, _inspect
from fastq._core import Phase
from fastq._errors import log_error

if TYPE_CHECKING:
    from fastq._runtime import Runtime

PATIENCE = 5.0  # seconds before it logs what it waits for
LOOK_INTERVAL = 0.05
MOST_ROUNDS = 4  # of clean-up that spawns more work


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise ValueError("a length of time cannot be NaN")
        self.start = time.monotonic()
        self.timeout = math.inf if timeout is None else timeout
        self.complained = False

    def remaining(self) -> float:
        """Raises TimeoutError if there is none."""
        seconds = self.start + self.timeout - time.monotonic()
        if seconds <= 0:
            raise TimeoutError(f"the runtime has not stopped after {self.timeout} s")
        return seconds

    def wait(self, tasks: list[_core.BaseTask]) -> None:
        """For a while, since what must be waited for can change. A census of many tasks is slow, so then for longer."""
        _core.wait_for(tasks, min(LOOK_INTERVAL + len(tasks) * 2e-6, self.remaining()))
        if not self.complained and time.monotonic() - self.start > PATIENCE and tasks:
            self.complained = True
            waiting = [task for task in tasks if not task.done()]
            log_error("shutdown is waiting for:\n%s", _inspect.describe(waiting, most=20), level=logging.WARNING)


def drain(runtime: "Runtime") -> bool:
    """Wait for the work that there is now, and still take more. False if there was none."""
    runtime._advance(Phase.DRAINING)
    return _finish_foreground(runtime, Deadline(None))


def cancel_all(runtime: "Runtime") -> None:
    _core.cancel_together(_core.unfinished(runtime), False)


def shut_down(runtime: "Runtime", cancel: bool, deadline: Deadline) -> None:
    with runtime._lock:
        if runtime._phase == Phase.DRAINING:
            runtime._phase = Phase.CLOSED
            _core.forgive_lateness(runtime)
        runtime._advance(Phase.CLOSED)
    try:
        _finish_tasks(runtime, cancel, deadline)
    except KeyboardInterrupt:
        cancel_all(runtime)
        raise
    for crew in runtime._crews:
        crew.dismiss()
    for queue in (runtime._queues or {}).values():
        if isinstance(queue, _core.Engine):
            queue.stop(None if deadline.timeout == math.inf else deadline.remaining())
    while True:  # a worker that meets a stale entry can rouse a crew that has been joined
        for crew in runtime._crews:
            crew.join(deadline.remaining)
        if not any(crew.is_serving() for crew in runtime._crews):
            break
    for crew in runtime._crews:
        crew.discharge()
    if not runtime._private:  # an Executor's futures are commonly read after its with block
        _core.report_failures(runtime)


def _finish_foreground(runtime: "Runtime", deadline: Deadline) -> bool:
    waited = False
    while True:
        spawns = runtime._late_spawns
        if tasks := _core.foreground(runtime):
            deadline.wait(tasks)
            waited = True
        elif runtime._late_spawns == spawns:
            return waited


def _finish_tasks(runtime: "Runtime", cancel: bool, deadline: Deadline) -> None:
    rounds = 0
    while True:
        if not cancel:
            _finish_foreground(runtime, deadline)
        runtime._advance(Phase.CANCELLING if rounds < MOST_ROUNDS else Phase.ENDING)
        rounds += 1
        spawns = runtime._late_spawns
        if tasks := _core.unfinished(runtime):
            while tasks:
                _core.cancel_together(tasks, not cancel)
                deadline.wait(tasks)
        elif runtime._late_spawns != spawns:
            continue
        elif runtime._generators.close_all():
            _finish_foreground(runtime, deadline)
        elif runtime._phase == Phase.STOPPED:
            return
        else:
            runtime._advance(Phase.STOPPED)  # and look once more, for a callback that spawned just now
