# Turning a user's seconds into nanoseconds and deadlines.
cimport cython
from libc.math cimport isnan
from libc.stdint cimport int64_t

cimport fastq._parts.platform.os as os


cdef inline int64_t nanoseconds(double seconds) except -1:
    """Rounded up. A negative length is 0, and one of more than a century is FOREVER."""
    if isnan(seconds):
        raise ValueError("a length of time cannot be NaN")
    return os.FOREVER if seconds > 4e9 else <int64_t>(seconds * 1e9) + 1 if seconds > 0 else 0


cdef int64_t deadline_after(seconds) except -1:
    cdef int64_t length = os.FOREVER if seconds is None else nanoseconds(seconds)
    return length if length == os.FOREVER else os.now() + length


@cython.final
cdef class Deadline:
    """The moment that lies timeout seconds from now. With None, it never comes."""

    cdef int64_t time

    def __cinit__(self, timeout):
        self.time = deadline_after(timeout)

    def remaining(self):
        """Seconds, as a timeout: None for no limit, and 0 once it has passed."""
        return None if self.time == os.FOREVER else max(0, self.time - os.now()) / 1e9
