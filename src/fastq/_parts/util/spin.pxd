# Spinning, and spin locks.
from libc.stdint cimport int64_t, uint8_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

ctypedef bint (*Condition)(void* argument) noexcept nogil
ctypedef uint8_t Lock

cdef extern from "compiler.h" nogil:
    """
    static int64_t fq_no_yields_until;
    """
    word no_yields_until "fq_no_yields_until"


# What a thread has learnt about one kind of spin. After spins that were in vain it leaves out more and more of them.
cdef struct History:
    word skips
    word failures  # in a row


cdef inline bint until(Condition holds, void* argument, int64_t length) noexcept nogil:
    """Spin until holds(argument), for at most length nanoseconds. Returns whether it holds. Every spin is this one.

    The thread that it waits for may be queued on this CPU, so after a moment it yields the CPU. But if other programs
    are queued there, that gives the CPU away for milliseconds. Once that has happened, no spin yields for a while.
    """
    cdef int64_t start, before, now
    if holds(argument):
        return True
    start = now = os.now()
    while now - start < length:
        if now - start > tuning.SPIN_BEFORE_YIELD and now >= atomics.load_relaxed(&no_yields_until):
            os.yield_cpu()
            before, now = now, os.now()
            if now - before > tuning.SLOW_YIELD:
                atomics.store_relaxed(&no_yields_until, now + <int64_t>tuning.YIELD_BACKOFF_MS * 1_000_000)
        else:
            os.spin_hint()
        if holds(argument):
            return True
        now = os.now()
    return False


cdef inline bint pays(History* history) noexcept nogil:
    """Whether to spin this time. Threads may share a history, since a lost update only changes the tuning."""
    cdef word skips = atomics.load_relaxed(&history.skips)
    if skips:
        atomics.store_relaxed(&history.skips, skips - 1)
    return not skips


cdef inline bint instead_of_parking(History* history, Condition holds, void* argument) noexcept nogil:
    """Spin for as long as parking would take, and record whether that paid. Call it only if pays(history)."""
    cdef bint paid = until(holds, argument, tuning.SPIN)
    cdef word failures = atomics.load_relaxed(&history.failures)
    if not paid:
        atomics.store_relaxed(&history.failures, failures + 1)
        if failures >= tuning.FREE_FAILURES:
            failures = min(failures - tuning.FREE_FAILURES, 8)
            atomics.store_relaxed(&history.skips, min(1 << 2 * failures, tuning.MAX_SKIPPED_SPINS))
    elif failures:
        atomics.store_relaxed(&history.failures, 0)
    return paid


cdef inline void wait(Condition holds, void* argument) noexcept nogil:
    """Wait for a thread that is a few instructions from done, unless the OS has preempted it."""
    while not until(holds, argument, tuning.SPIN):
        os.sleep(tuning.SPIN)  # yielding alone would never let a niced thread finish


cdef inline bint is_nonzero(void* address) noexcept nogil:
    """A Condition on a word or pointer. It sees all that was written before the word was."""
    return atomics.load_acquire(<word*>address) != 0


cdef inline bint is_unlocked(void* lock_word) noexcept nogil:
    return not atomics.load8_relaxed(<Lock*>lock_word)


cdef inline void lock(Lock* lock_word) noexcept nogil:
    while atomics.swap8(lock_word, 1):
        wait(is_unlocked, lock_word)


cdef inline void unlock(Lock* lock_word) noexcept nogil:
    atomics.store8_release(lock_word, 0)  # pairs with the swap in lock


# An object lock is for state that only attached threads use, so a build with a GIL leaves it out. While you hold one,
# run no Python code, allocate no object and drop no last reference. Then no thread switch, collection or fork can find
# it held.
cdef inline void lock_object(Lock* lock_word) noexcept:
    if capi.FREE_THREADED:
        lock(lock_word)


cdef inline void unlock_object(Lock* lock_word) noexcept:
    if capi.FREE_THREADED:
        unlock(lock_word)


cdef inline bint cas_attached(word* address, word* expected, word value) noexcept:
    """A CAS that is atomic among attached threads."""
    if capi.FREE_THREADED:
        return atomics.cas(address, expected, value)
    if address[0] != expected[0]:
        expected[0] = address[0]
        return False
    address[0] = value
    return True


cdef inline uint8_t swap_attached(uint8_t* flag, uint8_t value) noexcept:
    """A swap that is atomic among attached threads."""
    if capi.FREE_THREADED:
        return atomics.swap8(flag, value)
    flag[0], value = value, flag[0]
    return value


cdef inline bint fill_attached(void** slot, void* value) noexcept:
    """Set a slot if it is NULL, atomically among attached threads."""
    cdef void* empty = NULL
    if capi.FREE_THREADED:
        return atomics.cas_pointer(slot, &empty, value)
    if slot[0] != NULL:
        return False
    slot[0] = value
    return True
