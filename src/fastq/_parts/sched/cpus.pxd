# How many CPUs the workers are using, which decides who may spin.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

cdef struct Cpus:
    word count
    os.Padding padding
    word awake     # workers that are not parked
    word spinning  # workers that are searching and have found nothing yet
    os.Padding end_padding


cdef inline bint has_spare(Cpus* cpus, bint is_worker) noexcept nogil:
    """Whether the calling thread can spin without taking a CPU from a worker."""
    cdef word others = atomics.load_relaxed(&cpus.awake) - atomics.load_relaxed(&cpus.spinning) - is_worker
    return cpus.count > 1 and others < cpus.count


cdef inline bint is_trickle(Cpus* cpus, int64_t* last_time) noexcept nogil:
    """For a thread that is about to wait: whether it keeps finding the workers parked, at a modest rate.

    Spinning while one wakes would then take a share of a CPU that shows, and save a share of the time that does not.
    """
    if atomics.load_relaxed(&cpus.awake):
        return False
    cdef int64_t gap = os.now() - last_time[0]
    last_time[0] += gap
    return tuning.MIN_TRICKLE_GAP < gap < tuning.MAX_TRICKLE_GAP


cdef inline bint begin_spinning(Cpus* cpus) noexcept nogil:
    """For a searching worker. False if half the CPUs have a spinning one already; else call end_spinning."""
    if atomics.add(&cpus.spinning, 1) < cpus.count // 2:
        return True
    end_spinning(cpus)
    return False


cdef inline void end_spinning(Cpus* cpus) noexcept nogil:
    atomics.add(&cpus.spinning, -1)
