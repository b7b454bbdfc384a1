# When to run, while the GIL is on. policy.pxd describes the hooks.
#
# Two workers that run pure Python only fight, and each makes every other thread wait longer for the GIL. So:
# - A second worker takes from a queue only if the GIL lies free or the queue has stalled. Until then one idle
#   worker is the queue's timed parker, and looks again now and then.
# - A worker that had the GIL for a whole time slice, while other active workers waited, becomes the queue's *GIL
#   owner*, and the others stop running.
# - After each slice a worker releases the GIL, and if a thread was waiting, leaves it alone until that thread is
#   through. This is the *handoff*. Retaking the GIL at once would restart the waiter's timer, and starve it.
# - Workers on other queues hand off at once while a thread waits for the GIL on behalf of HIGH.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport RunQueue

cdef struct Gil:
    const int* locked                          # a hint, and never a lock
    void* (*release)() noexcept nogil          # PyEval_SaveThread
    void (*acquire)(void*) noexcept nogil      # PyEval_RestoreThread
    bint may_spin                              # there is more than one CPU
    os.Padding padding
    word high_waiters    # threads that wait for the GIL on behalf of HIGH
    word high_pending    # such a thread has been woken, and may not have asked yet
    word blocking_waits  # how often a thread has released the GIL for a blocking fastq wait
    spin.History spins
    os.Padding end_padding

# Every RunQueue is allocated as one of these.
cdef struct Queue:
    RunQueue base
    os.Padding padding
    word steps
    word attaching   # active workers that wait for the GIL; the queue has not stalled while there are any
    void* gil_owner  # a WorkerState
    word seen_steps  # steps, as a searching worker last saw it change,
    word seen_at     # and when

cdef struct WorkerState:
    word own_steps   # what its queue's steps would be if no other worker had taken one in this slice
    bint has_ceded   # it has stopped running for the queue's GIL owner


cdef inline bint is_held(void* gil) noexcept nogil:
    return atomics.load_int_relaxed((<Gil*>gil).locked) > 0


cdef inline bint is_free(void* gil) noexcept nogil:
    return not is_held(gil)


cdef inline bint is_held_or_due_to_high(void* gil) noexcept nogil:
    return is_held(gil) or atomics.load_relaxed(&(<Gil*>gil).high_waiters)


cdef inline bint is_free_of_high(void* gil) noexcept nogil:
    return not is_held_or_due_to_high(gil)


cdef inline void attach(Gil* gil, void* thread, bint for_high) noexcept nogil:
    cdef bint contended = is_held(gil)
    if for_high and contended:
        atomics.add(&gil.high_waiters, 1)
    # Asking for a held GIL means sleeping, and it is often about to be released.
    if contended and gil.may_spin and spin.pays(&gil.spins):
        spin.instead_of_parking(&gil.spins, is_free, gil)
    gil.acquire(thread)
    if for_high and contended:
        atomics.add(&gil.high_waiters, -1)
    if for_high:
        atomics.store_relaxed(&gil.high_pending, False)


cdef inline void attach_worker(Gil* gil, void* thread, RunQueue* queue) noexcept nogil:
    atomics.add(&(<Queue*>queue).attaching, 1)
    attach(gil, thread, queue.is_high)
    atomics.add(&(<Queue*>queue).attaching, -1)


cdef inline void hand_off(Gil* gil, int64_t start, bint for_high) noexcept nogil:
    """Having released the GIL to a waiter at start, wait until it has been taken and then left free."""
    cdef spin.Condition is_taken = is_held_or_due_to_high if for_high else is_held
    cdef spin.Condition is_left = is_free_of_high if for_high else is_free
    cdef int64_t deadline = start + (tuning.HIGH_HANDOFF_TIMEOUT if for_high else tuning.HANDOFF_TIMEOUT)
    cdef bint taken = spin.until(is_taken, gil, tuning.WAKE_LATENCY)
    while taken and os.now() < deadline:
        # A waiter that is not through soon has real work to do, so stop using a CPU on it.
        if not spin.until(is_left, gil, start + tuning.WAKE_LATENCY - os.now()):
            os.sleep(tuning.SPIN)
            continue
        # The GIL may be free just for a system call, or while a thread that was woken for HIGH is on its way.
        taken = spin.until(is_taken, gil, tuning.BRIEF_RELEASE)
        if not taken and atomics.load_relaxed(&gil.high_pending):
            taken = spin.until(is_taken, gil, tuning.WAKE_LATENCY)
    atomics.store_relaxed(&gil.high_pending, False)


cdef inline bint must_yield_to_high(Gil* gil, RunQueue* queue) noexcept nogil:
    return atomics.load_relaxed(&gil.high_waiters) and not queue.is_high


cdef inline int64_t yield_gil(Gil* gil, WorkerState* worker, Queue* queue) noexcept nogil:
    """Let other threads have the GIL. Returns the extension of the worker's next time slice."""
    cdef bint ran_alone = atomics.load_relaxed(&queue.steps) == worker.own_steps
    cdef bint for_high = must_yield_to_high(gil, &queue.base)
    cdef word blocking_waits = atomics.load_relaxed(&gil.blocking_waits)
    atomics.add(&queue.attaching, 1)
    # CPython does not say whether a thread waits for the GIL, but waking one makes the release slow. The first two
    # readings measure the clock itself, which is slow too on some virtual machines.
    cdef int64_t before = os.now()
    cdef int64_t start = os.now()
    cdef void* thread = gil.release()
    if os.now() - start > tuning.SLOW_RELEASE + start - before or for_high:
        if ran_alone and atomics.load_relaxed(&queue.base.active) > 1:
            atomics.store_pointer(&queue.gil_owner, worker)
        hand_off(gil, start, for_high)
    # If the waiter used its turn only to begin another blocking wait, it is joining our tasks one by one. More
    # frequent turns would gain it nothing, so the next slice is longer.
    cdef bint is_joined = atomics.load_relaxed(&gil.blocking_waits) != blocking_waits and not for_high
    attach(gil, thread, queue.base.is_high)
    atomics.add(&queue.attaching, -1)
    worker.own_steps = atomics.load_relaxed(&queue.steps)
    return tuning.SLICE_EXTENSION if is_joined else 0


cdef inline void count_step(WorkerState* worker, Queue* queue) noexcept nogil:
    atomics.bump(&queue.steps)
    worker.own_steps += 1


cdef inline bint must_cede(WorkerState* worker, Queue* queue) noexcept nogil:
    worker.has_ceded = atomics.load_pointer(&queue.gil_owner) not in (NULL, <void*>worker)
    return worker.has_ceded


cdef inline void on_activate(WorkerState* worker, Queue* old, Queue* new) noexcept nogil:
    cdef void* me = worker
    if old != NULL and atomics.load_pointer(&old.gil_owner) == me:
        atomics.cas_pointer(&old.gil_owner, &me, NULL)
    if new != NULL:
        worker.own_steps = atomics.load_relaxed(&new.steps)


cdef inline void before_search(WorkerState* worker) noexcept nogil:
    if worker.has_ceded:
        worker.has_ceded = False
        os.sleep(tuning.WAKE_LATENCY // 2)  # or it would find the GIL free, and come back before the owner has woken


cdef inline bint is_moving(Queue* queue) noexcept nogil:
    """Whether the queue has taken a step lately, or been about to."""
    cdef word steps = atomics.load_relaxed(&queue.steps)
    cdef int64_t now = os.now()
    if steps != atomics.load_relaxed(&queue.seen_steps) or atomics.load_relaxed(&queue.attaching):
        atomics.store_relaxed(&queue.seen_steps, steps)
        atomics.store_relaxed(&queue.seen_at, now)
    return now - atomics.load_relaxed(&queue.seen_at) < tuning.STALL


cdef inline bint may_take(Gil* gil, Queue* queue) noexcept nogil:
    if not atomics.load(&queue.base.active) or atomics.load(&queue.base.nogil_entries):
        return True
    if is_moving(queue):
        if spin.until(is_held, gil, tuning.FREE_GIL) or atomics.load_relaxed(&queue.attaching):
            return False
    atomics.store_pointer(&queue.gil_owner, NULL)
    return True


cdef inline void before_park(WorkerState* worker, idle.Member* member) noexcept nogil:
    """Offer to be the timed parker of each queue that others are busy with."""
    cdef RunQueue* queue
    cdef int i
    worker.has_ceded = False
    for i in range(0 if idle.is_overfull(member.group) else member.group.queue_count):
        queue = member.group.queues[i]
        if atomics.load(&queue.active) and (is_moving(<Queue*>queue) or run_queue.has_work(queue)):
            idle.offer_timed_park(member, queue)
