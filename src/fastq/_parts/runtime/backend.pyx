# Queues whose work runs on something other than fastq's workers: an event loop, processes or an executor.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state
from fastq._parts.platform.atomics cimport word

from _thread import interrupt_main
from functools import partial


@cython.no_gc_clear
cdef class Backend(RuntimeQueue):
    """The subclass keeps each task that it is given alive, claims it, and then resolves or rejects it."""

    cdef word started

    def __init__(self, RuntimeCore runtime not None, name, workers, *, is_remote):
        self.runtime, self.name, self.is_remote = runtime, name, is_remote
        self.workers = self.concurrency = workers

    def start(self):
        """Hook, called by each spawn until a call has succeeded. An exception refuses that spawn."""
        raise NotImplementedError

    def submit(self, task, is_high, work):
        """Hook: take a new task. An exception fails it."""
        raise NotImplementedError

    def interrupt(self, task):
        """Hook: a task that has been claimed has been asked to cancel."""
        raise NotImplementedError

    def stop(self, deadline):
        """Hook: end the backend's threads and processes, or raise TimeoutError."""
        raise NotImplementedError

    def places(self, locate):
        """Hook, for dump: locate(coroutine) for each task that the backend can find, by task."""
        return {}

    def processes(self):
        """Hook, for stats and dump: (ProcessStats, task or None) for each worker process."""
        return []

    cdef int accept(self, BaseTask task) except -1:
        if task.kind == NOGIL_WORK:
            raise ValueError(f"native tasks run on thread queues, and {self.name!r} is not one")
        if self.is_remote and task.kind > CALL_TUPLE:
            raise TypeError(f"queue {self.name!r} runs its work elsewhere, and a coroutine or awaitable cannot be "
                            "pickled; pass a function and its arguments")
        if not atomics.load(&self.started):
            self.start()
            atomics.store(&self.started, True)
        return 0

    cdef bint push_new(self, BaseTask task, int where, work) noexcept:
        try:
            self.submit(task, task.flags & HIGH_PRIORITY != 0, work)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                interrupt_main()
            if state.claim_unstarted(&task.state, False):
                abandon(task, error)
        return True

    cdef void on_cancel(self, BaseTask task) noexcept:
        if self.generation == generation:
            call_logged(self.interrupt, task)

    def claim(self, BaseTask task not None):
        """Start a task: (work, args, context), where args is None for an awaitable. None if it was cancelled."""
        if state.pop(&task.state) != state.START:
            return None
        if type(task) is LimitedTask:
            task.on_start()
        work, keywords = work_of(task), keywords_of(task)
        return work if keywords is None else partial(work, **keywords), args_of(task), as_context(task.context)

    def resolve(self, BaseTask task not None, value):
        check_claimed(task)
        end_claimed(task, value, None)

    def reject(self, BaseTask task not None, error not None):
        check_claimed(task)
        if not self.is_remote:  # it has run in the caller's context, and its failure is to be logged in that
            set_variables(task, <object>current_variables(thread_local()))
        end_claimed(task, None, error)

    def is_cancel_requested(self, BaseTask task not None):
        return has(task, state.CANCEL)

    def has_time_limit(self, BaseTask task not None):
        return type(task) is LimitedTask

    def has_timed_out(self, BaseTask task not None):
        return type(task) is LimitedTask and (<LimitedTask>task).has_timed_out

    def decimal_settings(self, BaseTask task not None):
        """Of a task that it has claimed."""
        return decimal_settings(task.context)

    def adopt_thread(self, current_task=None):
        """Make the calling thread the runtime's. It serves the whole queue, so a blocking fastq call on it raises.

        If tasks run on it, current_task() returns the one that is running.
        """
        cdef ThreadLocal tls = thread_local()
        tls.owned_runtime = self.runtime
        tls.runtime = <PyObject*>self.runtime
        tls.foreign_task, tls.must_not_block = current_task, True

    def spawn(self, work, tuple args, bint is_high):
        return spawn_call(self, work, args, is_high, BACK)

    def record_step(self, BaseTask task not None, start, end):
        record_step(task, start, end, os.thread_id())


cdef inline tuple args_of(BaseTask task):
    """Of a task that the caller has claimed. None unless it is a call."""
    if task.kind >= CALL_TUPLE:
        return <tuple>task.args[0] if task.kind == CALL_TUPLE else None
    if task.kind == CALL_2:
        return <object>task.args[0], <object>task.args[1]
    return (<object>task.args[0],) if task.kind == CALL_1 else ()


cdef inline dict keywords_of(BaseTask task):
    return <dict>task.args[1] if task.kind == CALL_TUPLE and task.args[1] != NULL else None


cdef int check_claimed(BaseTask task) except -1:
    if state.read(&task.state) & (state.RUNNING | state.DONE) != state.RUNNING:
        raise RuntimeError("only a task that has been claimed can be ended, and only once")
    return 0
