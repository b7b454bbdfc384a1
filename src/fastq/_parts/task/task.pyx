# The task object: its fields, what a subclass may change about it, and how its outcome is read.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint32_t, uintptr_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.task.state as state
cimport fastq._parts.util.links as links
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.worker_loop cimport Worker

from asyncio import CancelledError

from fastq._errors import TaskCancelled

# What a task's work is.
cdef enum:
    CALL_0
    CALL_1
    CALL_2
    CALL_TUPLE  # args[0] is the tuple, and args[1] the keywords, if any
    AWAITABLE   # not yet asked for its iterator
    COROUTINE   # or any iterator that __await__ returned
    NOGIL_WORK  # the subclass's run_nogil does it

# Flags that are set before another thread can see the task.
cdef enum:
    QUEUE_OWNED = 1       # its thread queue keeps a reference to it (rule 5 of state.pxd)
    COUNTED = 2           # against its queue's capacity; cleared by whoever starts or ends it
    HIGH_PRIORITY = 4     # on a queue that has both priorities
    UNTRACKED = 8         # by the GC until it ends, since its queue keeps it alive anyway
    TRACK_WHEN_DONE = 16  # whatever its outcome is, since it can refer to other objects too


@cython.trashcan(True)
@cython.no_gc_clear
cdef class BaseTask(Wakeable):
    cdef uint32_t state
    cdef spin.Lock lock      # for waiters
    cdef uint8_t kind
    cdef uint8_t flags
    cdef uint8_t lifo_polls  # steps in a row that went to the front, its ancestors' included
    cdef Shard shard
    cdef links.Link registered
    cdef WaitList waiters
    cdef object work         # or, once it is DONE, the value or Failure
    cdef PyObject* callee    # of a call: borrowed from work, or from label
    cdef PyObject* args[2]   # owned
    cdef PyObject* context   # owned: a Context's variables, or the Context itself if a Token refers to it
    cdef object label
    cdef uintptr_t spawner   # an identity, only ever compared
    cdef object __weakref__

    def __dealloc__(self):
        if self.registered.previous != NULL:
            spin.lock_object(&self.shard.lock)
            unregister(self.shard, &self.registered)
            spin.unlock_object(&self.shard.lock)
        elif self.flags & UNTRACKED and self.kind == COROUTINE:
            close_logged(self.work)  # its spawn was refused, and that error says it all
        drop_inputs(self)
        capi.xdecref(self.args[0])
        capi.xdecref(self.args[1])

    cdef void wake(self) noexcept:
        wake_task(self, BACK)

    cdef PyObject* waiting_task(self) noexcept:
        return <PyObject*>self

    # A subclass may change how a task runs and ends through these three.

    cdef void on_start(self) noexcept:
        """Called before the first step."""

    cdef bint goes_on_with(self, result) except -1:
        """Whether a call that returned this awaitable goes on to run it."""
        return is_coroutine(result)

    cdef object failure_for(self, error):
        """The Failure of a task that raised error, or None if that counts as being cancelled."""
        if isinstance(error, CancelledError) or isinstance(error, TaskCancelled) and has(self, state.CANCEL):
            return None
        return new_failure(raisable(error), self)

    # A subclass whose kind is NOGIL_WORK defines these three.

    cdef void run_nogil(self, Worker* worker, word entry) noexcept nogil:
        """Use one of the task's entries, on a worker that is detached."""

    cdef void make_outcome(self) noexcept:
        """Make the outcome of a task that is DONE readable. Any thread may call it, any number of times."""

    cdef void wake_directly(self, ThreadLocal joiner) noexcept:
        """A thread is about to block for the task, and could be unparked without the GIL."""


cdef inline bint has(BaseTask task, uint32_t bits) noexcept nogil:
    return state.read(&task.state) & bits != 0


cdef inline bint is_done(BaseTask task) noexcept nogil:
    return has(task, state.DONE)


cdef inline BaseQueue queue_of(BaseTask task):
    return task.shard.queue


cdef inline object work_of(BaseTask task):
    return <object>task.callee if task.kind <= CALL_TUPLE else task.work


cdef inline bint is_from_parent_process(BaseTask task) noexcept:
    return task.shard.queue.generation != generation


cdef inline void drop_inputs(BaseTask task) noexcept:
    drop_args(task)
    capi.clear(task.context)


cdef inline void drop_args(BaseTask task) noexcept:
    for i in range(2):
        if task.args[i] != NULL and not is_freed_by_spawner(task.args[i]):
            capi.clear(task.args[i])


cdef inline bint is_freed_by_spawner(PyObject* argument) noexcept:
    """Whether a task keeps this argument until the task itself is freed, which is mostly on the spawner's thread.

    A number that a worker frees goes to that worker's free list, and is reused for its arithmetic. Its neighbour in
    memory, the next task's argument, goes to another worker's, and the two workers then fight over one cache line.
    """
    return capi.FREE_THREADED and capi.is_small_number(argument)


cdef object cancellation_of(BaseTask task):
    task.make_outcome()
    return TaskCancelled(f"task {label_text(task.label)!r} was cancelled")


cdef object error_of(BaseTask task):
    """The exception of a task that is done, or None. Raises TaskCancelled if it was cancelled."""
    if has(task, state.CANCELLED):
        raise cancellation_of(task)
    task.make_outcome()
    return (<Failure>task.work).retrieve() if has(task, state.FAILED) else None


cdef inline object unwrap(BaseTask task):
    """The value of a task that is done, or else raise its exception."""
    if has(task, state.FAILED | state.CANCELLED):
        raise error_of(task)
    if task.kind == NOGIL_WORK:
        task.make_outcome()
    return task.work


cdef void report_failure(BaseTask task) noexcept:
    """Log the exception of a task that has FAILED, unless somebody has seen it."""
    task.make_outcome()
    (<Failure>task.work).report()


cdef str describe_state(BaseTask task):
    cdef uint32_t now = state.read(&task.state)
    if now & state.DONE:
        return "cancelled" if now & state.CANCELLED else "failed" if now & state.FAILED else "completed"
    if now & state.RUNNING:
        return "queued" if queue_of(task).is_waiting(task) else "running"
    return "queued" if now & state.NOTIFIED else "waiting"


cdef BaseTask running_task(ThreadLocal tls):
    """A runtime's task, if one is running on this thread, and else any task of block_on or prepare."""
    cdef StepFrame* frame = current_step(tls)
    if frame != NULL and (frame.spawned != NULL or tls.foreign_task is None):
        return <BaseTask>(frame.spawned if frame.spawned != NULL else frame.task)
    return tls.foreign_task() if tls.foreign_task is not None else None
