# How a worker comes by its next entry: it takes, searches, spins, and at last parks. None of it needs the GIL.
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.gil as gil
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.shyness as shyness
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word
from fastq._parts.crew cimport Worker
from fastq._parts.gil cimport Machine
from fastq._parts.runqueue cimport Lane

cdef enum:  # nanoseconds of idleness
    FIRST_TIDY = 10_000_000  # doubles each time
    LINGER = 1_000_000_000

cdef enum Rest:
    ROUSED
    TIDY   # still idle: run a little Python, and rest again
    LEAVE

cdef struct Idleness:
    int64_t since  # 0 while the worker is not idle
    int64_t tidy_after
    bint watches


cdef inline word take_from(Worker* worker, Lane* lane) noexcept nogil:
    cdef word had = atomics.load_relaxed(&lane.line.bottom)
    cdef uint32_t fetches = lane.fetches
    cdef word entry = runqueue.take(lane, worker.stride, capi.GIL or worker.shy_of != lane.queue)
    if entry:
        worker.lane = lane
        if atomics.load_relaxed(&lane.line.bottom) != had:
            crew.notify(lane.queue)
        if not capi.GIL and lane.fetches != fetches:
            shyness.note_fetch(worker, lane)
    return entry


cdef inline word take(Worker* worker) noexcept nogil:
    """The next entry for a busy worker, or 0."""
    cdef word entry = 0
    cdef int i = 0
    if crew.is_crowded(worker.crew):
        return 0
    while not entry and i < worker.crew.queue_count:
        entry = take_from(worker, &worker.lanes[i])
        if worker.shy_of == worker.lanes[i].queue:
            break  # work that it prefers must not wait while it serves the next queue
        i += 1
    return entry


cdef inline bint is_wanted_elsewhere(Worker* worker) noexcept nogil:
    """Whether a queue that the worker prefers to its present one may have work."""
    cdef Lane* lane = worker.lanes
    while lane != worker.lane:
        if atomics.load_relaxed(&lane.queue.stocked):
            return True
        lane += 1
    return False


cdef inline word look(Machine* machine, Worker* worker) noexcept nogil:
    cdef word entry
    cdef Lane* lane
    cdef int i
    for i in range(worker.crew.queue_count):
        lane = &worker.lanes[i]
        if atomics.load(&lane.queue.stocked) and gil.may_join(machine, lane):
            entry = take_from(worker, lane)
            if entry:
                return entry
    return 0


cdef inline word search(Machine* machine, Worker* worker, bint patient) noexcept nogil:
    """An entry for a searching worker, or 0 if it should go idle."""
    cdef int64_t start
    cdef word entry
    if crew.is_crowded(worker.crew) or worker.shy_of != NULL and shyness.hold_back(machine, worker):
        return 0
    entry = look(machine, worker)
    if not entry and patient and gil.start_spinning(machine):
        start = system.now()
        while not entry and gil.spin(start, gil.SPIN):
            entry = look(machine, worker)
        gil.stop_spinning(machine)
    return entry


cdef inline void go_idle(Worker* worker, Idleness* idleness) noexcept nogil:
    idleness.since = system.now()
    idleness.tidy_after = 0
    idleness.watches = gil.start_watching(worker, capi.GIL and not crew.is_crowded(worker.crew))
    crew.go_idle(worker)


cdef inline Rest rest(Machine* machine, Worker* worker, Idleness* idleness) noexcept nogil:
    """Park an idle worker until something is to be done."""
    cdef crew.Crew* own = worker.crew
    cdef int64_t idle_for, until
    while atomics.load(&worker.is_idle):
        idle_for = system.now() - idleness.since
        until = system.FOREVER
        if idleness.watches:
            until = gil.WATCH_INTERVAL if capi.GIL else shyness.WATCH_INTERVAL
            if idle_for >= until:
                idleness.watches = False
                crew.rouse_self(worker)
                gil.stop_watching(worker)
                crew.pass_on(own)
                continue
        elif atomics.load(&own.dismissed) and not atomics.load(&own.busy) and crew.try_to_leave(worker, 0):
            return LEAVE
        elif atomics.load(&own.threads) > own.keep:
            until = LINGER
            if idle_for >= until and crew.try_to_leave(worker, own.keep):
                return LEAVE
        if not capi.GIL and not idleness.watches:
            # Objects that this thread made and others dropped are freed only when it runs Python.
            if idle_for >= idleness.tidy_after:
                idleness.tidy_after = max(2 * idle_for, FIRST_TIDY)
                return TIDY
            until = min(until, idleness.tidy_after)
        atomics.add(&machine.awake, -1)
        sync.park(&worker.parker, until if until == system.FOREVER else idleness.since + until)
        atomics.add(&machine.awake, 1)
    if idleness.watches:
        gil.stop_watching(worker)
    idleness.since = 0
    return ROUSED


cdef inline bint slice_is_over(Worker* worker) noexcept nogil:
    """Count one step. The clock costs as much as a short step, so it is read only every stride steps."""
    cdef int64_t now
    worker.countdown -= 1
    if worker.countdown > 0:
        return False
    now = system.now()
    if now - worker.looked_at < 20 * system.US:
        worker.stride = min(2 * worker.stride, runqueue.MOST_BATCH)
    elif now - worker.looked_at > 80 * system.US:
        worker.stride = 1
    worker.lane.is_hasty = worker.lane.queue.batches and worker.stride == runqueue.MOST_BATCH
    worker.looked_at = now
    worker.countdown = worker.stride
    return now - worker.slice_start > gil.SLICE + worker.overtime


cdef inline bint should_yield(Machine* machine, Worker* worker) noexcept nogil:
    """For a task that is many small pieces, after each of them."""
    if slice_is_over(worker):
        worker.countdown = 0  # so that the worker's loop sees it too
        return True
    return is_wanted_elsewhere(worker) or gil.must_defer(machine, worker.lane.queue)


cdef inline void start_slice(Worker* worker) noexcept nogil:
    worker.slice_start = worker.looked_at = system.now()
    worker.countdown = worker.stride
