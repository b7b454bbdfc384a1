# Tasks with no runtime: prepare and block_on.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.task.state as state

from sys import get_asyncgen_hooks, set_asyncgen_hooks
from types import AsyncGeneratorType

cdef tuple generator_hooks = (None, None)  # for the async generators that begin under block_on


cdef Task new_local_task(work, BaseQueue queue):
    cdef Task task = new_task(thread_local(), <PyObject*>work, NULL, 0)
    capi.enable_try_incref(<PyObject*>task)
    task.shard = new_shard(queue)
    capi.PyObject_GC_Track(<void*>task)
    return task


cdef void run_once(BaseTask task, bint abandoned) noexcept:
    """Use a task's entry: step the task, or cancel it if the entry has been abandoned."""
    cdef state.Next action = state.pop(&task.state)
    if action != state.START and action != state.RUN:
        return
    if abandoned:
        abandon(task, None)
    else:
        step_nested(task, thread_local(), action == state.START)


@cython.final
cdef class CustomQueue(BaseQueue):
    cdef object schedule

    cdef bint push(self, BaseTask task, int where) noexcept:
        if self.generation != generation:
            return True  # it is the parent process's
        try:
            if is_timer_driver():
                call_off_driver(schedule_logged, task)
            else:
                call_without_recursion(schedule_logged, task)  # schedule may run it at once, and it may yield again
        except MemoryError:
            return False
        return True

    cdef int hand_out(self, BaseTask task) except -1:
        cdef Runnable runnable = new_runnable(task)
        try:
            self.schedule(runnable)
        except BaseException:
            runnable.drop()  # now, since the traceback may keep it for long
            raise
        return 0


cdef void schedule_logged(task) noexcept:
    cdef CustomQueue queue = <CustomQueue>(<BaseTask>task).shard.queue
    try:
        queue.hand_out(task)
    except BaseException as error:
        report_callback(queue.schedule, error)


@cython.final
@cython.no_gc_clear
cdef class Runnable:
    """The right to poll a task once. Dropping it unused cancels the task."""

    cdef BaseTask task
    cdef uint8_t used
    cdef object __weakref__

    def run(self):
        """Poll the task once, on this thread."""
        run_once(self.use(), False)

    def schedule(self):
        """Give the right to the task's schedule function."""
        task = self.use()
        (<CustomQueue>task.shard.queue).hand_out(task)

    def __del__(self):
        self.drop()

    cdef BaseTask use(self):
        if atomics.swap8(&self.used, True):
            raise RuntimeError("a Runnable can be used only once")
        task, self.task = self.task, None
        return task

    cdef void drop(self) noexcept:
        if not atomics.swap8(&self.used, True):
            task, self.task = self.task, None
            run_once(task, True)


cdef Runnable new_runnable(BaseTask task):
    cdef Runnable runnable = Runnable.__new__(Runnable)
    runnable.task = task
    return runnable


def prepare(work, schedule):
    """Make a task with no runtime: (runnable, task). Each wake calls schedule with a Runnable."""
    if not callable(schedule):
        discard(work)
        raise TypeError(f"schedule must be callable, not {type(schedule).__name__}")
    cdef CustomQueue queue = CustomQueue.__new__(CustomQueue)
    queue.schedule = schedule
    task = new_local_task(work, queue)
    return new_runnable(task), task


@cython.final
cdef class CallerQueue(BaseQueue):
    cdef ThreadLocal caller

    cdef bint push(self, BaseTask task, int where) noexcept:
        self.caller.wake()
        return True


@cython.final
@cython.no_gc
cdef class Scheduled(Wait):
    """Waits until the task of a block_on wants a step, or is done."""

    cdef BaseTask task

    cdef object poll(self):
        return None if has(self.task, state.QUEUED | state.DONE) else NOT_YET


cdef int drive(BaseTask task) except -1:
    cdef Scheduled scheduled
    while not is_done(task):
        scheduled = Scheduled.__new__(Scheduled)
        scheduled.task = task
        block(scheduled, None)
        run_once(task, False)
    return 0


def set_generator_hooks(firstiter, finalizer):
    """Call once, at import."""
    global generator_hooks
    generator_hooks = firstiter, finalizer


cdef int adopt_generator(awaitable) except -1:
    """In block_on(anext(generator)), the generator has looked for hooks before block_on could set them."""
    if type(awaitable).__name__ in ("async_generator_asend", "async_generator_athrow", "anext_awaitable"):
        for each in referents(awaitable)[:1]:
            if type(each) is not AsyncGeneratorType:
                return adopt_generator(each)
            generator_hooks[0](each)
            capi.set_finalizer(each, generator_hooks[1])
    return 0


def block_on(awaitable):
    """Drive an awaitable on this thread, parked while it waits, and return its value."""
    if as_task(awaitable) is not None:
        return awaitable.join()
    check_items((awaitable,), "block_on")
    cdef CallerQueue queue = CallerQueue.__new__(CallerQueue)
    queue.caller = thread_local()
    if queue.caller.must_not_block:
        discard(awaitable)
        check_may_block(queue.caller)
    task = new_local_task(awaitable, queue)
    hooks = get_asyncgen_hooks()
    if hooks.finalizer is None:
        adopt_generator(awaitable)
    # Hooks that are ours already are not put back later, since with greenlets the call that set them may end first.
    sets_hooks = queue.caller.worker == NULL and hooks != generator_hooks
    if sets_hooks:
        set_asyncgen_hooks(*generator_hooks)
    try:
        drive(task)
    except BaseException:  # Ctrl-C: let it clean up
        cancel_task(task, 0)
        drive(task)
        raise
    finally:
        if sets_hooks:
            set_asyncgen_hooks(*hooks)
    return unwrap(task)
