# Living with the GIL, and with few CPUs. Everything here is tuning: it decides when to run, never what.
#
# Two workers that run pure Python only fight, and each fighter makes every other thread wait longer. So:
# - A queue counts its *active* workers, which run its Python tasks. Another joins them only if the GIL lies
#   free or the queue has stalled. Until then one idle worker is its *watcher*, and looks again now and then.
# - A worker that had the GIL for a whole slice, while other active workers waited, becomes the *lead*,
#   and the others step down.
# - After each slice a worker releases the GIL, and if anyone was waiting, stands aside until they are through.
#   Releasing and retaking it at once would restart the waiter's timer, and starve it.
# - Workers on other queues stand aside while a thread waits for the GIL on behalf of HIGH.
from libc.stdint cimport int64_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word
from fastq._parts.crew cimport Worker
from fastq._parts.runqueue cimport Lane, RunQueue

cdef enum:  # nanoseconds
    SLICE = 500_000
    OVERTIME = 1_500_000
    SPIN = 60_000             # about what parking and being woken costs
    HANDOVER = 200_000        # for a waiter to wake and take the GIL
    SETTLED = 15_000          # free for so long, the GIL was not released just for a system call
    SYSTEM_CALL = 400         # a release that takes longer has woken a waiter
    COURTESY = 1_000_000      # the longest that a worker stands aside
    URGENT_COURTESY = 5_000_000
    WATCH_INTERVAL = 1_000_000
    STALL = 3_000_000

cdef struct Machine:
    const int* gil
    word cpus
    char[48] padding
    word urgent    # threads that wait for the GIL on behalf of HIGH
    word summoned  # such a thread has been woken, and may not have asked yet
    word waits     # how often a thread has released the GIL for a blocking fastq wait
    char[40] more_padding
    word awake     # workers that are not parked
    word spinning  # workers that are searching and have found nothing yet
    char[48] last_padding
    word hurry     # see shyness.pxd
    char[56] end_padding


cdef inline bint is_held(Machine* machine) noexcept nogil:
    return atomics.load_int_relaxed(machine.gil) > 0


cdef inline bint has_spare_cpu(Machine* machine, bint is_worker) noexcept nogil:
    """Whether this thread can spin without slowing a worker."""
    cdef word others = atomics.load_relaxed(&machine.awake) - atomics.load_relaxed(&machine.spinning) - is_worker
    return machine.cpus > 1 and others < machine.cpus


cdef inline bint start_spinning(Machine* machine) noexcept nogil:
    """False if half the CPUs have a spinning worker already."""
    if atomics.add(&machine.spinning, 1) < machine.cpus // 2:
        return True
    stop_spinning(machine)
    return False


cdef inline void stop_spinning(Machine* machine) noexcept nogil:
    atomics.add(&machine.spinning, -1)


cdef inline bint spin(int64_t start, int64_t length) noexcept nogil:
    """One turn of a spin that began at start. False when it has lasted length."""
    cdef int64_t elapsed = system.now() - start
    if elapsed > 5 * system.US:
        system.yield_cpu()  # the thread that we wait for may be queued on this CPU
    else:
        system.relax()
    return elapsed < length


cdef inline void attach(Machine* machine, capi.PyThreadState* thread, bint urgent) noexcept nogil:
    cdef int64_t start
    if not capi.GIL or not is_held(machine):
        capi.PyEval_RestoreThread(thread)
        if capi.GIL and urgent:
            atomics.store_relaxed(&machine.summoned, False)
        return
    if urgent:
        atomics.add(&machine.urgent, 1)
    if machine.cpus > 1:  # asking for a held GIL means sleeping, and it is often about to be released
        start = system.now()
        while is_held(machine) and spin(start, SPIN):
            pass
    capi.PyEval_RestoreThread(thread)
    if urgent:
        atomics.add(&machine.urgent, -1)
        atomics.store_relaxed(&machine.summoned, False)


cdef inline void attach_for(Machine* machine, capi.PyThreadState* thread, RunQueue* queue) noexcept nogil:
    """Attach an active worker. Its queue has not stalled while it waits."""
    if capi.GIL:
        atomics.add(&queue.returning, 1)
    attach(machine, thread, queue.urgent)
    if capi.GIL:
        atomics.add(&queue.returning, -1)


cdef inline capi.PyThreadState* detach_to_wait(Machine* machine) noexcept:
    if capi.GIL:
        atomics.bump(&machine.waits)
    return capi.PyEval_SaveThread()


cdef inline void stand_aside(Machine* machine, int64_t start, bint for_high) noexcept nogil:
    """Having released the GIL to a waiter, wait until it has been taken and is free again."""
    cdef int64_t now = start, free_since = start, needed = HANDOVER
    while now - start < (URGENT_COURTESY if for_high else COURTESY):
        if is_held(machine) or for_high and atomics.load_relaxed(&machine.urgent):
            free_since = 0
            needed = SETTLED
        elif not free_since:
            free_since = now
        elif now - free_since > (HANDOVER if atomics.load_relaxed(&machine.summoned) else needed):
            break
        if now - start > HANDOVER and not free_since:
            system.nap(SPIN)
        else:
            spin(start, 0)
        now = system.now()
    atomics.store_relaxed(&machine.summoned, False)


cdef inline bint must_defer(Machine* machine, RunQueue* queue) noexcept nogil:
    return capi.GIL and atomics.load_relaxed(&machine.urgent) and not queue.urgent


cdef inline void breathe(Machine* machine, Worker* worker) noexcept:
    """Let other threads have the GIL."""
    cdef RunQueue* queue = worker.active_on
    cdef bint was_alone = atomics.load_relaxed(&queue.steps) == worker.slice_steps
    cdef bint for_high = must_defer(machine, queue)
    cdef word waits = atomics.load_relaxed(&machine.waits)
    atomics.add(&queue.returning, 1)
    cdef int64_t start = system.now()
    cdef capi.PyThreadState* thread = capi.PyEval_SaveThread()
    if system.now() - start > SYSTEM_CALL or for_high:
        if was_alone and atomics.load_relaxed(&queue.active) > 1:
            atomics.store_pointer(&queue.lead, worker)
        stand_aside(machine, start, for_high)
    # A thread that only joined the next task will be back at once, and gains nothing from frequent turns.
    worker.overtime = OVERTIME if atomics.load_relaxed(&machine.waits) != waits and not for_high else 0
    attach(machine, thread, queue.urgent)
    atomics.add(&queue.returning, -1)
    worker.slice_steps = atomics.load_relaxed(&queue.steps)


cdef inline void count_step(Worker* worker) noexcept nogil:
    if capi.GIL:
        atomics.bump(&worker.active_on.steps)
        worker.slice_steps += 1


cdef inline bint must_step_down(Worker* worker) noexcept nogil:
    return capi.GIL and atomics.load_pointer(&worker.active_on.lead) not in (NULL, <void*>worker)


cdef inline void set_active(Worker* worker, RunQueue* queue) noexcept nogil:
    """Record whose Python tasks the worker runs, if any."""
    cdef void* me = worker
    if worker.active_on != queue:
        if worker.active_on != NULL:
            if atomics.load_pointer(&worker.active_on.lead) == me:
                atomics.cas_pointer(&worker.active_on.lead, &me, NULL)
            atomics.add(&worker.active_on.active, -1)
        if queue != NULL:
            atomics.add(&queue.active, 1)
            worker.slice_steps = atomics.load_relaxed(&queue.steps)
    worker.active_on = queue


cdef inline bint lies_free(Machine* machine) noexcept nogil:
    cdef int64_t start = system.now()
    while not is_held(machine):
        if not spin(start, 3 * system.US):
            return True
    return False


cdef inline bint has_moved(Lane* lane) noexcept nogil:
    """Whether the queue has taken a step, or been about to, within STALL."""
    cdef word steps = atomics.load_relaxed(&lane.queue.steps)
    cdef int64_t now = system.now()
    if steps != lane.seen_steps or atomics.load_relaxed(&lane.queue.returning):
        lane.seen_steps = steps
        lane.seen_at = now
    return now - lane.seen_at < STALL


cdef inline bint may_join(Machine* machine, Lane* lane) noexcept nogil:
    """Whether one more worker would help the lane's queue."""
    cdef RunQueue* queue = lane.queue
    if not capi.GIL or not atomics.load(&queue.active) or atomics.load(&queue.natives):
        return True
    if has_moved(lane) and (not lies_free(machine) or atomics.load_relaxed(&queue.returning)):
        return False
    atomics.store_pointer(&queue.lead, NULL)
    return True


cdef inline bint start_watching(Worker* worker, bint may_start) noexcept nogil:
    """Before going idle, become the watcher of each busy queue that has none. True if it watches any."""
    cdef bint watches = False
    cdef void* nobody
    cdef Lane* lane
    cdef int i
    for i in range(worker.crew.queue_count):
        lane = &worker.lanes[i]
        nobody = NULL
        if may_start and atomics.load(&lane.queue.active) and (has_moved(lane) or runqueue.has_work(lane.queue)):
            atomics.cas_pointer(&lane.queue.watcher, &nobody, worker)
        watches |= atomics.load_pointer(&lane.queue.watcher) == worker
    return watches


cdef inline void stop_watching(Worker* worker) noexcept nogil:
    cdef int i
    for i in range(worker.crew.queue_count):
        if atomics.load_pointer(&worker.crew.queues[i].watcher) == worker:
            atomics.store_pointer(&worker.crew.queues[i].watcher, NULL)
