# A bounded Chase-Lev deque of non-zero words. One owner pushes and pops at the bottom; anyone steals from the top.
#
# pop and steal can want the same last entry. pop stores bottom and then loads top; steal loads top and then
# bottom. All four are sequentially consistent, so at least one sees the other, and the CAS on top decides.
cimport fastq._parts.platform.atomics as atomics
from fastq._parts.platform.atomics cimport word

cdef extern from "atomics.h":
    enum: DEQUE_SIZE "FQ_DEQUE_SIZE"

cdef struct Deque:
    word top     # only grows
    word bottom  # written by the owner
    word[DEQUE_SIZE] slots


cdef inline word length(Deque* deque) noexcept nogil:
    """May be -1 during a pop."""
    cdef word top = atomics.load(&deque.top)
    return atomics.load(&deque.bottom) - top


cdef inline word room(Deque* deque) noexcept nogil:
    # Acquire pairs with the CAS in steal: a slot is reused only after its thief has read it.
    return DEQUE_SIZE - (atomics.load_relaxed(&deque.bottom) - atomics.load_acquire(&deque.top))


cdef inline bint push(Deque* deque, word entry) noexcept nogil:
    """False if it is full."""
    cdef word bottom = atomics.load_relaxed(&deque.bottom)
    if room(deque) == 0:
        return False
    atomics.store_relaxed(&deque.slots[bottom & (DEQUE_SIZE - 1)], entry)
    atomics.store(&deque.bottom, bottom + 1)  # publishes the entry to steal, and is P1 of sched/idle.pxd
    return True


cdef inline word pop(Deque* deque) noexcept nogil:
    """The newest entry, or 0."""
    cdef word top, entry, bottom = atomics.load_relaxed(&deque.bottom) - 1
    if bottom < atomics.load_relaxed(&deque.top):
        return 0
    atomics.store(&deque.bottom, bottom)
    top = atomics.load(&deque.top)
    entry = atomics.load_relaxed(&deque.slots[bottom & (DEQUE_SIZE - 1)])
    if top < bottom:
        return entry
    if top > bottom or not atomics.cas(&deque.top, &top, top + 1):
        entry = 0
    atomics.store_release(&deque.bottom, bottom + 1)  # empty again
    return entry


cdef inline word steal(Deque* deque) noexcept nogil:
    """The oldest entry, or 0."""
    cdef word entry, top = atomics.load(&deque.top)
    while top < atomics.load(&deque.bottom):
        entry = atomics.load_relaxed(&deque.slots[top & (DEQUE_SIZE - 1)])
        if atomics.cas(&deque.top, &top, top + 1):
            return entry
    return 0
