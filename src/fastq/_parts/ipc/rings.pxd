# A run queue in shared memory, between one parent and its worker processes.
#
# A call lives in a *slot* from when the parent publishes it until the parent has read its result. The two *call rings*,
# HIGH and LOW, name the slots in order, and all workers take from them. So an idle worker gets the next call without
# the parent's help. Each worker answers through its own ring of *events*. A worker can die at any instruction, so
# nothing here is a lock, and each change is one atomic operation. The parent's threads use it one at a time.
#
# 1. A call starts only by a CAS of its slot from WAITING to RUNNING, which also records the worker. The parent takes
#    it back by a CAS from WAITING to REVOKED. One of them wins, so a call runs at most once, and a revoked one never.
# 2. A ring's head moves only past an entry that no longer names a WAITING slot, and anybody may move it. So a worker
#    that dies between its claim and that move holds nobody up. A ticket tells the uses of one slot apart.
# 3. A worker publishes an event only after all that the event refers to. When it has died and its events have been
#    read, the one slot that still names it is the call that it was running.
# 4. A call ends by a CAS from RUNNING to ENDED. The parent kills a worker only after a CAS from RUNNING to REVOKED,
#    and a worker that finds that claims no more. So a kill never hits the next call.
#
# No wake is lost. The parent stores a tail and then reads the statuses; a worker stores SEARCHING or PARKED and then
# reads the tails. So either the worker sees the call, or the parent sees the worker. The parent counts on a SEARCHING
# worker for one call. A worker stores BUSY before it claims, and the parent reads the heads before the statuses, so a
# worker that it counts on has not yet made a claim that it has counted too. When a worker dies, it counts again.
# In the other direction, a worker stores an event and then reads `listening`, and the parent does the reverse.
#
# The parent asks a worker to *sweep* by storing a location in its mailbox, which only the worker sets back to 0. That
# wakes the worker as a call does, and it stores BUSY before it sweeps.
from libc.stdint cimport uint8_t, uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

cdef enum:  # the call rings, in the order in which workers look
    HIGH
    LOW

# A slot's state is ticket << 32 | index << 16 | phase | worker. A ring entry is that state while it is WAITING.
cdef enum:
    WAITING = 0
    RUNNING = 1 << 14
    ENDED = 2 << 14
    REVOKED = 3 << 14
    PHASE = 3 << 14
    WORKER = (1 << 14) - 1
    MAX_SLOTS = 1 << 15

cdef enum:  # a slot's flags
    IS_HIGH = 1
    TELLS_START = 2   # the parent wants a STARTED event
    ARGUMENTS = 4     # the payload is the tuple of arguments
    STORED = 8        # it is where the pickled call is; with neither, it is (args, keywords, decimal's settings)

cdef enum:  # a slot's cancel
    ASKED = 1
    FORCED = 2

cdef enum:  # a worker's status
    ABSENT
    BUSY
    SEARCHING
    PARKED

cdef enum:  # the events for which the parent wants to be woken
    NO_EVENTS
    URGENT_EVENTS
    ALL_EVENTS

# An event is offset << 19 | slot << 3 | kind. The offset is that of a pickle in the worker's file.
cdef enum:
    VALUE_EVENT = 1  # the call's value is in its slot
    OUTCOME_EVENT    # its value or exception is in the file
    STARTED_EVENT
    LOG_EVENT
    READY_EVENT      # the worker has started
    FAILED_EVENT     # it could not
    MAPPED_EVENT     # it has mapped or unmapped buffers in the parent's file

cdef enum:
    NO_SLOT = (1 << 16) - 1

# A call with a number or two touches only the first cache line. The size is no power of two, to spread those over
# the cache.
cdef struct Slot:
    word state
    uint32_t cancel
    uint8_t flags
    word snapshot     # these two say where in the parent's file they are
    word environment
    word started_at   # 0 until the call's own code runs
    word ended_at
    char payload[tuning.MAX_PLAIN_BYTES]

cdef struct Ring:
    word head
    os.Padding padding
    word tail
    os.Padding end_padding

cdef struct Mailbox:
    word tail
    word urgent_tail  # the tail after the last urgent event
    word sweep        # where the parent has listed what is still in use, or 0
    os.Padding padding
    word head
    word pickles_read  # from the worker's file, in all
    os.Padding more_padding
    word events[tuning.EVENT_RING_SIZE]

cdef struct Header:
    word slot_count    # a power of two; these four never change
    word worker_count
    word first_reserved  # the workers from this one on serve only HIGH
    word may_spin
    word is_stopping
    os.Padding padding
    word listening
    uint32_t bell      # the parent sleeps on it, and each ring changes it
    os.Padding more_padding
    Ring rings[2]

# One process's view of the memory.
cdef struct Rings:
    Header* header
    word* entries[2]
    uint32_t* statuses
    Mailbox* mailboxes
    Slot* slots
    word mask
    word worker_count
    word first_reserved
    word pushed[2]  # the parent's: the tails, with what it has not yet flushed

cdef struct Worker:
    Rings* rings
    word index
    spin.History spins


cdef inline size_t aligned(size_t size) noexcept nogil:
    return (size + sizeof(os.Padding) - 1) // sizeof(os.Padding) * sizeof(os.Padding)


cdef inline size_t lay_out(Rings* rings, size_t start, word slot_count, word worker_count) noexcept nogil:
    """Returns where the memory ends."""
    cdef size_t at = start + aligned(sizeof(Header))
    cdef int priority
    rings.header, rings.mask, rings.worker_count = <Header*>start, slot_count - 1, worker_count
    for priority in range(2):
        rings.entries[priority] = <word*>at
        at += aligned(slot_count * sizeof(word))
    rings.statuses = <uint32_t*>at
    at += aligned(worker_count * sizeof(uint32_t))
    rings.mailboxes = <Mailbox*>at
    at += aligned(worker_count * sizeof(Mailbox))
    rings.slots = <Slot*>at
    return at + slot_count * sizeof(Slot)


cdef inline void attach(Rings* rings, void* memory) noexcept nogil:
    cdef Header* header = <Header*>memory
    lay_out(rings, <size_t>memory, header.slot_count, header.worker_count)
    rings.first_reserved = header.first_reserved


cdef inline word waiting(Rings* rings, int priority) noexcept nogil:
    """At least the number of calls in a ring."""
    cdef word head = atomics.load(&rings.header.rings[priority].head)
    return atomics.load(&rings.header.rings[priority].tail) - head


cdef inline word slot_of(Rings* rings, word entry) noexcept nogil:
    return entry >> 16 & rings.mask


cdef inline word advance(Rings* rings, int priority, word claim) noexcept nogil:
    """Move the head past dead entries. Unless claim is 0, also claim the first live one, and return its slot, or -1."""
    cdef Ring* ring = &rings.header.rings[priority]
    cdef word entry, seen, head = atomics.load(&ring.head)
    cdef word* state
    cdef bint is_mine
    while head < atomics.load(&ring.tail):
        seen = entry = atomics.load_acquire(&rings.entries[priority][head & rings.mask])
        state = &rings.slots[slot_of(rings, entry)].state
        is_mine = claim and atomics.cas(state, &seen, entry | claim)
        if not claim and atomics.load(state) == entry:
            break
        if atomics.cas(&ring.head, &head, head + 1):
            head += 1
        if is_mine:
            return slot_of(rings, entry)
    return -1


cdef inline void ring_bell(Rings* rings) noexcept nogil:
    atomics.add32(&rings.header.bell, 1)
    os.shared_futex_wake(&rings.header.bell)


# For the parent

cdef inline void create(Rings* rings, void* zeroed, word slot_count, word workers, word reserve) noexcept nogil:
    cdef Header* header = <Header*>zeroed
    header.slot_count, header.worker_count, header.first_reserved = slot_count, workers, workers - reserve
    rings.pushed[HIGH] = rings.pushed[LOW] = 0
    attach(rings, zeroed)


cdef inline bint has_room(Rings* rings, int priority, word* known_head) noexcept nogil:
    """A ring can be full though slots are free, of entries that were revoked. known_head spares a look at the head."""
    if rings.pushed[priority] - known_head[0] > rings.mask:
        advance(rings, priority, 0)
        known_head[0] = atomics.load(&rings.header.rings[priority].head)
    return rings.pushed[priority] - known_head[0] <= rings.mask


cdef inline void push(Rings* rings, int priority, word index, word ticket) noexcept nogil:
    """Publish a slot that has been filled in. Workers see it after a flush."""
    cdef word entry = (ticket & 0x7fffffff) << 32 | index << 16
    atomics.store_release(&rings.slots[index].state, entry)
    atomics.store_release(&rings.entries[priority][rings.pushed[priority] & rings.mask], entry)
    rings.pushed[priority] += 1


cdef inline void flush(Rings* rings, int priority) noexcept nogil:
    """Call wake_workers after it."""
    atomics.store(&rings.header.rings[priority].tail, rings.pushed[priority])


cdef inline word unpark(Rings* rings, word start, word stop, word wanted) noexcept nogil:
    """Wake some of a range of workers, the first ones first, since their caches are warm. Returns how many."""
    cdef word index, woken = 0
    cdef uint32_t parked
    for index in range(start, stop):
        if woken >= wanted:
            break
        parked = PARKED
        if atomics.load32(&rings.statuses[index]) == PARKED:
            if atomics.cas32(&rings.statuses[index], &parked, SEARCHING):
                os.shared_futex_wake(&rings.statuses[index])
            woken += 1
    return woken


cdef inline word searching(Rings* rings, word start, word stop) noexcept nogil:
    cdef word index, count = 0
    for index in range(start, stop):
        count += atomics.load32(&rings.statuses[index]) == SEARCHING
    return count


cdef inline void wake_workers(Rings* rings) noexcept nogil:
    cdef word high = waiting(rings, HIGH), low = waiting(rings, LOW)
    cdef word ordinary = searching(rings, 0, rings.first_reserved)
    cdef word unserved = high - ordinary - searching(rings, rings.first_reserved, rings.worker_count)
    unserved -= unpark(rings, rings.first_reserved, rings.worker_count, unserved)
    # Ordinary workers take HIGH first, so those calls may use up the ones that LOW counts on.
    unpark(rings, 0, rings.first_reserved, high + low - ordinary if low else unserved)


cdef inline bint revoke(Rings* rings, word index, word phase) noexcept nogil:
    """False unless the call was in that phase."""
    cdef word state = atomics.load(&rings.slots[index].state)
    return state & PHASE == phase and atomics.cas(&rings.slots[index].state, &state, state | REVOKED)


cdef inline word worker_of(Rings* rings, word index) noexcept nogil:
    """That has claimed a published call, or -1."""
    cdef word state = atomics.load(&rings.slots[index].state)
    return -1 if state & PHASE == WAITING else state & WORKER


cdef inline word peek(Mailbox* mailbox) noexcept nogil:
    """The oldest event, or 0."""
    cdef word head = atomics.load_relaxed(&mailbox.head)
    return mailbox.events[head % tuning.EVENT_RING_SIZE] if head < atomics.load(&mailbox.tail) else 0


cdef inline void prefetch_result(Rings* rings, Mailbox* mailbox, word ahead) noexcept nogil:
    """Of an event that has been published."""
    cdef word event = mailbox.events[(mailbox.head + ahead) % tuning.EVENT_RING_SIZE]
    os.prefetch(<word>&rings.slots[event >> 3 & rings.mask])


cdef inline void pop(Mailbox* mailbox) noexcept nogil:
    atomics.store_release(&mailbox.head, mailbox.head + 1)


cdef inline bint has_events(void* address) noexcept nogil:
    cdef Rings* rings = <Rings*>address
    cdef word index
    for index in range(rings.worker_count):
        if atomics.load(&rings.mailboxes[index].head) < atomics.load(&rings.mailboxes[index].tail):
            return True
    return False


cdef inline bint has_urgent_events(Rings* rings) noexcept nogil:
    cdef word index
    for index in range(rings.worker_count):
        if atomics.load(&rings.mailboxes[index].head) < atomics.load(&rings.mailboxes[index].urgent_tail):
            return True
    return False


cdef inline void vacate(Rings* rings, word worker) noexcept nogil:
    """A worker has died, and its events have been read. Its place is made ready for another."""
    cdef Mailbox* mailbox = &rings.mailboxes[worker]
    atomics.store(&mailbox.urgent_tail, 0)
    atomics.store(&mailbox.pickles_read, 0)
    atomics.store(&mailbox.sweep, 0)
    atomics.swap32(&rings.statuses[worker], ABSENT)
    wake_workers(rings)


cdef inline bint ask_to_sweep(Rings* rings, word worker, word location) noexcept nogil:
    """False if it has yet to do the last one."""
    cdef word none = 0
    if not atomics.cas(&rings.mailboxes[worker].sweep, &none, location):
        return False
    unpark(rings, worker, worker + 1, 1)
    return True


cdef inline void stop(Rings* rings) noexcept nogil:
    atomics.store(&rings.header.is_stopping, True)
    unpark(rings, 0, rings.worker_count, rings.worker_count)


# For a worker

cdef inline bint has_calls(Worker* worker) noexcept nogil:
    cdef bint serves_low = worker.index < worker.rings.first_reserved
    return waiting(worker.rings, HIGH) > 0 or serves_low and waiting(worker.rings, LOW) > 0


cdef inline word sweep_of(Worker* worker) noexcept nogil:
    return atomics.load(&worker.rings.mailboxes[worker.index].sweep)


cdef inline void end_sweep(Worker* worker) noexcept nogil:
    atomics.store(&worker.rings.mailboxes[worker.index].sweep, 0)


cdef inline bint has_orders(Worker* worker) noexcept nogil:
    return atomics.load(&worker.rings.header.is_stopping) or sweep_of(worker)


cdef inline bint has_news(void* worker) noexcept nogil:
    return has_calls(<Worker*>worker) or has_orders(<Worker*>worker)


cdef inline void set_status(Worker* worker, uint32_t status) noexcept nogil:
    if atomics.load32(&worker.rings.statuses[worker.index]) != status:  # busy workers leave the line clean
        atomics.swap32(&worker.rings.statuses[worker.index], status)


cdef inline word claim(Worker* worker) noexcept nogil:
    """The slot of a call that the worker is now running, or -1."""
    cdef word index = -1
    if has_calls(worker):
        set_status(worker, BUSY)
        index = advance(worker.rings, HIGH, RUNNING | worker.index)
        if index < 0 and worker.index < worker.rings.first_reserved:
            index = advance(worker.rings, LOW, RUNNING | worker.index)
    return index


cdef inline word wait_and_claim(Worker* worker) noexcept nogil:
    """The same, with -1 only when the worker is to exit or to sweep."""
    cdef uint32_t* status = &worker.rings.statuses[worker.index]
    cdef word index = -1
    while index < 0 and not has_orders(worker):
        set_status(worker, SEARCHING)
        if not (worker.rings.header.may_spin and spin.pays(&worker.spins)
                and spin.instead_of_parking(&worker.spins, has_news, worker)):
            atomics.swap32(status, PARKED)
            if not has_news(worker):
                os.shared_futex_wait(status, PARKED, os.FOREVER)
        index = claim(worker)
    return index


cdef inline bint end(Worker* worker, word index) noexcept nogil:
    """False if the worker is about to be killed."""
    cdef word* state = &worker.rings.slots[index].state
    cdef word running = atomics.load_relaxed(state) & ~<word>PHASE | RUNNING
    return atomics.cas(state, &running, running ^ RUNNING | ENDED)


cdef inline bint can_post(Worker* worker, word* known_head) noexcept nogil:
    cdef Mailbox* mailbox = &worker.rings.mailboxes[worker.index]
    if mailbox.tail - known_head[0] >= tuning.EVENT_RING_SIZE:
        known_head[0] = atomics.load_acquire(&mailbox.head)
    return mailbox.tail - known_head[0] < tuning.EVENT_RING_SIZE


cdef inline void post(Worker* worker, int kind, word index, word offset, bint is_urgent) noexcept nogil:
    """Publish an event. There must be room."""
    cdef Mailbox* mailbox = &worker.rings.mailboxes[worker.index]
    mailbox.events[mailbox.tail % tuning.EVENT_RING_SIZE] = offset << 19 | index << 3 | kind
    atomics.store(&mailbox.tail, mailbox.tail + 1)
    notify(worker, is_urgent)


cdef inline void notify(Worker* worker, bint is_urgent) noexcept nogil:
    cdef Mailbox* mailbox = &worker.rings.mailboxes[worker.index]
    cdef word* listening = &worker.rings.header.listening
    if is_urgent:
        atomics.store(&mailbox.urgent_tail, mailbox.tail)
    if atomics.load(listening) >= (URGENT_EVENTS if is_urgent else ALL_EVENTS) and atomics.swap(listening, NO_EVENTS):
        ring_bell(worker.rings)
