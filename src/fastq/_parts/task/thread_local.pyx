# What can be woken, each thread's own state, and the scheduler state that the whole process shares.
cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t
from libc.stdlib cimport free

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.join_backoff as join_backoff
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.parker as parker
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.worker_loop cimport Worker

from threading import main_thread

from fastq._platform import real_cpus, usable_cpus

cdef extern from "compiler.h":
    """
    static FQ_THREAD_LOCAL void *fq_thread_slot;
    """
    void* thread_slot "fq_thread_slot"

cdef policy.Scheduler scheduler
scheduler.gil_enabled = not capi.FREE_THREADED or is_gil_enabled()
scheduler.gil.locked = find_gil_word()
scheduler.gil.release = <void* (*)() noexcept nogil><void*>capi.PyEval_SaveThread
scheduler.gil.acquire = <void (*)(void*) noexcept nogil><void*>capi.PyEval_RestoreThread
scheduler.cpus.count = min(usable_cpus(), real_cpus())
scheduler.gil.may_spin = scheduler.cpus.count > 1

cdef word threads_seen = 0
cdef unsigned long main_thread_id = main_thread().ident
cdef int generation = 0  # how many forks lie behind this process

# Running bytecode is what lets CPython switch threads, pause for the GC and free what other threads dropped.
cdef object run_bytecode = eval("lambda: None", {})


cdef class Wakeable:
    """A task, a parked thread, an asyncio task, or something that passes a wake on to one of those."""

    cdef void wake(self) noexcept:
        """Call with no object lock held. Any wake may be spurious."""

    cdef PyObject* filter_wake(self, BaseTask task) noexcept:
        """Whom to wake, if anyone, now that task is done. Borrowed, and called under the task's lock."""
        return <PyObject*>self

    cdef PyObject* waiting_task(self) noexcept:
        """The task that waits through this, if any. Borrowed, and called under an object lock."""
        return NULL


cdef inline void wake_and_drop(PyObject* waker) noexcept:
    if waker != NULL:
        (<Wakeable>waker).wake()
        capi.decref(waker)


# A task that is being stepped. Frames are not on the C stack, which greenlets overwrite when they switch.
cdef struct StepFrame:
    PyObject* task     # borrowed
    PyObject* context  # borrowed
    PyObject* spawned  # the innermost task that belongs to a runtime, so skipping block_on and prepare
    StepFrame* next    # in the thread's list
    int depth


@cython.final
@cython.no_gc
cdef class ThreadLocal(Wakeable):
    """One thread's state. Other threads may only wake it."""

    # For stepping tasks
    cdef capi.PyThreadState* thread_state
    cdef StepFrame* frames       # of the steps that have begun and not ended, newest first
    cdef StepFrame* free_frames
    cdef PyObject* idle_context  # owned: a Context to lend to each step
    cdef int budget              # of awaits that may be ready at once
    cdef int shard               # its index in whatever is sharded by thread
    cdef object foreign_task     # where another event loop runs fastq's tasks: returns the current one
    cdef list put_off            # calls that were too deeply nested to make at once
    cdef int nesting
    # For workers
    cdef Worker* worker          # if it is one
    cdef bint initializer_failed
    cdef bint is_niced           # and so are any threads that it starts
    cdef size_t stack_base       # where its stack stands in the worker's loop,
    cdef int base_depth          # and its recursion depth there
    cdef size_t stack_size
    cdef object asyncgen_hook    # that it has when no event loop runs on it
    # For spawning
    cdef PyObject* runtime       # that the thread works for; its worker group owns the reference,
    cdef object owned_runtime    # or else this does
    cdef object default_runtime  # as of default_version
    cdef word default_version
    cdef bint shares_references  # the tasks that it spawns mostly end on other threads
    cdef tuple last_function     # holds the last top-level function that it spawned
    # For waiting
    cdef bint must_not_block     # it is a backend's thread, so blocking it would stop a whole queue
    cdef object before_blocking  # if not None, called before the thread parks in a wait
    cdef object wake_queue       # a weak reference to that of the last loop that waited on this thread
    cdef spin.History spins
    cdef int64_t found_parked_at
    cdef join_backoff.ThreadState join_backoff
    # Written by wakers
    cdef os.Padding padding
    cdef parker.Parker parker
    cdef word woken_for_high

    cdef void wake(self) noexcept:
        cdef Worker* waker = this_worker()
        if waker != NULL and waker.local.queue.is_high:
            atomics.store_relaxed(&self.woken_for_high, True)
            policy.on_high_wake(&scheduler)
        parker.unpark(&self.parker)

    def __dealloc__(self):
        cdef StepFrame* frame
        capi.xdecref(self.idle_context)
        while self.free_frames != NULL:
            frame, self.free_frames = self.free_frames, self.free_frames.next
            free(frame)


@cython.final
@cython.no_gc
cdef class ThreadLocalOwner:
    """Freed with its thread's state, which clears the slot. A waker elsewhere may keep the ThreadLocal longer."""

    cdef ThreadLocal tls

    def __dealloc__(self):
        global thread_slot
        if thread_slot == <void*>self.tls:  # after a fork, another thread frees it
            thread_slot = NULL


cdef inline ThreadLocal thread_local():
    return <ThreadLocal>thread_slot if thread_slot != NULL else new_thread_local()


cdef inline Worker* this_worker() noexcept:
    return (<ThreadLocal>thread_slot).worker if thread_slot != NULL else NULL


cdef inline bint is_main_thread() noexcept:
    """Whether signal handlers run on this thread. Asking threading would give them a chance to."""
    return <unsigned long>PyThread_get_thread_ident() == main_thread_id


cdef ThreadLocal new_thread_local():
    global thread_slot
    cdef ThreadLocal tls = ThreadLocal.__new__(ThreadLocal)
    cdef PyObject* thread_dict = capi.PyThreadState_GetDict()
    if thread_dict == NULL:
        raise MemoryError
    tls.thread_state = capi.PyThreadState_Get()
    tls.budget = tuning.AWAIT_BUDGET
    tls.shares_references = True
    tls.put_off = []
    tls.shard = atomics.add(&threads_seen, 1) % tuning.SHARDS if capi.FREE_THREADED else 0
    cdef ThreadLocalOwner owner = ThreadLocalOwner.__new__(ThreadLocalOwner)
    owner.tls = tls
    # A finalizer that ran during those allocations may have made one already.
    tls = (<ThreadLocalOwner>(<dict>thread_dict).setdefault("fastq", owner)).tls
    thread_slot = <void*>tls
    return tls


def follows_gil_policy():
    """Whether workers are scheduled as is best with a GIL. For tests."""
    return policy.has_gil(&scheduler)
