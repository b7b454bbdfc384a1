# cython: language_level=3, freethreading_compatible=True
"""Kernels for the tests. Their data is an array of int64, and they find one another through its first cells."""
from libc.stdint cimport int64_t

cdef extern from "<unistd.h>" nogil:
    int usleep(unsigned)

cdef extern from * nogil:
    """
    #define load(cell) __atomic_load_n(cell, __ATOMIC_SEQ_CST)
    #define add(cell, amount) __atomic_add_fetch(cell, amount, __ATOMIC_SEQ_CST)
    """
    int64_t load(int64_t* cell)
    int64_t add(int64_t* cell, int64_t amount)

cdef enum:
    ARRIVED
    OPEN
    DONE


cdef bint reaches(int64_t* cell, int64_t value) noexcept nogil:
    for _ in range(100_000):
        if load(cell) >= value:
            return True
        usleep(100)
    return False


cdef api int increment(void* data) noexcept nogil:
    add(<int64_t*>data, 1)
    return 0


cdef api int mark(int64_t start, int64_t stop, void* data) noexcept nogil:
    cdef int64_t index
    for index in range(start, stop):
        add(<int64_t*>data + index, 1)
    return 0


cdef api int first_cell(void* data) noexcept nogil:
    return (<int64_t*>data)[0] if data != NULL else -7


cdef api int gated(void* data) noexcept nogil:
    cdef int64_t* cells = <int64_t*>data
    add(cells + ARRIVED, 1)
    if not reaches(cells + OPEN, 1):
        return 1
    add(cells + DONE, 1)
    return 0


cdef api int gated_range(int64_t start, int64_t stop, void* data) noexcept nogil:
    """Fails with one less than the value that opens the gate."""
    cdef int64_t* cells = <int64_t*>data
    add(cells + ARRIVED, 1)
    reaches(cells + OPEN, 1)
    add(cells + DONE, stop - start)
    return load(cells + OPEN) - 1


cdef api double wrong(double value) noexcept nogil:
    return value


def open_and_hold_the_gil(size_t address, int64_t done):
    """Whether that much gets done, while this thread never lets go of the GIL."""
    add(<int64_t*>address + OPEN, 1)
    return reaches(<int64_t*>address + DONE, done)


cdef api int raises(void* data) except -1 nogil:
    raise KeyError("from the kernel")


cdef api int raises_in_range(int64_t start, int64_t stop, void* data) except -1 nogil:
    raise KeyError("from the kernel")


cdef api int raises_and_returns_0(void* data) except? 0 nogil:
    raise KeyError("from the kernel")
