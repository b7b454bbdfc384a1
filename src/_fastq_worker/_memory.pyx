# cython: language_level=3, freethreading_compatible=True, binding=False, auto_pickle=False, autotestdict=False
# cython: boundscheck=False, wraparound=False, cdivision=True, annotation_typing=False, infer_types=True
"""Files in memory that several processes have open, and copying to and from them at the speed of memory.

A file holds *messages*, each of which follows its length. Only one process writes to a file.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

from _pickle import PickleBuffer
from mmap import ACCESS_COPY, ALLOCATIONGRANULARITY, PAGESIZE, mmap
from os import fstat, ftruncate

cpdef enum:
    HEADER = 64  # bytes before a message, which is then aligned as Arrow and vector instructions like


cdef extern from "Python.h":
    Py_buffer* PyMemoryView_GET_BUFFER(object)


cdef inline char* start_of(view) noexcept:
    return <char*>PyMemoryView_GET_BUFFER(view).buf


cdef inline object bytes_of(data):
    """A flat memoryview. It fails unless the data is contiguous."""
    return PickleBuffer(data).raw()


cdef inline void copy(char* target, const char* source, int64_t size, bint is_private) noexcept:
    if size < tuning.MIN_UNLOCKED_COPY:
        memcpy(target, source, size)
        return
    with nogil:
        if not is_private:
            os.prefault(target, size)
        elif size >= tuning.MIN_HUGE_COPY:
            os.advise_huge_pages(target, size)
        memcpy(target, source, size)


def private_copy(data):
    source = bytes_of(data)
    cdef bytearray target = PyByteArray_FromStringAndSize(NULL, len(source))
    copy(target, start_of(source), len(source), True)
    return target


def are_equal(first, second):
    first, second = bytes_of(first), bytes_of(second)
    cdef int64_t size = len(first)
    cdef bint is_equal = size == len(second)
    cdef char* one = start_of(first)
    cdef char* other = start_of(second)
    with nogil:
        is_equal = is_equal and memcmp(one, other, size) == 0
    return is_equal


def copy_pages(mapping):
    """Of a private mapping, by writing to each what is there already. Other threads may be writing too."""
    view = bytes_of(mapping)
    cdef word seen
    cdef int64_t at, size = len(view), page = PAGESIZE
    cdef char* start = start_of(view)
    with nogil:
        for at in range((size + page - 1) // page):
            seen = atomics.load_relaxed(<word*>(start + at * page))
            atomics.cas(<word*>(start + at * page), &seen, seen)


def address_of(data):
    view = bytes_of(data)
    return <size_t>start_of(view)


@cython.final
cdef class Reader:
    """For an unpickler, as BytesIO is, but with no copy of the whole."""

    cdef object rest

    def __cinit__(self, data):
        self.rest = bytes_of(data)

    def read(self, size):
        part, self.rest = self.rest[:size], self.rest[size:]
        return part.tobytes()

    def readinto(self, target not None):
        target = bytes_of(target)
        if target.readonly:
            raise TypeError("expected a writable buffer")
        cdef int64_t size = min(len(target), len(self.rest))
        copy(start_of(target), start_of(self.rest), size, True)
        self.rest = self.rest[size:]
        return size

    def readline(self):
        raise NotImplementedError("protocol 5 has no lines")


@cython.final
cdef class MemoryFile:
    """It stays mapped, since a copy to memory that is mapped already is four times as quick as a write."""

    cdef readonly int descriptor
    cdef object memory

    def __cinit__(self, int descriptor):
        self.descriptor, self.memory = descriptor, memoryview(b"")

    cdef object up_to(self, int64_t end):
        if end > len(self.memory):
            self.memory = memoryview(mmap(self.descriptor, 0, trackfd=False))
        if end > len(self.memory):
            raise EOFError("the shared file is shorter than what it should hold")
        return self.memory

    def read(self, size_t offset):
        """A view of a message, which holds only as long as the writer leaves that alone."""
        memory = self.up_to(offset + HEADER)
        cdef int64_t end = offset + HEADER + (<int64_t*>(start_of(memory) + offset))[0]
        return self.up_to(end)[offset + HEADER : end]

    def map_private(self, size_t offset):
        """The same, but writable. A page is copied when this process first writes to it."""
        skipped = offset % <size_t>ALLOCATIONGRANULARITY
        size = skipped + HEADER + len(self.read(offset))
        mapping = mmap(self.descriptor, size, access=ACCESS_COPY, offset=offset - skipped, trackfd=False)
        return memoryview(mapping)[skipped + HEADER :]

    def write(self, size_t offset, list parts not None, int64_t backed):
        """Returns where the next message may start. The file has memory up to `backed`, from earlier ones.

        It runs no Python code, so no signal handler can write in between.
        """
        cdef list views = [bytes_of(part) for part in parts]
        cdef int64_t size, old, at = offset + HEADER, length = sum([len(view) for view in views])
        cdef char* source
        cdef int result
        if at + length > len(self.memory) and at + length > fstat(self.descriptor).st_size:
            ftruncate(self.descriptor, max(2 * (at + length), tuning.MAX_UNREAD_BYTES))  # which takes no memory
        memory = self.up_to(at + length)
        cdef char* target = start_of(memory)
        for view in views:
            source, size = start_of(view), len(view)
            old = size if size < tuning.MIN_UNLOCKED_COPY else max(0, min(size, backed - at))
            copy(target + at, source, old, False)
            if old < size:  # a write spares new pages their faults and their zeros
                with nogil:
                    result = os.write_at(self.descriptor, at + old, source + old, size - old)
                if result < 0:
                    PyErr_SetFromErrno(OSError)
            at += size
        (<int64_t*>(target + offset))[0] = length
        return (at + HEADER - 1) // HEADER * HEADER

    def discard(self, int64_t offset, int64_t size):
        with nogil:
            os.discard(self.descriptor, offset, size)
