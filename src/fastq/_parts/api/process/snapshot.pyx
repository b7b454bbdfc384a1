# What the parent keeps in its file for the workers to read. fastq/_backends/process has the rest.
cimport cython
from cpython.exc cimport PyErr_SetFromErrno

cimport fastq._parts.ipc.files as files
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word


def memory_file():
    """The descriptor of a new, empty file that has no name."""
    cdef int file = os.memory_file()
    if file < 0:
        PyErr_SetFromErrno(OSError)
    return file


def write_sized(int file, word offset, bytes data not None):
    files.write(file, offset, data)


@cython.final
@cython.no_gc
cdef class Extent:
    """Bytes in the file. Any thread may drop the last reference, so the space is only reported as free."""

    cdef readonly word location  # never used twice, and greater than those of earlier extents
    cdef readonly word size
    cdef object report

    def __cinit__(self, word location, word size, report):
        self.location, self.size, self.report = location, size, report

    def __dealloc__(self):
        self.report((self.location, self.size))


@cython.final
cdef class ProgramSnapshot:
    """A function with all that it uses, or the environment. It serves every task that was spawned before `checked`."""

    cdef readonly Extent extent
    cdef readonly object contents  # kept alive
    cdef list guards
    cdef bint is_quick  # the guards see every change, and there are few enough for any thread to check
    cdef public word checked  # as the queue's count of spawns

    def __cinit__(self, Extent extent not None, contents, list guards not None, bint is_guarded, word checked):
        self.extent, self.contents, self.guards, self.checked = extent, contents, guards, checked
        self.is_quick = is_guarded and sum([(<Guards?>each).cost for each in guards]) <= tuning.MAX_QUICK_GUARDS

    cpdef bint holds(self) except -1:
        for each in self.guards:
            if not (<Guards>each).hold():
                return False
        return True

    cdef inline bint serves(self, word spawn, word now) except -1:
        if self.checked < spawn and self.is_quick and self.holds():
            self.checked = now
        return self.checked >= spawn
