# Spin locks and parkers.
from libc.stdint cimport int64_t, uint8_t, uint32_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.system as system

ctypedef uint8_t Lock


cdef inline void snooze(int* tries) noexcept nogil:
    """Wait for a thread that is a few instructions from done, unless the OS has put it aside."""
    tries[0] += 1
    if tries[0] < 64:
        system.relax()
    elif tries[0] < 256:
        system.yield_cpu()
    else:
        system.nap(50 * system.US)  # yielding alone would never let a niced thread finish


cdef inline void lock(Lock* lock_word) noexcept nogil:
    cdef int tries = 0
    while atomics.swap8(lock_word, 1):
        while atomics.load8_relaxed(lock_word):
            snooze(&tries)


cdef inline void unlock(Lock* lock_word) noexcept nogil:
    atomics.store8_release(lock_word, 0)  # pairs with the swap in lock


# A guard is a lock for attached threads, which the GIL makes needless. Under one, run no Python code,
# allocate no object and drop no last reference: then no thread switch, GC pause or fork can find it held.
cdef inline void guard(Lock* lock_word) noexcept:
    if not capi.GIL:
        lock(lock_word)


cdef inline void unguard(Lock* lock_word) noexcept:
    if not capi.GIL:
        unlock(lock_word)


cdef inline atomics.word guarded_add(atomics.word* counter, atomics.word change) noexcept:
    """An atomic add among attached threads."""
    if not capi.GIL:
        return atomics.add(counter, change)
    counter[0] += change
    return counter[0] - change


cdef inline bint guarded_fill(void** slot, void* value) noexcept:
    """Among attached threads, set a slot if it is NULL."""
    cdef void* empty = NULL
    if not capi.GIL:
        return atomics.cas_pointer(slot, &empty, value)
    if slot[0] != NULL:
        return False
    slot[0] = value
    return True


# A parker puts one thread to sleep. It keeps one token, so an unpark that comes first is not lost.
ctypedef uint32_t Parker

cdef enum:
    EMPTY
    TOKEN
    ASLEEP


cdef inline bint has_token(Parker* parker) noexcept nogil:
    return atomics.load32(parker) == TOKEN


cdef inline void park(Parker* parker, int64_t deadline) noexcept nogil:
    """Sleep until unparked or until deadline. May return early."""
    cdef uint32_t seen = EMPTY
    if atomics.cas32(parker, &seen, ASLEEP):
        system.wait(parker, ASLEEP, deadline)
    atomics.swap32(parker, EMPTY)  # a swap, to see the writes of whoever left the token


cdef inline void unpark(Parker* parker) noexcept nogil:
    if atomics.swap32(parker, TOKEN) == ASLEEP:
        system.wake(parker)


# An alarm wakes one thread by the earliest time that anyone has asked for.
cdef struct Alarm:
    atomics.word time
    Parker parker


cdef inline void ring_by(Alarm* alarm, int64_t deadline) noexcept nogil:
    cdef atomics.word time = atomics.load(&alarm.time)
    while deadline < time:
        if atomics.cas(&alarm.time, &time, deadline):
            unpark(&alarm.parker)
            return


cdef inline void wait_for_ring(Alarm* alarm) noexcept nogil:
    """Clears the alarm before the caller looks for the cause, so that no later request is lost."""
    while system.now() < atomics.load(&alarm.time):
        park(&alarm.parker, atomics.load(&alarm.time))
    atomics.swap(&alarm.time, system.FOREVER)
