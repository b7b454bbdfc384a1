# Putting one thread to sleep, and waking it.
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os

# A parker keeps one token, so an unpark that comes before the park is not lost.
ctypedef uint32_t Parker

cdef enum:
    EMPTY
    TOKEN
    PARKED


cdef inline bint has_token(void* parker) noexcept nogil:
    return atomics.load32(<Parker*>parker) == TOKEN


cdef inline void park(Parker* parker, int64_t deadline) noexcept nogil:
    """Sleep until unparked or until deadline. May return early."""
    cdef uint32_t seen = EMPTY
    if atomics.cas32(parker, &seen, PARKED):
        os.futex_wait(parker, PARKED, deadline)
    atomics.swap32(parker, EMPTY)  # a swap, to see the writes of whoever left the token


cdef inline void unpark(Parker* parker) noexcept nogil:
    if atomics.swap32(parker, TOKEN) == PARKED:
        os.futex_wake(parker)


# Parks one thread until the earliest deadline that anyone has asked for.
cdef struct DeadlineParker:
    atomics.word deadline
    Parker parker


cdef inline void unpark_at(DeadlineParker* parker, int64_t deadline) noexcept nogil:
    """Have the thread awake by deadline. 0 means now."""
    cdef atomics.word earliest = atomics.load(&parker.deadline)
    while deadline < earliest:
        if atomics.cas(&parker.deadline, &earliest, deadline):
            unpark(&parker.parker)
            return


cdef inline void park_until_due(DeadlineParker* parker) noexcept nogil:
    """The deadline is cleared before the caller looks for its cause, so no later request is lost."""
    while os.now() < atomics.load(&parker.deadline):
        park(&parker.parker, atomics.load(&parker.deadline))
    atomics.swap(&parker.deadline, os.FOREVER)
