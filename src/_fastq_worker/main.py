"""A worker process, from its start to its end."""

import gc
import marshal
import os
import sys
from _collections_abc import Buffer, Callable, Coroutine
from types import FrameType

import _fastq_worker
from _fastq_worker import _loop, calling, platform
from _fastq_worker.environment import Follower
from _fastq_worker.inputs import Inputs
from _fastq_worker.replica import Replica


class Worker(_loop.WorkerCore):
    def __init__(self, index: int, rings: int, inputs: int, outputs: int, max_tasks: int, max_memory: int) -> None:
        self.inputs = Inputs(inputs)
        super().__init__(rings, index, outputs, self.inputs.changes)
        self.calls_left, self.max_memory = max_tasks or float("inf"), max_memory
        self.wears_out = bool(max_tasks or max_memory)
        self.replica = Replica(vars(sys.modules["__main__"]), self.inputs)
        self.follower = Follower(lambda record: self.send_log(self.replica.dump_record(record)))
        self.has_garbage = False
        self.cells: dict[int, object] = {}  # of the snapshots that it has loaded

    def follow(self, environment: int) -> None:
        state, live = marshal.loads(self.inputs.read(environment))
        self.cells.clear()
        for module in self.follower.follow(state):
            self.replica.forget_module(vars(module))
        self.replica.forget(live)

    def sweep(self, location: int, is_idle: bool) -> bool:
        live, keeps_file = marshal.loads(self.inputs.read(location))
        self.cells.clear()
        self.has_garbage |= self.replica.forget(live) or bool(self.inputs.mappings)
        if is_idle and self.has_garbage:
            self.has_garbage = False
            gc.collect()  # an idle process would never get round to it
        return bool(keeps_file)

    def dump_mappings(self) -> bytes | None:
        return marshal.dumps(changes) if (changes := self.inputs.take_changes()) else None

    def load(self, snapshot: int) -> object:
        if snapshot and snapshot not in self.cells:
            self.cells[snapshot] = self.replica.load(self.inputs.read(snapshot))
        return self.cells.get(snapshot)

    def load_call(self, location: int) -> object:
        return self.replica.load_call(location)

    call = staticmethod(calling.call)

    def finish(self, value: object) -> object:
        return calling.run(value) if isinstance(value, Coroutine) else value

    def dump_outcome(self, value: object, error: BaseException | None) -> list[Buffer]:
        return self.replica.dump_outcome(value, error)

    require_memory = staticmethod(platform.require_memory)

    def on_interrupt(self, number: int, frame: FrameType | None) -> None:
        """A signal handler. The signal may have been meant for an earlier call."""
        try:
            self.raise_if_forced()
        except BaseException:
            if calling.is_importing(frame):  # which leaves modules half made, and later calls would meet them
                self.wears_out, self.calls_left = True, 1
            raise

    def cancellation(self) -> BaseException:
        from asyncio import CancelledError

        return CancelledError()

    def is_worn_out(self) -> bool:
        self.calls_left -= 1
        return not self.calls_left or (self.max_memory > 0 and platform.private_bytes() > self.max_memory)

    def initialize(self, snapshot: int, is_drop_in: bool) -> None:
        manifest = self.inputs.read(snapshot)
        initializer: Callable[[], object] = self.replica.load(manifest, is_initializer=True).cell_contents
        initializer()
        if is_drop_in:  # a ProcessPoolExecutor's program counts on what its initializer has set up
            self.replica.freeze()


def main() -> None:
    parent, index, rings, inputs, outputs, *numbers = map(int, sys.argv[1:])
    environment, initializer, is_drop_in, grace, nice, *limits = numbers
    _loop.die_with_parent()
    if os.getppid() != parent:  # it has ended already
        return
    for file in rings, inputs, outputs:
        os.set_inheritable(file, False)
    worker = Worker(index, rings, inputs, outputs, *limits)
    platform.take_signals(worker.on_interrupt, lambda: setattr(worker, "is_forked", True))
    platform.before_fork(worker.inputs.before_fork)
    _fastq_worker.is_cancelled = worker.is_cancelled
    try:
        os.nice(nice)
        worker.follow(environment)
        if initializer:
            worker.initialize(initializer, bool(is_drop_in))
    except BaseException as error:
        worker.send_failure(worker.dump_outcome(None, error))
    else:
        worker.serve(environment)
    platform.die_after(grace / 1e9)  # or a thread that a call has left would keep its replacement from starting
