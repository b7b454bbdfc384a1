# Handing out the results of a map. fastq/_api/map.py has the rest of the iterator.
cimport cython
from cpython.exc cimport PyErr_Occurred
from cpython.list cimport PyList_GET_SIZE
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.slots as slots
cimport fastq._parts.util.spin as spin


cdef class MapCore:
    """Hands out values from a list, at the speed of C."""

    cdef spin.Lock lock
    cdef list values
    cdef Py_ssize_t position
    cdef readonly object _dropped_by  # the class of the exception that was leaving its consumer's loop, if any
    cdef object __weakref__

    def __cinit__(self):
        self.values = []

    def _refill(self):
        """Hook, called by next() when the list is used up. It calls _offer with more, or raises."""
        raise NotImplementedError

    def _next_async(self):
        """Hook, called by anext() when the list is used up. It returns an awaitable of the next value."""
        raise NotImplementedError

    def _offer(self, list values not None):
        spin.lock_object(&self.lock)
        self.values, values = values, self.values
        self.position = 0
        spin.unlock_object(&self.lock)

    cdef inline object pop(self):
        cdef PyObject* value = NULL
        spin.lock_object(&self.lock)
        if self.position < PyList_GET_SIZE(self.values):
            value = exchange_item(self.values, self.position, new_reference(None))
            self.position += 1
        spin.unlock_object(&self.lock)
        return capi.steal(value) if value != NULL else NOT_YET

    def _pop(self):
        """A list of the next value, or an empty one."""
        value = self.pop()
        return [] if value is NOT_YET else [value]

    def __iter__(self):
        return self

    def __next__(self):
        value = self.pop()
        while value is NOT_YET:
            self._refill()
            value = self.pop()
        return value

    def __aiter__(self):
        return self

    def __anext__(self):
        cdef NextValue wait
        spin.lock_object(&self.lock)
        cdef bint is_empty = self.position >= PyList_GET_SIZE(self.values)
        spin.unlock_object(&self.lock)
        if is_empty:
            return self._next_async()
        wait = NextValue.__new__(NextValue)
        wait.results = self
        return wait


ctypedef void (*Finalizer)(PyObject*) noexcept
cdef Finalizer call_del  # Python's own, for a class that has __del__


cdef void finalize_map(PyObject* results) noexcept:
    if PyErr_Occurred() != NULL:
        (<MapCore>results)._dropped_by = <object>PyErr_Occurred()
    call_del(results)


def with_map_slots(type cls not None):
    """A decorator for the subclasses of MapCore."""
    global call_del
    slots.inherit_next(cls)
    call_del = <Finalizer>slots.swap_finalizer(cls, <void*>finalize_map)
    return cls


@cython.final
@cython.no_gc
cdef class NextValue(Wait):
    cdef MapCore results

    cdef object poll(self):
        value = self.results.pop()
        if value is NOT_YET:
            raise RuntimeError("a map has one consumer at a time")
        return value
