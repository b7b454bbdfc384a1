# When to run, while the GIL is off. policy.pxd describes the hooks.
#
# Fetching an entry that another thread has just pushed costs both threads several cache misses, which is more than a
# tiny task takes. So a worker that keeps fetching from a queue within microseconds *backs off* from it:
# - If others are active on the queue and making progress, it leaves the work to them, as the queue's timed parker.
# - If it is alone, it waits a moment for entries to build up, unless some thread is waiting for a result.
# Workers that do little but contend for one object are slower than one alone, so they back off too.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.cpus as cpus
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.injector as injector
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue

cdef struct WaitFlag:
    word is_set  # a thread has begun to wait for a task since a worker last backed off
    os.Padding padding

cdef struct WorkerState:
    RunQueue* backing_off  # from this queue
    word quick_fetches     # in a row
    int64_t fetched_at
    word others_takes      # the other workers' progress, when it last looked
    word conflicts         # uses of an object that another worker had used last,
    int64_t counted_since  # since this time


cdef inline bint others_have_moved(WorkerState* worker, LocalQueue* local) noexcept nogil:
    cdef LocalQueue* other = <LocalQueue*>atomics.load_pointer(&local.queue.locals)
    cdef word takes = 0, before = worker.others_takes
    while other != NULL:
        takes += atomics.load_relaxed(&other.takes) if other != local else 0
        other = other.next
    worker.others_takes = takes
    return takes != before


cdef inline void on_fetch(WorkerState* worker, LocalQueue* local, bint is_active) noexcept nogil:
    cdef int64_t now = os.now()
    worker.quick_fetches = worker.quick_fetches + 1 if now - worker.fetched_at < tuning.QUICK_FETCH else 0
    worker.fetched_at = now
    if worker.quick_fetches < tuning.QUICK_FETCHES:
        return
    worker.quick_fetches = 0
    if injector.length(&local.queue.injector) > tuning.BACKOFF_MAX_BACKLOG:
        return  # the pusher is far ahead, and so is writing other cache lines
    if atomics.load_relaxed(&local.queue.active) <= is_active or others_have_moved(worker, local):
        worker.backing_off = local.queue


cdef inline void on_attach(WorkerState* worker) noexcept nogil:
    worker.conflicts, worker.counted_since = 0, os.now()


cdef inline void on_use(WorkerState* worker, void** last_user) noexcept nogil:
    """Call under the lock of an object that workers may contend for. worker is NULL on other threads."""
    if last_user[0] != worker:
        if worker != NULL and last_user[0] != NULL:
            worker.conflicts += 1
        last_user[0] = worker


cdef inline bint is_contending(WorkerState* worker, RunQueue* queue) noexcept nogil:
    """Whether the queue would move faster without this worker. If so, it begins to back off."""
    if worker.conflicts < tuning.CONFLICTS:
        return False
    cdef int64_t now = os.now()
    cdef bint constantly = now - worker.counted_since < worker.conflicts * tuning.CONFLICT_PERIOD
    worker.conflicts, worker.counted_since = 0, now
    if constantly and atomics.load_relaxed(&queue.active) > 1:
        worker.backing_off = queue
        return True
    return False


cdef inline void on_wait(WaitFlag* wait_flag) noexcept nogil:
    if not atomics.load_relaxed(&wait_flag.is_set):
        atomics.store_relaxed(&wait_flag.is_set, True)


cdef inline bint before_search(
    WorkerState* worker, idle.Member* member, WaitFlag* wait_flag, cpus.Cpus* usage
) noexcept nogil:
    """Back off, if the worker has decided to. False if it is to do that by parking."""
    cdef RunQueue* queue = worker.backing_off
    if queue == NULL:
        return True
    worker.backing_off = NULL
    if atomics.load(&queue.active):
        idle.offer_timed_park(member, queue)
        return False
    if cpus.begin_spinning(usage):
        spin.until(spin.is_nonzero, &wait_flag.is_set, tuning.BACKOFF_DELAY)
        cpus.end_spinning(usage)
    elif not atomics.load_relaxed(&wait_flag.is_set):
        os.sleep(tuning.BACKOFF_DELAY)
    atomics.store_relaxed(&wait_flag.is_set, False)
    return True
