# Queues whose work runs on something else: an event loop, a process pool or an executor. Uses task, step and spawn.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.state as state
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

from _thread import interrupt_main
from contextvars import Context
from functools import partial


@cython.no_gc_clear
cdef class Engine(BaseQueue):
    """The subclass defines workers, start(), submit(task, urgent, work), interrupt(task) and stop(timeout).

    It keeps each task alive, claims it, and then resolves or rejects it. A remote one defines map_batch too.
    """

    cdef word started

    def __init__(self, Scheduler scheduler not None, name, *, remote):
        self.scheduler, self.name, self.takes_priority = scheduler, name, remote

    @property
    def remote(self):
        return self.takes_priority

    cdef int accept(self, BaseTask task) except -1:
        if task.kind == NATIVE:
            raise ValueError(f"native tasks run on thread queues, and {self.name!r} is not one")
        if self.takes_priority and task.kind > CALL_TUPLE:
            raise TypeError(f"queue {self.name!r} runs its work elsewhere, and a coroutine or awaitable cannot be "
                            "pickled; pass a function and its arguments")
        if not atomics.load(&self.started):
            (<object>self).start()
            atomics.store(&self.started, True)
        return 0

    cdef void submit_new(self, BaseTask task, bint urgent, work) noexcept:
        try:
            (<object>self).submit(task, urgent, work)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                interrupt_main()
            if state.claim_unstarted(&task.state, False):
                abandon(task, error)

    cdef void tell_cancelled(self, BaseTask task) noexcept:
        if self.generation == generation:
            call_logged((<object>self).interrupt, task)

    def claim(self, BaseTask task not None):
        """Start a task: (work, args, context), where args is None for an awaitable. None if it was cancelled."""
        if state.pop(&task.state) != state.START:
            return None
        leave_room(task)
        work, args, context = work_of(task), None, Context()
        if task.kind == CALL_TUPLE:
            args = <object>task.args[0]
            if task.args[1] != NULL:
                work = partial(work, **<dict>task.args[1])
        elif task.kind < CALL_TUPLE:
            args = tuple([<object>task.args[i] for i in range(task.kind)])
        cdef PyObject** variables = capi.context_vars(<PyObject*>context)
        variables[0], task.context = task.context, variables[0]
        return work, args, context

    def resolve(self, BaseTask task not None, value):
        check_claimed(task)
        finish(task, local(), new_reference(value), 0, BACK)

    def reject(self, BaseTask task not None, error):
        check_claimed(task)
        finish_with_error(task, local(), error)

    def frame_of(self, task):
        """For dump: the coroutine that runs the task, if there is one."""
        return None

    def cancel_asked(self, BaseTask task not None):
        return has(task, state.CANCEL)

    def adopt_thread(self, current):
        """Make this thread the runtime's. On a loop's thread, current() returns the task that is running."""
        cdef Local here = local()
        here.employer = self.scheduler
        here.scheduler = <PyObject*>self.scheduler
        here.guest = current

    def spawn(self, work, tuple args, bint urgent):
        return spawn_call(self, work, args, urgent, BACK)

    def record_step(self, BaseTask task not None, start, end):
        record_step(task, start, end, system.thread_id())


cdef int check_claimed(BaseTask task) except -1:
    if state.read(&task.state) & (state.RUNNING | state.DONE) != state.RUNNING:
        raise RuntimeError("only a task that has been claimed can be ended, and only once")
    return 0
