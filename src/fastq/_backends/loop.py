"""LoopQueue: each worker is an asyncio event loop, and each task an asyncio task."""

import asyncio
import itertools
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Any

from fastq._backends.thread import FIRST_REFCOUNT_MERGE, BackendThread, stop_all
from fastq._core import LOCATE_TIMEOUT, Backend, Deadline, RuntimeCore, SelectItem, Task, WakeQueue, is_tracing
from fastq._errors import log_error
from fastq._platform import FREE_THREADED
from fastq._runtime.introspect import Place

LoopFactory = Callable[[], asyncio.AbstractEventLoop]


class LoopBackend(Backend):
    def __init__(self, runtime: RuntimeCore, name: str, workers: int, loop_factory: LoopFactory | None) -> None:
        super().__init__(runtime, name, workers, is_remote=False)
        self._loops = [LoopWorker(self, f"fastq-{name}-{n}", loop_factory) for n in range(workers)]
        self._turns = itertools.count()

    def start(self) -> None:
        for worker in self._loops:
            worker.thread.start()

    def submit(self, task: Task[Any], is_high: bool, work: object) -> None:
        (self._loops[0] if self.workers == 1 else self._choose()).post(task)

    def _choose(self) -> LoopWorker:
        # A child stays on its parent's loop, to which the sessions and connections that they share are tied.
        running = asyncio._get_running_loop()
        for worker in self._loops:
            if worker.loop is running:
                return worker
        return self._loops[next(self._turns) % self.workers]

    def interrupt(self, task: Task[Any]) -> None:
        for worker in self._loops:  # only its own thread can tell whether a loop has just claimed the task
            worker.wakes.call_soon(worker.cancel, task)

    def places(self, locate: Callable[[object], Place]) -> dict[Any, Place]:
        return {task: place for worker in self._loops for task, place in worker.places(locate).items()}

    def stop(self, deadline: Deadline) -> None:
        stop_all([worker.thread for worker in self._loops], deadline)


class LoopWorker:
    """One loop on one thread. Other threads use only `post`, `places` and `wakes`."""

    loop: asyncio.AbstractEventLoop
    wakes: WakeQueue

    def __init__(self, backend: LoopBackend, name: str, loop_factory: LoopFactory | None) -> None:
        self.thread = BackendThread(name, self._set_up, self._serve, lambda: self.wakes.call_soon(self._finish, None))
        self.runners: dict[Task[Any], asyncio.Task[None]] = {}  # a runner is the asyncio task that runs one of ours
        self._tasks: dict[asyncio.Task[None] | None, Task[Any]] = {}  # the reverse
        self._backend = backend
        self._loop_factory = loop_factory
        self._context = Context()  # for the worker's own timer, which would otherwise copy a task's
        self._start_task = self._start  # bound once, and not for each task
        self._finished = False
        self._merge_timer: asyncio.TimerHandle | None = None
        self._merge_after = 0.0

    def post(self, task: Task[Any]) -> None:
        if not self.wakes.call_soon(self._start_task, task):
            raise RuntimeError(f"the event loop of queue {self._backend.name!r} is closed")

    def places(self, locate: Callable[[object], Place]) -> dict[Task[Any], Place]:
        """Without a GIL, only the loop's thread may look at its coroutines. If it is stuck, they are left out."""

        def find() -> dict[Task[Any], Place]:
            return {task: locate(runner.get_coro()) for task, runner in self.runners.copy().items()}

        if not FREE_THREADED or not self.runners or asyncio._get_running_loop() is self.loop:
            return find()
        found: SimpleQueue[dict[Task[Any], Place]] = SimpleQueue()
        self.wakes.call_soon(lambda _: found.put(find()), None)
        try:
            return found.get(timeout=LOCATE_TIMEOUT / 1e9)
        except Empty:
            return {}

    def cancel(self, task: Task[Any]) -> None:
        if runner := self.runners.get(task):
            runner.cancel()

    def _set_up(self) -> None:
        self._lifetime = asyncio.Runner(loop_factory=self._loop_factory)
        self.loop = self._lifetime.get_loop()
        self.wakes = WakeQueue(self.loop)
        self._backend.adopt_thread(self._current_task)

    def _current_task(self) -> Task[Any] | None:
        runner = asyncio.current_task(self.loop)
        while isinstance(runner, SelectItem):
            runner = runner._caller
        return self._tasks.get(runner)

    def _serve(self) -> None:
        with self._lifetime:  # ends as asyncio.run does: stray tasks are cancelled and async generators closed
            while not self._finished:
                try:
                    self.loop.run_forever()
                except (SystemExit, KeyboardInterrupt) as error:  # asyncio lets these two escape from a callback
                    log_error("the event loop of queue %r ignored an attempt to exit", self._backend.name, error=error)

    def _finish(self, _: None) -> None:
        if not self._finished:  # or it would stop the loop in the middle of its clean-up
            self._finished = True
            self.loop.stop()

    def _start(self, task: Task[Any]) -> None:
        name = getattr(task, "name", None)  # an Executor's future has none
        if self.loop.get_task_factory() is None:
            # Taking the first step at once saves a turn of the loop, which is a quarter of a short task's time.
            asyncio.Task(self._run(task), loop=self.loop, name=name, context=Context(), eager_start=True)
            return
        coroutine = self._run(task, pause=True)
        coroutine.send(None)  # into its try block, so that even a runner that is cancelled at once ends the task
        self.loop.create_task(coroutine, name=name, context=Context())

    async def _run(self, task: Task[Any], pause: bool = False) -> None:
        if pause:
            try:
                await _pause()
            except asyncio.CancelledError:
                task.cancel()
        if (claimed := self._claim(task)) is None:
            return
        work, args = claimed
        del task, claimed  # a traceback keeps this frame, so it must not be left holding the task or its arguments
        try:
            if args is not None:
                work = self._call(work, args) if is_tracing() else work(*args)
            if args is None or isinstance(work, Coroutine):
                args, work = None, _delegate(work) if isinstance(work, Iterator) else work
                work = await (self._traced(work) if is_tracing() else work)
        except BaseException as error:
            del work, args
            self._backend.reject(self._release(), error)
        else:
            del args
            self._backend.resolve(self._release(), work)

    def _claim(self, task: Task[Any]) -> tuple[Any, tuple[Any, ...] | None] | None:
        """Left until the runner's first step, so that the task can be cancelled outright until then."""
        runner = asyncio.current_task()
        if runner is None or (claimed := self._backend.claim(task)) is None:
            return None
        self.runners[task], self._tasks[runner] = runner, task
        work, args, context = claimed
        for variable, value in context.items():
            variable.set(value)
        return work, args

    def _release(self) -> Task[Any]:
        task = self._tasks.pop(asyncio.current_task())
        del self.runners[task]
        if FIRST_REFCOUNT_MERGE and self._merge_after != FIRST_REFCOUNT_MERGE:
            self._merge_refcounts(FIRST_REFCOUNT_MERGE)
        return task

    def _merge_refcounts(self, after: float) -> None:
        """Running at all frees what other threads have dropped, so this only has to be called again."""
        if self._merge_timer:
            self._merge_timer.cancel()
        self._merge_after = after
        self._merge_timer = self.loop.call_later(after, self._merge_refcounts, 2 * after, context=self._context)

    def _call(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Make a call, and trace it as one step of the current task."""
        start = time.monotonic_ns()
        try:
            return fn(*args)
        finally:
            self._backend.record_step(self._tasks[asyncio.current_task()], start, time.monotonic_ns())

    @types.coroutine
    def _traced(self, work: Awaitable[Any]) -> Generator[Any, None, Any]:
        steps = _await(work)
        resume: Callable[[Any], Any] = steps.send
        value: BaseException | None = None
        while True:
            try:
                waiting_for = self._call(resume, (value,))
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = steps.send, (yield waiting_for)
            except BaseException as error:
                resume, value = steps.throw, error


async def _await(work: Awaitable[Any]) -> Any:
    return await work


@types.coroutine
def _delegate(steps: Any) -> Generator[Any, None, Any]:
    """For fastq's own awaitables, which refuse `await` once they have been spawned."""
    return (yield from steps)


@types.coroutine
def _pause() -> Generator[None]:
    yield
