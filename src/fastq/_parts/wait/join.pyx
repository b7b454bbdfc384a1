# Waiting for one task, and calling back when it is done.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.join_backoff as join_backoff
cimport fastq._parts.task.state as state
cimport fastq._parts.util.spin as spin
from fastq._parts.sched.run_queue cimport RunQueue

from types import GenericAlias


cdef bint watch(BaseTask task, Waiter* waiter, Wakeable waker, bint in_front) noexcept:
    """Have waker woken when the task is done, or return False if it is. Callbacks may be slow, so waits go in front."""
    spin.lock_object(&task.lock)
    cdef bint in_time = not state.mark(&task.state, state.WAITED) & state.DONE
    if in_time:
        add_waiter(&task.waiters, waiter, <PyObject*>waker, in_front)
    spin.unlock_object(&task.lock)
    if task.shard.queue.is_polled and in_time and type(waker) is not LoopWaker:  # a loop polls later
        task.shard.queue.stop_polling()
    return in_time


cdef inline bint unwatch(BaseTask task, Waiter* waiter) noexcept:
    """False if the waker has been signalled already."""
    return leave_list(&task.lock, &task.waiters, waiter)


cdef int check_joinable(BaseTask task, ThreadLocal tls) except -1:
    cdef StepFrame* frame = tls.frames
    if is_from_parent_process(task):
        raise RuntimeError(f"task {label_text(task.label)!r} belongs to the process that this one was forked from")
    while frame != NULL and frame.task != <PyObject*>task:
        frame = frame.next
    if frame != NULL or tls.foreign_task is not None and tls.foreign_task() is task:
        raise RuntimeError(f"task {label_text(task.label)!r} cannot wait for itself")
    return 0


@cython.final
@cython.no_gc_clear
cdef class Join(Wait):
    cdef BaseTask task
    cdef object handle  # kept alive for the wait
    cdef bint unwraps   # it gives the task's value or raises its error, and does not just wait
    cdef Waiter waiter

    cdef object poll(self):
        if not is_done(self.task):
            if self.waker is None or self.pinned:
                return NOT_YET
            check_joinable(self.task, thread_local())
            self.pin()
            if watch(self.task, &self.waiter, self.waker, True):
                if type(self.waker) is ThreadLocal:
                    self.task.wake_directly(<ThreadLocal>self.waker)
                if not is_done(self.task):
                    return NOT_YET
        return unwrap(self.task) if self.unwraps else None

    cdef void release(self) noexcept:
        if self.pinned:
            unwatch(self.task, &self.waiter)

    cdef void on_cancel(self) noexcept:
        if not self.waiter.shielded:
            cancel_task(self.task, state.CANCEL)

    cdef int run_inline(self, ThreadLocal tls) except -1:
        run_inline(self.task, tls)
        return 0

    cdef BaseTask awaited_task(self):
        return self.task

    cdef bint is_brief(self) noexcept:
        return self.task.shard.queue.run_queue != NULL or self.task.shard.queue.is_polled

    cdef BaseQueue polled_queue(self):
        return self.task.shard.queue if self.task.shard.queue.is_polled else None

    def __dealloc__(self):
        self.phase = ENDED  # its task runs anyway, so not awaiting it is no mistake


cdef inline Join new_join(BaseTask task, bint shielded):
    cdef Join join = Join.__new__(Join)
    join.task = task
    join.unwraps = True
    join.waiter.shielded = shielded
    return join


cdef inline bint block_until_done(BaseTask task, timeout) except -1:
    """False after timeout."""
    cdef Join join = new_join(task, True)
    join.unwraps = False
    return block(join, timeout) is not NOT_YET


cdef inline int wait_for_task(BaseTask task, timeout) except -1:
    """Block until the task is done, or raise TimeoutError."""
    if timeout is None and is_done(task):
        return 0
    cdef ThreadLocal tls = thread_local()
    cdef RunQueue* queue = task.shard.queue.run_queue
    cdef int64_t delay
    if timeout is None and tls.worker != NULL:
        if run_inline(task, tls) and is_done(task):  # block would do this too, after making a Join
            return 0
    elif timeout is None and queue != NULL and not tls.must_not_block:
        delay = join_backoff.delay(&tls.join_backoff, queue, &scheduler.cpus)
        if delay:
            park_thread(tls, os.now() + delay)
    if not block_until_done(task, timeout):
        check_joinable(task, tls)
        raise TimeoutError(f"task {label_text(task.label)!r} is not done after {timeout} s")
    return 0


@cython.no_gc_clear
cdef class JoinHandle(BaseTask):
    """A task that Python code can wait for: a Task, or an Executor's future."""

    def done(self):
        """Whether it has returned, failed or been cancelled."""
        return is_done(self)

    def result(self, timeout=None):
        """Block for the value, or raise the task's exception. TimeoutError leaves the task alone."""
        wait_for_task(self, timeout)
        return unwrap(self)

    def exception(self, timeout=None):
        """Block until it is done. Its exception, or None."""
        wait_for_task(self, timeout)
        return error_of(self)

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)


@cython.final
@cython.no_gc_clear
cdef class Callback(Wakeable):
    """Calls fn(argument) when a task is done. It owns a reference to itself while it is in the task's list."""

    cdef BaseTask task
    cdef object fn
    cdef object argument
    cdef LoopWaker on_loop  # if it is to run on an event loop
    cdef Waiter waiter

    cdef void wake(self) noexcept:
        if self.on_loop is not None:
            self.on_loop.wake()
        else:
            call_logged(self.fn, self.argument)
        capi.decref(<PyObject*>self)

    def remove(self):
        """False if it is too late."""
        if not unwatch(self.task, &self.waiter):
            return False
        capi.decref(<PyObject*>self)
        return True


cdef Callback add_callback(BaseTask task, fn, argument, loop, bint in_front=False):
    if not callable(fn):
        raise TypeError(f"a done callback must be callable, not {type(fn).__name__}")
    cdef Callback callback = Callback.__new__(Callback)
    capi.enable_try_incref(<PyObject*>callback)
    callback.task = task
    callback.fn = fn
    callback.argument = argument
    if loop is not None:
        callback.on_loop = new_loop_waker(thread_local(), loop)
        callback.on_loop.add_done_callback(call_as_callback)
        callback.on_loop.argument = fn, argument
    elif not in_front:
        state.mark(&task.state, state.HAS_CALLBACK)
    capi.incref_shared(<PyObject*>callback)
    if not watch(task, &callback.waiter, callback, in_front):
        callback.wake()
    return callback


def call_as_callback(call):
    call_logged(call[0], call[1])


cdef Py_ssize_t remove_callback(BaseTask task, fn) except -1:
    cdef RefVector callbacks = new_ref_vector()
    spin.lock_object(&task.lock)
    cdef Waiter* waiter = first_waiter(&task.waiters)
    while waiter != NULL:
        if type(<object>waiter.waker) is Callback:
            push_ref(&callbacks, waiter.waker)
        waiter = next_waiter(&task.waiters, waiter)
    spin.unlock_object(&task.lock)
    return sum([callback.remove() for callback in refs_to_list(&callbacks) if (<Callback>callback).fn == fn])
