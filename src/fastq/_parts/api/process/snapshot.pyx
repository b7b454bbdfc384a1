# What the parent keeps in its file for the workers to read. fastq/_backends/process has the rest.
cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word


def memory_file():
    """The descriptor of a new, empty file that has no name."""
    cdef int file = os.memory_file()
    if file < 0:
        PyErr_SetFromErrno(OSError)
    return file


@cython.final
cdef class Extent:
    """A message in the file. Its space is free once it has been dropped."""

    cdef readonly word location
    cdef readonly word size
    cdef public object kept      # what holds the other extents that it refers to
    cdef object __weakref__

    def __cinit__(self, word location, word size):
        self.location, self.size = location, size


@cython.final
cdef class ProgramSnapshot:
    """A function with all that it uses, or the environment. It serves every task that was spawned before `checked`."""

    cdef readonly Extent extent
    cdef readonly object contents  # kept alive
    cdef tuple variables  # the context variables whose values have to go with a call
    cdef list guards
    cdef bint is_guarded  # the guards see every change
    cdef bint is_quick    # and there are few enough for any thread to check
    cdef readonly word checked  # as the queue's count of spawns

    def __cinit__(
        self, Extent extent not None, contents, tuple variables not None, list guards not None, bint is_guarded,
        word checked,
    ):
        self.extent, self.contents, self.variables, self.guards = extent, contents, variables, guards
        self.is_guarded, self.checked = is_guarded, checked
        self.is_quick = sum([(<Guards?>each).cost for each in guards]) <= tuning.MAX_QUICK_GUARDS

    cpdef bint holds(self) except -1:
        for each in self.guards:
            if not (<Guards>each).hold():
                return False
        return True

    cpdef bint serves(self, word spawn, word now) except -1:
        if self.checked < spawn and self.is_guarded and self.holds():
            self.checked = now
        return self.checked >= spawn

    cdef inline bint serves_quickly(self, word spawn, word now, PyObject* context) except -1:
        """The same for any thread, and for a call that carries no context."""
        if context != no_variables:
            for variable in self.variables:
                if capi.PySequence_Contains(context, <PyObject*>variable):
                    return False
        return self.checked >= spawn or self.is_quick and self.serves(spawn, now)
