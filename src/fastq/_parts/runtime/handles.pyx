# The handles that users hold, and the current task.
cimport cython
from libc.stdint cimport uint32_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.task.state as state

from asyncio import CancelledError

import _fastq_worker


@cython.no_gc_clear
cdef class Task(JoinHandle):
    """The handle of spawned work. Dropping it leaves the work running."""

    @property
    def name(self):
        """The name that spawn was given, else that of the function."""
        return label_text(self.label)

    @property
    def queue(self):
        """The name of its queue; None for a task from prepare."""
        return queue_of(self).name

    def join(self, timeout=None):
        """Block for the value, or raise the task's exception. TimeoutError leaves the task alone."""
        wait_for_task(self, timeout)
        return unwrap(self)

    def __await__(self):
        return new_join(self, False)

    @property
    def _asyncio_future_blocking(self):
        watch_for_wrapper(self)

    def cancel(self, *, bint force=False):
        """Ask it to stop. False if it has finished already. With force, a call in a worker process is interrupted."""
        return force_task(self, 0) if force else cancel_task(self, 0)

    def cancelled(self):
        """Whether it has ended by being cancelled."""
        return is_done(self) and has(self, state.CANCELLED)

    def detach(self):
        """Make it a background task, which shutdown cancels rather than waits for."""
        cdef uint32_t old = state.mark(&self.state, state.DETACHED)
        if old & state.FAILED:
            report_failure(self)

    def cancel_on_drop(self):
        """A handle that cancels the task when it is dropped, or at shutdown, unless it was detached."""
        cdef CancelOnDrop handle = CancelOnDrop.__new__(CancelOnDrop)
        handle.task = self
        state.mark(&self.state, state.CANCEL_ON_DROP)
        return handle

    def add_done_callback(self, fn):
        """Call fn(task) when it is done: on this asyncio loop if one is running, else on the finishing thread."""
        add_callback(self, fn, self, running_loop())

    def remove_done_callback(self, fn):
        """Remove every registration of fn, and return how many there were."""
        return remove_callback(self, fn)

    def __repr__(self):
        return f"<fastq.Task {label_text(self.label)!r} {describe_state(self)}>"


@cython.final
@cython.no_gc_clear
cdef class CancelOnDrop:
    """A task's handle that cancels it when dropped."""

    cdef Task task
    cdef object __weakref__

    def __getattr__(self, name):
        return getattr(self.task, name)

    def __await__(self):
        cdef Join join = new_join(self.task, False)
        join.handle = self
        return join

    @property
    def _asyncio_future_blocking(self):
        watch_for_wrapper(self.task)

    def join(self, timeout=None):
        # Not left to __getattr__, whose bound method would let this handle be dropped before the wait.
        return self.task.join(timeout)

    def result(self, timeout=None):
        return self.task.join(timeout)

    def exception(self, timeout=None):
        return self.task.exception(timeout)

    def detach(self):
        self.task.detach()

    def cancel_on_drop(self):
        return self

    def add_done_callback(self, fn):
        add_callback(self.task, fn, self, running_loop())

    def __del__(self):
        if not has(self.task, state.DETACHED):
            # Cancelling frees the task's arguments, which may hold another such handle.
            call_without_recursion(cancel_dropped, self.task)

    def __repr__(self):
        return f"{self.task!r}.cancel_on_drop()"


cdef void cancel_dropped(task) noexcept:
    cancel_task(task, state.CANCEL)


cdef inline Task as_task(item):
    """The task behind a handle of either kind, or None."""
    if isinstance(item, Task):
        return <Task>item
    return (<CancelOnDrop>item).task if type(item) is CancelOnDrop else None


def current_task():
    """The task that is running this code, or None."""
    task = running_task(thread_local())
    return task if isinstance(task, Task) else None


def check_cancelled():
    """Raise CancelledError if the current task has been asked to cancel. For long plain calls."""
    cdef BaseTask task = running_task(thread_local())
    if has(task, state.CANCEL) if task is not None else _fastq_worker.is_cancelled():
        raise CancelledError


def shield(task):
    """Await it for the task's value, without passing on a cancellation. Another awaitable is spawned first."""
    cdef Task target = as_task(task)
    if target is None:
        check_items((task,), "shield")
        target = spawn_item(task, thread_local(), default_queue(thread_local()), NULL, LIFO)
    cdef Join join = new_join(target, True)
    join.handle = task
    capi.PyObject_GC_Track(<void*>join)  # unlike other joins, it may be kept in a variable
    return join


def when_done(handle, fn):
    """Call fn(handle) on the thread that finishes its task. Returns something with remove()."""
    cdef BaseTask task = handle if isinstance(handle, BaseTask) else as_task(handle)
    if task is None:
        raise TypeError(f"expected a fastq task, not {type(handle).__name__}")
    if not is_done(task):
        check_joinable(task, thread_local())
    return add_callback(task, fn, handle, None, True)
