# The task object and its handle. Uses local, failure and queue; its methods lead on to step and join.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint32_t, uintptr_t

cimport fastq._parts.capi as capi
cimport fastq._parts.links as links
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync

from asyncio import CancelledError
from types import GenericAlias

from fastq._errors import TaskCancelled

# What a task's work is.
cdef enum:
    CALL_0
    CALL_1
    CALL_2
    CALL_TUPLE  # args[0] is the tuple, and args[1] the keywords, if any
    AWAITABLE   # not yet asked for its iterator
    COROUTINE   # or any iterator that __await__ returned
    NATIVE

# Facts about a task that are settled before anyone else can see it.
cdef enum:
    HELD = 1       # by its thread queue (rule 5 of state.pxd)
    COUNTED = 2    # against its queue's capacity until it starts
    VERBATIM = 4   # an Executor's: whatever the call returns or raises is the outcome
    URGENT = 8     # HIGH, on a queue that takes a priority
    UNTRACKED = 16  # by the GC until it ends, since its queue keeps it alive anyway

# One who waits, in the list of a task or a primitive. Written under that list's guard.
cdef struct Waiter:
    links.Link link
    PyObject* waker  # borrowed from the Wait, which outlives its place in the list
    bint signalled   # taken off the list by the other side
    bint shielded


@cython.trashcan(True)
@cython.no_gc_clear
cdef class BaseTask(Wakeable):
    cdef uint32_t state
    cdef sync.Lock lock   # guards waiters
    cdef uint8_t kind
    cdef uint8_t traits
    cdef uint8_t streak   # steps in a row that went to the front, its ancestors' included
    cdef Shard shard
    cdef links.Link registered
    cdef links.Link* waiters
    cdef object work      # or, once it is DONE, the value or Failure
    cdef PyObject* callee  # of a call: borrowed from work, or from label
    cdef PyObject* args[2]  # owned
    cdef PyObject* context  # owned: a Context's variables, or the Context itself if a Token refers to it
    cdef object label
    cdef uintptr_t spawner  # an identity, only ever compared
    cdef object __weakref__

    def __dealloc__(self):
        if self.registered.previous != NULL:
            sync.guard(&self.shard.lock)
            links.remove(&self.shard.tasks, &self.registered)
            sync.unguard(&self.shard.lock)
        elif self.traits & UNTRACKED and self.kind == COROUTINE:
            close_logged(self.work)  # its spawn was refused, and that error says it all
        drop_inputs(self)
        capi.xdecref(self.args[0])
        capi.xdecref(self.args[1])

    cdef void wake(self) noexcept:
        wake_task(self, BACK)

    cdef PyObject* waiting_task(self) noexcept:
        return <PyObject*>self

    cdef void settle(self) noexcept:
        """Complete the outcome of a task that finished without the GIL."""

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


cdef inline bint has(BaseTask task, uint32_t flags) noexcept nogil:
    return state.read(&task.state) & flags != 0


cdef inline bint is_done(BaseTask task) noexcept nogil:
    return has(task, state.DONE)


cdef inline BaseQueue queue_of(BaseTask task):
    return task.shard.queue


cdef inline object work_of(BaseTask task):
    return <object>task.callee if task.kind <= CALL_TUPLE else task.work


cdef inline bint is_orphan(BaseTask task) noexcept:
    return task.shard.queue.generation != generation


cdef inline void drop_inputs(BaseTask task) noexcept:
    drop_args(task)
    capi.clear(task.context)


cdef inline void drop_args(BaseTask task) noexcept:
    for i in range(2):
        if task.args[i] != NULL and not stays(task.args[i]):
            capi.clear(task.args[i])


cdef inline bint stays(PyObject* argument) noexcept:
    """Whether the task keeps it to the end, for the spawner's thread to free.

    A number that a worker frees becomes that worker's scratch number. Its neighbour in memory, the next task's
    argument, becomes another worker's, and the two then fight over one cache line in all their arithmetic.
    """
    return not capi.GIL and capi.is_small_number(argument)


cdef object cancellation_of(BaseTask task):
    task.settle()
    return TaskCancelled(f"task {label_text(task.label)!r} was cancelled")


cdef object error_of(BaseTask task):
    """Of a task that is done."""
    if has(task, state.CANCELLED):
        raise cancellation_of(task)
    task.settle()
    return (<Failure>task.work).retrieve() if has(task, state.FAILED) else None


cdef inline object unwrap(BaseTask task):
    if has(task, state.FAILED | state.CANCELLED):
        raise error_of(task)
    if task.kind == NATIVE:
        task.settle()
    return task.work


cdef str describe_state(BaseTask task):
    cdef uint32_t now = state.read(&task.state)
    if now & state.DONE:
        return "cancelled" if now & state.CANCELLED else "failed" if now & state.FAILED else "completed"
    return "running" if now & state.RUNNING else "queued" if now & state.READY else "waiting"


@cython.no_gc_clear
cdef class Task(BaseTask):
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

    def cancel(self):
        """Ask it to stop. False if it has finished already."""
        return cancel_task(self, 0)

    def cancelled(self):
        """Whether it has ended by being cancelled."""
        return is_done(self) and has(self, state.CANCELLED)

    def detach(self):
        """Make it a background task, which shutdown cancels rather than waits for."""
        cdef uint32_t old = state.mark(&self.state, state.DETACHED)
        if old & state.FAILED:
            self.settle()
            (<Failure>self.work).report()

    def cancel_on_drop(self):
        """A handle that cancels the task when it is dropped, or at shutdown, unless it was detached."""
        cdef CancelOnDrop handle = CancelOnDrop.__new__(CancelOnDrop)
        handle.task = self
        state.mark(&self.state, state.GUARDED)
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
            cancel_dropped(self.task, local())

    def __repr__(self):
        return f"{self.task!r}.cancel_on_drop()"


cdef int cancel_dropped(Task task, Local here) except -1:
    """Its arguments may hold another such handle, and so on, so past some depth this queues instead of recursing."""
    here.dropped.append(task)
    if here.drop_depth < 50:
        here.drop_depth += 1
        while here.dropped:
            cancel_task(here.dropped.pop(), state.CANCEL)
        here.drop_depth -= 1
    return 0


cdef inline Task as_task(item):
    """The task behind a handle of either kind, or None."""
    if isinstance(item, Task):
        return <Task>item
    return (<CancelOnDrop>item).task if type(item) is CancelOnDrop else None


cdef BaseTask running_task(Local here):
    if here.step != NULL and (here.step.spawned != NULL or here.guest is None):
        return <BaseTask>(here.step.spawned if here.step.spawned != NULL else here.step.task)
    return here.guest() if here.guest is not None else None


def current_task():
    """The task that is running this code, or None."""
    task = running_task(local())
    return task if isinstance(task, Task) else None


def check_cancelled():
    """Raise CancelledError if the current task has been asked to cancel. For long plain calls."""
    cdef BaseTask task = running_task(local())
    if task is not None and has(task, state.CANCEL):
        raise CancelledError
