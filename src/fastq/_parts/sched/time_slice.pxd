# How long a worker has been running. Reading the clock costs as much as a short step, so it is read only every few.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

cdef struct TimeSlice:
    int64_t start
    int64_t extension   # added to its length by the policy
    int64_t checked_at  # when the clock was last read
    word check_interval  # steps between two reads: many only while steps are short
    word countdown


cdef inline void start(TimeSlice* time_slice) noexcept nogil:
    time_slice.start = time_slice.checked_at = os.now()
    time_slice.countdown = time_slice.check_interval


cdef inline bint count_step(TimeSlice* time_slice) noexcept nogil:
    """Returns whether the slice is over."""
    cdef int64_t now
    time_slice.countdown -= 1
    if time_slice.countdown > 0:
        return False
    now = os.now()
    if now - time_slice.checked_at < tuning.MIN_CHECK_PERIOD:
        time_slice.check_interval = min(2 * time_slice.check_interval, tuning.MAX_FETCH)
    elif now - time_slice.checked_at > tuning.MAX_CHECK_PERIOD:
        time_slice.check_interval = 1
    time_slice.checked_at = now
    time_slice.countdown = time_slice.check_interval
    return now - time_slice.start > tuning.TIME_SLICE + time_slice.extension


cdef inline bint has_just_checked(TimeSlice* time_slice) noexcept nogil:
    return time_slice.countdown == time_slice.check_interval


cdef inline void check_at_next_step(TimeSlice* time_slice) noexcept nogil:
    time_slice.countdown = 0
