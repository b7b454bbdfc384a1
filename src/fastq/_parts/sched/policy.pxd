# The hooks through which tuning decides when a worker runs. It never decides what runs, and cannot lose a wake
# (idle.pxd, cases A and D).
#
# Each hook goes to gil_policy or nogil_policy, by whether the GIL is on at that moment: importing an extension can turn
# it on in a free-threaded Python. Each policy keeps its own state, so a worker may change from one to the other
# between any two hooks.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.sched.cpus as cpus
cimport fastq._parts.sched.gil_policy as gil_policy
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.nogil_policy as nogil_policy
cimport fastq._parts.sched.time_slice as time_slice
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue

# There is one for the whole process, since all runtimes share its GIL and its CPUs.
cdef struct Scheduler:
    word gil_enabled
    gil_policy.Gil gil
    nogil_policy.WaitFlag wait_flag
    cpus.Cpus cpus

cdef struct State:
    Scheduler* scheduler
    gil_policy.WorkerState gil
    nogil_policy.WorkerState nogil

# A RunQueue with room for the policies' state. Allocate every RunQueue as one.
ctypedef gil_policy.Queue Queue


cdef inline bint has_gil(Scheduler* scheduler) noexcept nogil:
    return atomics.load_relaxed(&scheduler.gil_enabled)


# Hooks in the worker's loop, in the order in which it reaches them.

cdef inline bint before_search(State* worker, idle.Member* member) noexcept nogil:
    """May pause. False if the worker is to park without searching."""
    if has_gil(worker.scheduler):
        gil_policy.before_search(&worker.gil)
        return True
    return nogil_policy.before_search(&worker.nogil, member, &worker.scheduler.wait_flag, &worker.scheduler.cpus)


cdef inline bint may_take(State* worker, RunQueue* queue) noexcept nogil:
    """Whether a searching worker would help the queue by taking from it."""
    return not has_gil(worker.scheduler) or gil_policy.may_take(&worker.scheduler.gil, <Queue*>queue)


cdef inline word fetch_limit(State* worker, RunQueue* queue, time_slice.TimeSlice* current) noexcept nogil:
    """How many entries the worker may fetch at once. 0 keeps it to its local queue, and from any later queue."""
    if has_gil(worker.scheduler):
        return 1
    if worker.nogil.backing_off == queue:
        return 0
    return current.check_interval if queue.worker_count > 1 else 1  # which is many only while steps are short


cdef inline void on_fetch(State* worker, LocalQueue* local, bint is_active) noexcept nogil:
    if not has_gil(worker.scheduler):
        nogil_policy.on_fetch(&worker.nogil, local, is_active)


cdef inline int64_t before_park(State* worker, idle.Member* member) noexcept nogil:
    """May make the worker a timed parker. Returns how long it parks if it is one."""
    if not has_gil(worker.scheduler):
        return tuning.BACKOFF_PARK
    gil_policy.before_park(&worker.gil, member)
    return tuning.GIL_PARK


cdef inline void on_activate(State* worker, RunQueue* old, RunQueue* new) noexcept nogil:
    """The worker changes queues; either may be NULL. A queue's GIL owner resigns even if the GIL is off now."""
    gil_policy.on_activate(&worker.gil, <Queue*>old, <Queue*>new)


cdef inline void attach_worker(State* worker, void* thread, RunQueue* queue) noexcept nogil:
    if has_gil(worker.scheduler):
        gil_policy.attach_worker(&worker.scheduler.gil, thread, queue)
    else:
        worker.scheduler.gil.acquire(thread)
        nogil_policy.on_attach(&worker.nogil)


cdef inline bint after_step(State* worker, RunQueue* queue) noexcept nogil:
    """True if the worker's time slice is to end early."""
    if not has_gil(worker.scheduler):
        return False
    gil_policy.count_step(&worker.gil, <Queue*>queue)
    return gil_policy.must_yield_to_high(&worker.scheduler.gil, queue)


cdef inline int64_t end_slice(State* worker, RunQueue* queue) noexcept nogil:
    """May detach for a while. Returns the extension of the next slice."""
    return gil_policy.yield_gil(&worker.scheduler.gil, &worker.gil, <Queue*>queue) if has_gil(worker.scheduler) else 0


cdef inline bint must_stop(State* worker, RunQueue* queue) noexcept nogil:
    """Whether the worker is to leave the queue to others, and go back to searching."""
    if has_gil(worker.scheduler):
        return gil_policy.must_cede(&worker.gil, <Queue*>queue)
    return nogil_policy.is_contending(&worker.nogil, queue)


# Hooks for any thread.

cdef inline void on_wait(Scheduler* scheduler) noexcept nogil:
    """The calling thread is about to wait for a task."""
    if not has_gil(scheduler):
        nogil_policy.on_wait(&scheduler.wait_flag)


cdef inline void on_high_wake(Scheduler* scheduler) noexcept nogil:
    """A thread is being woken on behalf of HIGH."""
    if has_gil(scheduler):
        atomics.store_relaxed(&scheduler.gil.high_pending, True)


cdef inline void on_use(State* worker, void** last_user) noexcept nogil:
    """Call under the lock of an object that workers may contend for. worker is NULL on other threads."""
    nogil_policy.on_use(&worker.nogil if worker != NULL else NULL, last_user)


cdef inline void* detach(Scheduler* scheduler, bint to_block) noexcept nogil:
    if to_block and has_gil(scheduler):
        atomics.bump(&scheduler.gil.blocking_waits)
    return scheduler.gil.release()


cdef inline void attach(Scheduler* scheduler, void* thread, bint for_high) noexcept nogil:
    if has_gil(scheduler):
        gil_policy.attach(&scheduler.gil, thread, for_high)
    else:
        scheduler.gil.acquire(thread)
