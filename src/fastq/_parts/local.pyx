# What can be woken, and each thread's own state.
cimport cython
from cpython.object cimport PyObject
from libc.math cimport isnan
from libc.stdint cimport int64_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.gil as gil
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

from fastq._cpus import usable_cpus

cdef enum:
    SHARDS = 64  # of whatever every thread would otherwise contend for
    BUDGET = 128  # awaits that may be ready at once before the task yields anyway

cdef gil.Machine machine
machine.gil = capi.gil_word()
machine.cpus = usable_cpus()

cdef word threads_seen = 0
cdef int generation = 0  # how many forks lie behind this process


cdef class Wakeable:
    """A task, a parked thread, an asyncio task, or something that passes the news on."""

    cdef void wake(self) noexcept:
        """Call with no guard held. Any wake may be spurious."""

    cdef PyObject* heed(self, BaseTask task) noexcept:
        """Whom to wake, if anyone, now that task is done. Borrowed, and called under its guard."""
        return <PyObject*>self

    cdef PyObject* waiting_task(self) noexcept:
        """The task that waits through this, if any. Borrowed, and called under a guard."""
        return NULL


cdef inline void wake_and_drop(PyObject* waker) noexcept:
    if waker != NULL:
        (<Wakeable>waker).wake()
        capi.decref(waker)


# A task that is being stepped. It lives on the C stack, and all its references are borrowed.
cdef struct Step:
    PyObject* task
    PyObject* context
    PyObject* spawned  # the innermost task that belongs to a runtime, so skipping block_on and prepare
    Step* outer
    int depth


@cython.final
@cython.no_gc
cdef class Local(Wakeable):
    """One thread's state. Other threads may only wake it."""

    cdef Step* step
    cdef crew.Worker* worker    # if it is one
    cdef crew.Worker* tidying   # in its place, while an idle worker runs finalizers
    cdef PyObject* scheduler    # of the runtime that it works for; the thread's main function owns the reference
    cdef object employer        # or else this does
    cdef PyObject* context      # owned: an idle Context, lent to each step
    cdef PyObject* initial_vars  # owned: what a worker's initializer left in its context
    cdef PyObject* select       # borrowed: the Select that is polling an item
    cdef int budget
    cdef int shard
    cdef int64_t joined_at      # when a join last had to wait while every CPU was busy,
    cdef word taken_by_then     # and how far its queue had got
    cdef bint spawns_far        # its tasks mostly end on other threads
    cdef bint is_clock
    cdef bint is_broken         # a worker whose initializer failed
    cdef bint is_niced          # and so are any threads that it starts
    cdef list dropped           # tasks whose CancelOnDrop has gone
    cdef int drop_depth
    cdef object guest           # on a LoopQueue's thread: returns the current task
    cdef tuple callee           # holds the last lasting function that it spawned
    cdef object inbox           # a weak reference to that of the last loop that waited here
    cdef object default         # the default runtime, as of default_version
    cdef word default_version
    cdef char[64] padding
    cdef sync.Parker parker
    cdef word woken_by_high

    cdef void wake(self) noexcept:
        cdef Local waker = <Local>system.thread_slot if system.thread_slot != NULL else self
        if capi.GIL and waker.worker != NULL and waker.worker.lane.queue.urgent:
            atomics.store_relaxed(&self.woken_by_high, True)
            atomics.store_relaxed(&machine.summoned, True)
        sync.unpark(&self.parker)

    def __dealloc__(self):
        capi.xdecref(self.context)
        capi.xdecref(self.initial_vars)


@cython.final
@cython.no_gc
cdef class Tenancy:
    """Ends with its thread's state, while a waker elsewhere may keep the Local a little longer."""

    cdef Local here

    def __dealloc__(self):
        if system.thread_slot == <void*>self.here:  # after a fork, another thread clears it up
            system.thread_slot = NULL


cdef inline Local local():
    return <Local>system.thread_slot if system.thread_slot != NULL else new_local()


cdef inline crew.Worker* this_worker() noexcept:
    return (<Local>system.thread_slot).worker if system.thread_slot != NULL else NULL


cdef Local new_local():
    cdef Local here = Local.__new__(Local)
    cdef PyObject* owner = capi.PyThreadState_GetDict()
    if owner == NULL:
        raise MemoryError
    here.budget = BUDGET
    here.spawns_far = True
    here.dropped = []
    here.shard = 0 if capi.GIL else atomics.add(&threads_seen, 1) % SHARDS
    cdef Tenancy tenancy = Tenancy.__new__(Tenancy)
    tenancy.here = here
    here = (<Tenancy>(<dict>owner).setdefault("fastq", tenancy)).here
    system.thread_slot = <void*>here
    return here


cdef inline int64_t nanoseconds(double seconds) except -1:
    if isnan(seconds):
        raise ValueError("a length of time cannot be NaN")
    return system.FOREVER if seconds > 4e9 else <int64_t>(seconds * 1e9) + 1 if seconds > 0 else 0


cdef int64_t deadline_after(seconds) except -1:
    cdef int64_t length = system.FOREVER if seconds is None else nanoseconds(seconds)
    return length if length == system.FOREVER else system.now() + length


# Running bytecode is what lets CPython switch threads, pause for the GC and free what other threads dropped.
cdef object run_bytecode = eval("lambda: None", {})
