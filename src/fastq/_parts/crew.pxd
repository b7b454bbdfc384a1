# Sleep and wake. A crew is a set of workers that serve the same queues in the same order.
#
# Terms. A worker is *idle* (parked, in its crew's idle list), *waiting* (its task is in a blocking fastq wait),
# or *busy*. A busy worker with no task is *searching*, and is counted as such by every queue that it serves.
# A crew keeps at most `size` workers busy. A worker whose wait ends is busy at once, even beyond that,
# since it may hold a lock that the others need; the first to end a task then goes idle.
#
# A pusher    P1 publishes its entry, then
#             P2 reads `searching` and `busy`, and rouses a worker if nobody searches and a crew has room.
# A worker    W1 lowers `searching` or `busy`, because it found a task, goes idle or begins to wait, then
#             W2 looks at each of its queues, and does P2 for any that has work.
#
# The bad case is an entry that nobody takes: P2 counts on a worker whose W2 missed the entry. All four steps are
# sequentially consistent. If P2 read the count from before W1, then P1 < P2 < W1 < W2, so W2 sees the entry.
# A worker that moves entries into its own lane hides them for a moment, so it does P2 again afterwards.
# P2 may also count on a watcher (gil.pxd, shyness.pxd): an idle worker that will soon search again by itself.
from libc.stdint cimport int64_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.sync as sync
from fastq._parts.atomics cimport word
from fastq._parts.runqueue cimport Lane, RunQueue

cdef struct Crew:
    RunQueue** queues
    int queue_count
    word size
    word limit          # of threads: size, and the spares
    sync.Alarm* clock   # of the thread that starts threads, which takes the GIL
    word busy           # raised above size only by the end of a wait
    sync.Lock lock      # for writing the rest, and for raising busy otherwise
    word keep           # threads beyond these leave when they have been idle for a while
    word dismissed      # all of them leave once none is busy
    word stalled        # the last thread that it tried to start did not
    word threads        # the wanted ones included
    word wanted         # roused, and not yet started
    Worker* idle        # the most recent first, since its cache is warm

cdef struct Worker:
    Crew* crew
    Lane* lanes  # one for each of the crew's queues
    sync.Parker parker
    word is_idle
    Worker* next_idle
    Worker* next_seat
    # The rest is private to the worker's thread.
    Lane* lane          # that its task came from
    RunQueue* active_on  # see gil.pxd
    word stride         # steps between looks at the clock: many only while they are short
    word countdown
    int64_t looked_at
    int64_t slice_start
    int64_t overtime    # added to its slice
    word slice_steps
    RunQueue* shy_of    # see shyness.pxd
    word quick_fetches
    int64_t fetched_at
    word clashes
    int64_t clashed_at


cdef inline void count_searching(Crew* crew, word change) noexcept nogil:
    cdef int i
    for i in range(crew.queue_count):
        atomics.add(&crew.queues[i].searching, change)


cdef inline void enlist(Crew* crew) noexcept nogil:
    """One more worker is busy and searching. Under the lock."""
    atomics.add(&crew.busy, 1)
    count_searching(crew, 1)


cdef inline bint has_room(Crew* crew) noexcept nogil:
    return atomics.load(&crew.busy) < crew.size


cdef inline bint has_spares(Crew* crew) noexcept nogil:
    return crew.limit > crew.size


cdef inline bint is_crowded(Crew* crew) noexcept nogil:
    return atomics.load(&crew.busy) > crew.size


cdef inline bint is_exhausted(Crew* crew) noexcept nogil:
    """Every thread that it may have is waiting."""
    cdef bint at_limit = atomics.load(&crew.threads) >= crew.limit or atomics.load(&crew.stalled)
    return at_limit and not atomics.load(&crew.busy) and not has_idle(crew)


cdef inline bint has_idle(Crew* crew) noexcept nogil:
    return atomics.load_pointer(&crew.idle) != NULL


cdef inline void leave_idle_list(Worker* worker) noexcept nogil:
    """Under the lock."""
    cdef Worker** link = &worker.crew.idle
    while link[0] != worker:
        link = &link[0].next_idle
    atomics.store_pointer(link, worker.next_idle)
    atomics.store(&worker.is_idle, False)


cdef inline bint rouse(Crew* crew) noexcept nogil:
    sync.lock(&crew.lock)
    cdef Worker* worker = crew.idle
    cdef bint roused = has_room(crew) and (worker != NULL or crew.threads < crew.limit)
    if roused:
        enlist(crew)
        if worker != NULL:
            leave_idle_list(worker)
        else:
            atomics.add(&crew.threads, 1)
            atomics.add(&crew.wanted, 1)
    sync.unlock(&crew.lock)
    if roused and worker != NULL:
        sync.unpark(&worker.parker)
    elif roused:
        sync.ring_by(crew.clock, 0)
    return roused


cdef inline void notify(RunQueue* queue) noexcept nogil:
    """Step P2."""
    cdef Crew** crew = <Crew**>queue.crews
    runqueue.stock(queue)
    if atomics.load(&queue.searching):
        return
    if atomics.load_pointer(&queue.watcher) and atomics.load(&queue.active):
        if not atomics.load(&queue.natives):
            return
    while crew[0] != NULL and not (has_room(crew[0]) and rouse(crew[0])):
        crew += 1


cdef inline void pass_on(Crew* crew) noexcept nogil:
    """Step W2."""
    cdef int i
    for i in range(crew.queue_count):
        if runqueue.has_work(crew.queues[i]):
            notify(crew.queues[i])


cdef inline void stop_searching(Crew* crew) noexcept nogil:
    count_searching(crew, -1)
    pass_on(crew)


cdef inline void go_idle(Worker* worker) noexcept nogil:
    """From searching. It may find that it has roused itself."""
    cdef Crew* crew = worker.crew
    sync.lock(&crew.lock)
    worker.next_idle = crew.idle
    atomics.store_pointer(&crew.idle, worker)
    atomics.store(&worker.is_idle, True)
    atomics.add(&crew.busy, -1)
    sync.unlock(&crew.lock)
    stop_searching(crew)


cdef inline void rouse_self(Worker* worker) noexcept nogil:
    """Go from idle to searching, if the crew has room."""
    sync.lock(&worker.crew.lock)
    if worker.is_idle and has_room(worker.crew):
        enlist(worker.crew)
        leave_idle_list(worker)
    sync.unlock(&worker.crew.lock)


cdef inline void step_out(Worker* worker) noexcept nogil:
    """Go from idle, or from searching if it has been roused meanwhile, to waiting."""
    sync.lock(&worker.crew.lock)
    if worker.is_idle:
        leave_idle_list(worker)
    else:
        atomics.add(&worker.crew.busy, -1)
        count_searching(worker.crew, -1)
    sync.unlock(&worker.crew.lock)
    pass_on(worker.crew)


cdef inline void step_in(Worker* worker) noexcept nogil:
    """Go from that wait to searching."""
    sync.lock(&worker.crew.lock)
    enlist(worker.crew)
    sync.unlock(&worker.crew.lock)


cdef inline bint try_to_leave(Worker* worker, word keep) noexcept nogil:
    """End an idle worker's service, if the crew has more than keep threads."""
    cdef Crew* crew = worker.crew
    sync.lock(&crew.lock)
    cdef bint leaves = worker.is_idle and crew.threads > keep
    if leaves:
        leave_idle_list(worker)
        atomics.add(&crew.threads, -1)
    sync.unlock(&crew.lock)
    return leaves


cdef inline void dismiss(Crew* crew) noexcept nogil:
    """Tell one idle worker. Each that leaves tells the next."""
    sync.lock(&crew.lock)
    atomics.store(&crew.dismissed, True)
    if crew.idle != NULL:
        sync.unpark(&crew.idle.parker)
    sync.unlock(&crew.lock)


cdef inline bint reserve_thread(Crew* crew, word up_to) noexcept nogil:
    """Count a thread that the caller will start, as busy and searching, unless there are up_to already."""
    sync.lock(&crew.lock)
    cdef bint reserved = crew.threads < up_to
    if reserved:
        atomics.add(&crew.threads, 1)
        enlist(crew)
    sync.unlock(&crew.lock)
    return reserved


cdef inline void forget_thread(Crew* crew) noexcept nogil:
    """A thread failed to start. The caller does W2 after a while, since at once it would only fail again."""
    sync.lock(&crew.lock)
    atomics.store(&crew.stalled, True)
    atomics.add(&crew.threads, -1)
    atomics.add(&crew.busy, -1)
    count_searching(crew, -1)
    sync.unlock(&crew.lock)
