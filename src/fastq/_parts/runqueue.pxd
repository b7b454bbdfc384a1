# Where runnable tasks wait: one injector, and a lane for each worker that serves the queue.
#
# The promise: every entry is taken in the end, while the queue's workers take any. The numbers are tuning.
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.injector as injector
cimport fastq._parts.ring as ring
from fastq._parts.atomics cimport word

cdef enum:
    MOST_BATCH = 32
    OUTSIDE_TURN = 61    # every so many takes, older work goes ahead of the stack
    SIBLING_TURN = 127   # every so many takes with an empty stack, a sibling's work goes first, in case it is stuck
    BURIED_TURN = 16381  # every so many takes, the oldest in the stack goes first

cdef struct Tally:
    word completed
    word failed
    word cancelled
    word stolen

cdef struct RunQueue:
    injector.Injector injector
    # Read at each push, and written only when a worker changes what it is doing.
    word stocked    # a hint that there may be entries, which spares a look at every lane
    word searching  # see crew.pxd
    Lane* lanes     # only grows, at the front
    void** crews    # the crews that serve it, its own first, ending in NULL
    word hands      # how many workers serve it
    bint urgent     # it is HIGH
    bint batches    # workers run in parallel, so they take several entries at once
    void* watcher   # from here on, see gil.pxd and shyness.pxd
    word active
    word returning
    word natives
    char[64] padding
    void* lead
    word steps

cdef struct Lane:
    ring.Ring stack  # children, and parents that they woke: newest first, so that a tree is walked depth-first
    ring.Ring line   # tasks that yielded, were woken or came in a batch: oldest first
    RunQueue* queue
    Lane* next
    # The rest is written by the lane's worker alone.
    Lane* victim
    Tally tally
    bint is_hasty  # its steps are so short that the injector's turn will come soon anyway
    word takes
    uint32_t shallow_takes
    uint32_t fetches  # takes that had to look beyond the lane
    word seen_steps  # the others' progress when it last looked: steps with a GIL, takes without
    int64_t seen_at
    char[64] padding


cdef inline void add_lane(RunQueue* queue, Lane* lane) noexcept nogil:
    lane.queue = queue
    lane.next = <Lane*>atomics.load_pointer(&queue.lanes)
    while not atomics.cas_pointer(&queue.lanes, &lane.next, lane):
        pass


cdef inline bint has_work(RunQueue* queue) noexcept nogil:
    cdef Lane* lane = <Lane*>atomics.load_pointer(&queue.lanes)
    if not injector.is_empty(&queue.injector):
        return True
    while lane != NULL:
        if ring.length(&lane.stack) > 0 or ring.length(&lane.line) > 0:
            return True
        lane = lane.next
    return False


cdef inline void stock(RunQueue* queue) noexcept nogil:
    if not atomics.load(&queue.stocked):
        atomics.store(&queue.stocked, True)


cdef inline word take_outside(Lane* lane, word batch) noexcept nogil:
    cdef word[MOST_BATCH] entries
    cdef word i, count
    batch = min(batch, ring.room(&lane.line) + 1) if lane.queue.batches else 1
    count = injector.take(&lane.queue.injector, entries, batch)
    for i in range(1, count):
        ring.push(&lane.line, entries[i])
    if count > 1:
        stock(lane.queue)
    return entries[0] if count else 0


cdef inline word take_from_line(Lane* lane, Lane* victim, word batch) noexcept nogil:
    cdef word more, entry = ring.take(&victim.line)
    if entry and lane.queue.batches:
        for _ in range(min(batch - 1, ring.length(&victim.line) // 2, ring.room(&lane.line))):
            more = ring.take(&victim.line)
            if more:
                ring.push(&lane.line, more)
                stock(lane.queue)
    return entry


cdef inline word take_from_sibling(Lane* lane, word batch) noexcept nogil:
    cdef Lane* first = <Lane*>atomics.load_pointer(&lane.queue.lanes)
    cdef Lane* start = lane.victim if lane.victim != NULL else first
    cdef Lane* victim = start
    cdef word entry = 0
    while True:
        if victim != lane:
            entry = ring.take(&victim.stack) or take_from_line(lane, victim, batch)
        victim = victim.next if victim.next != NULL else first
        if entry or victim == start:
            lane.victim = victim
            return entry


cdef inline word take_near(Lane* lane, word batch) noexcept nogil:
    """The lane's own next entry, unless it is the turn of another."""
    cdef word entry = 0
    atomics.bump(&lane.takes)
    cdef uint32_t turn = <uint32_t>lane.takes
    if turn % OUTSIDE_TURN == 0:
        entry = take_outside(lane, batch)
    elif turn % OUTSIDE_TURN == 1:
        entry = ring.take(&lane.line)
    elif turn % BURIED_TURN == 0:
        entry = ring.take(&lane.stack) or take_from_sibling(lane, 1)
    entry = entry or ring.pop(&lane.stack)
    if entry:
        return entry
    lane.shallow_takes += 1
    if lane.shallow_takes % SIBLING_TURN == 0:
        entry = take_from_sibling(lane, 1)
    return entry or ring.take(&lane.line)


cdef inline word take(Lane* lane, word batch, bint may_fetch) noexcept nogil:
    """The next entry for the lane's worker, or 0. Up to batch - 1 more may move to its lane."""
    cdef word entry
    while atomics.load(&lane.queue.stocked):
        entry = take_near(lane, batch)
        if entry or not may_fetch:
            return entry
        entry = take_outside(lane, batch) or take_from_sibling(lane, batch)
        if entry:
            lane.fetches += 1
            return entry
        # A pusher publishes and then reads the hint; this clears the hint and then looks. One sees the other.
        atomics.store(&lane.queue.stocked, False)
        if has_work(lane.queue):
            atomics.store(&lane.queue.stocked, True)
    return 0
