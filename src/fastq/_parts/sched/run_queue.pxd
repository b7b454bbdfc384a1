# Where runnable tasks wait: an injector for work from outside, and a local queue for each worker that serves the queue.
#
# Every entry is taken in the end, as long as the queue's workers take any. idle.pxd makes sure that they do.
from libc.stdint cimport uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.deque as deque
cimport fastq._parts.util.injector as injector
from fastq._parts.platform.atomics cimport word

# An entry is the address of a task, with these in its low bits.
cdef enum:
    NOGIL_ENTRY = 1  # a worker runs it without attaching to the interpreter
    EXTRA_ENTRY = 2  # its task has been started already, and one more worker may take part in it
    ENTRY_TAGS = 3

cdef struct Metrics:
    word completed
    word failed
    word cancelled
    word stolen

cdef struct RunQueue:
    injector.Injector injector
    # These are read at each push, and written only when a worker changes what it is doing.
    word maybe_nonempty  # spares a look at every local queue
    LocalQueue* locals   # a list that only grows, at the front
    word worker_count    # of all the groups that serve it
    bint is_high
    # These belong to idle.pxd.
    void** groups        # that serve it, its own first, ending in NULL
    word searching
    void* timed_parker
    word active          # workers that are running its entries attached
    word nogil_entries

cdef struct LocalQueue:
    deque.Deque lifo  # children, and parents that they woke: newest first, so that a tree is walked depth-first
    deque.Deque fifo  # tasks that yielded, were woken or were fetched several at once: oldest first
    RunQueue* queue
    LocalQueue* next
    # The rest is written by its worker alone.
    LocalQueue* victim  # where the next search for something to steal begins
    Metrics metrics
    word takes
    uint32_t fifo_takes  # takes that found the LIFO deque empty
    uint32_t fetches     # takes that found both empty, and got an entry from the injector or by stealing
    word fetch_limit     # how many entries its worker moves here at once
    os.Padding padding


cdef inline void add_local(RunQueue* queue, LocalQueue* local) noexcept nogil:
    local.queue = queue
    local.next = <LocalQueue*>atomics.load_pointer(&queue.locals)
    while not atomics.cas_pointer(&queue.locals, &local.next, local):
        pass


cdef inline bint has_work(RunQueue* queue) noexcept nogil:
    cdef LocalQueue* local = <LocalQueue*>atomics.load_pointer(&queue.locals)
    if not injector.is_empty(&queue.injector):
        return True
    while local != NULL:
        if deque.length(&local.lifo) > 0 or deque.length(&local.fifo) > 0:
            return True
        local = local.next
    return False


cdef inline void mark_nonempty(RunQueue* queue) noexcept nogil:
    if not atomics.load(&queue.maybe_nonempty):
        atomics.store(&queue.maybe_nonempty, True)


cdef inline bint publish(RunQueue* queue, LocalQueue* local, word entry, bint lifo) noexcept nogil:
    """Add an entry, and wake nobody. local is the caller's, or NULL. False if memory has run out."""
    cdef bint is_local = False
    if entry & NOGIL_ENTRY:
        atomics.add(&queue.nogil_entries, 1)
    if lifo:
        is_local = deque.push(&local.lifo, entry)
    elif local != NULL and (local.fetch_limit == tuning.MAX_FETCH or injector.is_empty(&queue.injector)):
        # Otherwise a task that yields would overtake what waits in the injector. A worker that fetches the most has
        # steps so short that the injector's turn comes soon anyway.
        is_local = deque.push(&local.fifo, entry)
    if not is_local and not injector.push(&queue.injector, entry):
        if entry & NOGIL_ENTRY:
            atomics.add(&queue.nogil_entries, -1)
        return False
    mark_nonempty(queue)
    return True


cdef inline word fetch_injected(LocalQueue* local) noexcept nogil:
    """The injector's first entry, or 0. Some that follow it may move to the local queue."""
    cdef word[tuning.MAX_FETCH] entries
    cdef word i, limit = min(local.fetch_limit, deque.room(&local.fifo) + 1)
    cdef word count = injector.take(&local.queue.injector, entries, limit)
    for i in range(1, count):
        deque.push(&local.fifo, entries[i])
    if count > 1:
        mark_nonempty(local.queue)
    return entries[0] if count else 0


cdef inline word steal_fifo(LocalQueue* local, LocalQueue* victim, word limit) noexcept nogil:
    """The victim's oldest entry, or 0. Up to half of the rest may move to the local queue."""
    cdef word more, entry = deque.steal(&victim.fifo)
    if entry and limit > 1:
        for _ in range(min(limit - 1, deque.length(&victim.fifo) // 2, deque.room(&local.fifo))):
            more = deque.steal(&victim.fifo)
            if more:
                deque.push(&local.fifo, more)
                mark_nonempty(local.queue)
    return entry


cdef inline word steal(LocalQueue* local, word limit) noexcept nogil:
    """An entry from another worker's local queue, or 0. Victims take turns."""
    cdef LocalQueue* first = <LocalQueue*>atomics.load_pointer(&local.queue.locals)
    cdef LocalQueue* start = local.victim if local.victim != NULL else first
    cdef LocalQueue* victim = start
    cdef word entry = 0
    while True:
        if victim != local:
            entry = deque.steal(&victim.lifo) or steal_fifo(local, victim, limit)
        victim = victim.next if victim.next != NULL else first
        if entry or victim == start:
            local.victim = victim
            return entry


cdef inline word take_local(LocalQueue* local) noexcept nogil:
    """The local queue's next entry, or 0. At fixed intervals older work goes first, so that none starves."""
    cdef word entry = 0
    atomics.bump(&local.takes)
    cdef uint32_t turn = <uint32_t>local.takes
    if turn % tuning.INJECTOR_INTERVAL == 0:
        entry = fetch_injected(local)
    elif turn % tuning.INJECTOR_INTERVAL == 1:
        entry = deque.steal(&local.fifo)
    elif turn % tuning.OLDEST_INTERVAL == 0:
        entry = deque.steal(&local.lifo) or steal(local, 1)
    entry = entry or deque.pop(&local.lifo)
    if entry:
        return entry
    local.fifo_takes += 1
    if local.fifo_takes % tuning.STEAL_INTERVAL == 0:
        entry = steal(local, 1)
    return entry or deque.steal(&local.fifo)


cdef inline word take(LocalQueue* local, bint may_fetch) noexcept nogil:
    """The next entry for the local queue's worker, or 0."""
    cdef word entry
    while atomics.load(&local.queue.maybe_nonempty):
        entry = take_local(local)
        if entry or not may_fetch:
            return entry
        entry = fetch_injected(local) or steal(local, local.fetch_limit)
        if entry:
            local.fetches += 1
            return entry
        # A pusher publishes and then reads the hint; this clears the hint and then looks. One sees the other.
        atomics.store(&local.queue.maybe_nonempty, False)
        if has_work(local.queue):
            atomics.store(&local.queue.maybe_nonempty, True)
    return 0
