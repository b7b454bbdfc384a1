# How many CPUs the workers are using, which decides who may spin.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.util.spin as spin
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


cdef inline bint spin_as_worker(Cpus* cpus, spin.Condition holds, void* argument, int64_t length) noexcept nogil:
    """Spin, unless half the CPUs have a spinning worker already. Returns whether it spun."""
    cdef bint spins = atomics.add(&cpus.spinning, 1) < cpus.count // 2
    if spins:
        spin.until(holds, argument, length)
    atomics.add(&cpus.spinning, -1)
    return spins
