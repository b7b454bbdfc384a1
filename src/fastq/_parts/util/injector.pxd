# An unbounded first-in, first-out queue of non-zero words, for many pushers and many takers: a list of blocks.
#
# Each end has an index that only grows, and a CAS on it reserves slots. A block spans LAP indices. The last
# is no slot: it means that the thread that reserved the block's last slot is moving that end to the next
# block. A thread touches a block only after reserving a slot in it, so whoever reads the last can free it.
from libc.stdlib cimport calloc, free

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

cdef extern from "atomics.h":
    enum: BLOCK_SIZE "FQ_BLOCK_SIZE"
    enum: LAP "(FQ_BLOCK_SIZE + 1)"

cdef struct Block:
    Block* next
    word[BLOCK_SIZE] slots  # 0 until written
    word read

cdef struct End:
    word index
    Block* block
    word limit  # of the head: an index that the tail has reached, to spare takers the tail's cache line
    os.Padding padding

cdef struct Injector:
    End head
    End tail


cdef inline bint create(Injector* injector) noexcept nogil:
    injector.head.block = injector.tail.block = <Block*>calloc(1, sizeof(Block))
    return injector.head.block != NULL


cdef inline void destroy(Injector* injector) noexcept nogil:
    cdef Block* block
    while injector.head.block != NULL:
        block = injector.head.block
        injector.head.block = block.next
        free(block)


cdef inline bint is_empty(Injector* injector) noexcept nogil:
    cdef word head = atomics.load(&injector.head.index)
    return head >= atomics.load_relaxed(&injector.head.limit) and head >= atomics.load(&injector.tail.index)


cdef inline word position(Injector* injector) noexcept nogil:
    """A count that grows by about one for each entry that is taken."""
    return atomics.load_relaxed(&injector.head.index)


cdef inline word length(Injector* injector) noexcept nogil:
    """Approximate, since it counts the gaps between blocks and reads the two ends at different times."""
    return atomics.load_relaxed(&injector.tail.index) - position(injector)


cdef inline bint is_at_slot(void* end) noexcept nogil:
    return atomics.load(&(<End*>end).index) % LAP != BLOCK_SIZE


cdef inline Block* locate(End* end, word* index) noexcept nogil:
    """The end's index and block. They belong together if a CAS on that index then succeeds."""
    index[0] = atomics.load(&end.index)
    while index[0] % LAP == BLOCK_SIZE:
        spin.wait(is_at_slot, end)
        index[0] = atomics.load(&end.index)
    return <Block*>atomics.load_pointer(&end.block)


cdef inline void advance(End* end, Block* block) noexcept nogil:
    atomics.store_pointer(&end.block, block)
    atomics.add(&end.index, 1)


cdef inline bint push(Injector* injector, word entry) noexcept nogil:
    """False if memory has run out."""
    cdef Block* block
    cdef Block* fresh = NULL
    cdef word index
    while True:
        block = locate(&injector.tail, &index)
        if index % LAP == BLOCK_SIZE - 1 and fresh == NULL:
            fresh = <Block*>calloc(1, sizeof(Block))
            if fresh == NULL:
                return False
        if atomics.cas(&injector.tail.index, &index, index + 1):  # P1 of sched/idle.pxd
            break
    if index % LAP == BLOCK_SIZE - 1:
        advance(&injector.tail, fresh)
        atomics.store_pointer(&block.next, fresh)
    elif fresh != NULL:
        free(fresh)
    atomics.store_release(&block.slots[index % LAP], entry)  # pairs with the acquire in take
    return True


cdef inline word take(Injector* injector, word* entries, word most) noexcept nogil:
    """Move up to most entries, and no more than half of those known, to entries. Returns how many."""
    cdef Block* block
    cdef word index, limit, count, i, ahead
    while True:
        block = locate(&injector.head, &index)
        limit = atomics.load_relaxed(&injector.head.limit)
        if limit - index < 2 * most - 1:
            limit = atomics.load(&injector.tail.index)
            if limit <= index:
                return 0
            atomics.store_relaxed(&injector.head.limit, limit)
        count = min(most, (limit - index + 1) // 2, BLOCK_SIZE - index % LAP)
        if atomics.cas(&injector.head.index, &index, index + count):
            break
    if (index + count) % LAP == BLOCK_SIZE:
        spin.wait(spin.is_nonzero, &block.next)
        advance(&injector.head, block.next)
    for i in range(count):
        spin.wait(spin.is_nonzero, &block.slots[index % LAP + i])
        entries[i] = atomics.load_relaxed(&block.slots[index % LAP + i])
        # An entry is the address of a task, which has left the cache if many are waiting.
        ahead = index % LAP + i + (tuning.PREFETCH_DISTANCE if count == 1 else 0)
        if ahead < BLOCK_SIZE:
            os.prefetch(atomics.load_relaxed(&block.slots[ahead]))
    if atomics.add(&block.read, count) + count == BLOCK_SIZE:
        free(block)
    return count
