# A bounded Chase-Lev deque of non-zero words. One owner pushes and pops at the bottom; anyone takes from the top.
#
# pop and take can want the same last entry. pop stores bottom and then loads top; take loads top and then
# bottom. All four are sequentially consistent, so at least one sees the other, and the CAS on top decides.
cimport fastq._parts.atomics as atomics
from fastq._parts.atomics cimport word

cdef extern from "atomics.h":
    enum: RING_SIZE "FQ_RING_SIZE"

cdef struct Ring:
    word top     # only grows
    word bottom  # written by the owner
    word[RING_SIZE] slots


cdef inline word length(Ring* ring) noexcept nogil:
    """May be -1 during a pop."""
    cdef word top = atomics.load(&ring.top)
    return atomics.load(&ring.bottom) - top


cdef inline word room(Ring* ring) noexcept nogil:
    # Acquire pairs with the CAS in take: a slot is reused only after its taker has read it.
    return RING_SIZE - (atomics.load_relaxed(&ring.bottom) - atomics.load_acquire(&ring.top))


cdef inline bint push(Ring* ring, word entry) noexcept nogil:
    """False if it is full."""
    cdef word bottom = atomics.load_relaxed(&ring.bottom)
    if room(ring) == 0:
        return False
    atomics.store_relaxed(&ring.slots[bottom & (RING_SIZE - 1)], entry)
    atomics.store(&ring.bottom, bottom + 1)  # publishes the entry to take, and is step P1 of crew.pxd
    return True


cdef inline word pop(Ring* ring) noexcept nogil:
    """The newest entry, or 0."""
    cdef word top, entry, bottom = atomics.load_relaxed(&ring.bottom) - 1
    if bottom < atomics.load_relaxed(&ring.top):
        return 0
    atomics.store(&ring.bottom, bottom)
    top = atomics.load(&ring.top)
    entry = atomics.load_relaxed(&ring.slots[bottom & (RING_SIZE - 1)])
    if top < bottom:
        return entry
    if top > bottom or not atomics.cas(&ring.top, &top, top + 1):
        entry = 0
    atomics.store_release(&ring.bottom, bottom + 1)  # empty again
    return entry


cdef inline word take(Ring* ring) noexcept nogil:
    """The oldest entry, or 0."""
    cdef word entry, top = atomics.load(&ring.top)
    while top < atomics.load(&ring.bottom):
        entry = atomics.load_relaxed(&ring.slots[top & (RING_SIZE - 1)])
        if atomics.cas(&ring.top, &top, top + 1):
            return entry
    return 0
