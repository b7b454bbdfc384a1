# Writing to a file that another process reads with _fastq_worker/store.py.
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t

cimport fastq._parts.platform.os as os


cdef inline int64_t write(int file, int64_t offset, bytes data) except -1:
    """Returns how much of the file that took. It runs no Python code, so no signal handler can write in between."""
    cdef const char* start = data
    cdef int64_t size = len(data)
    with nogil:
        size = os.write_sized(file, offset, start, size)
    if size < 0:
        PyErr_SetFromErrno(OSError)
    return size
