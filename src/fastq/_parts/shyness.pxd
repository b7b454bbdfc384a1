# Keeping workers from chasing tiny tasks, where no GIL does. Like gil.pxd, it decides when to run, never what.
#
# To fetch an entry that another thread has just pushed costs both of them several cache misses, which is more than
# a tiny task takes. So a worker that keeps coming back for more within a moment turns *shy* of that queue:
# - If others are active on it, and getting on, it leaves the work to them, and becomes the queue's watcher.
# - If not, it dozes while a batch builds up, unless some thread is waiting for a result.
# Workers that do little but take turns at one channel are slower than one alone, so they turn shy too.
from libc.stdint cimport int64_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.gil as gil
cimport fastq._parts.injector as injector
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word
from fastq._parts.crew cimport Worker
from fastq._parts.gil cimport Machine
from fastq._parts.runqueue cimport Lane, RunQueue

cdef enum:
    QUICK_FETCHES = 4  # in a row
    BACKLOG = 16       # entries; with more than these waiting, it is not on the pusher's heels
    CLASHES = 16

cdef enum:  # nanoseconds
    QUICK = 3_000
    CLASH = 1_500  # between clashes, on average
    DOZE = 30_000
    WATCH_INTERVAL = 200_000


cdef inline bint others_have_moved(Lane* lane) noexcept nogil:
    cdef Lane* other = <Lane*>atomics.load_pointer(&lane.queue.lanes)
    cdef word takes = 0, before = lane.seen_steps
    while other != NULL:
        takes += atomics.load_relaxed(&other.takes) if other != lane else 0
        other = other.next
    lane.seen_steps = takes
    return takes != before


cdef inline void note_fetch(Worker* worker, Lane* lane) noexcept nogil:
    cdef int64_t now = system.now()
    worker.quick_fetches = worker.quick_fetches + 1 if now - worker.fetched_at < QUICK else 0
    worker.fetched_at = now
    if worker.quick_fetches >= QUICK_FETCHES:
        worker.quick_fetches = 0
        if injector.length(&lane.queue.injector) > BACKLOG:
            return
        if atomics.load_relaxed(&lane.queue.active) <= (worker.active_on == lane.queue) or others_have_moved(lane):
            worker.shy_of = lane.queue


cdef inline void note_use(Worker** last_user, Worker* worker) noexcept nogil:
    """Call under the guard of an object that workers may be fighting over. worker may be NULL."""
    if last_user[0] != worker:
        if worker != NULL and last_user[0] != NULL:
            worker.clashes += 1
        last_user[0] = worker


cdef inline bint is_in_the_way(Worker* worker) noexcept nogil:
    """Between tasks: whether the queue would move faster without this worker."""
    if worker.clashes < CLASHES:
        return False
    cdef int64_t now = system.now()
    cdef bint constant = now - worker.clashed_at < worker.clashes * CLASH
    worker.clashes, worker.clashed_at = 0, now
    if constant and atomics.load_relaxed(&worker.lane.queue.active) > 1:
        worker.shy_of = worker.lane.queue
        return True
    return False


cdef inline void hurry(Machine* machine) noexcept nogil:
    """This thread is about to wait for a task."""
    if not atomics.load_relaxed(&machine.hurry):
        atomics.store_relaxed(&machine.hurry, True)


cdef inline bint hold_back(Machine* machine, Worker* worker) noexcept nogil:
    """For a shy worker that is searching. True if it should go idle, since the queue now has a watcher."""
    cdef RunQueue* queue = worker.shy_of
    cdef void* nobody = NULL
    cdef int64_t start
    worker.shy_of = NULL
    if atomics.load(&queue.active):
        atomics.cas_pointer(&queue.watcher, &nobody, worker)
        return True
    if gil.start_spinning(machine):
        start = system.now()
        while not atomics.load_relaxed(&machine.hurry) and gil.spin(start, DOZE):
            pass
        gil.stop_spinning(machine)
    elif not atomics.load_relaxed(&machine.hurry):
        system.nap(DOZE)
    atomics.store_relaxed(&machine.hurry, False)
    return False
