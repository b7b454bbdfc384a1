# The awaitables that need no waker: one that yields once, and one that is ready at once.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi


@cython.final
@cython.freelist(8)
cdef class Yield:
    """Yields the first time that it is polled, and is ready from then on."""

    cdef bint yielded

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):  # api/slots.pyx puts yield_next in its slot
        if yield_next(self) == NULL:
            raise StopIteration
        capi.decref(<PyObject*>None)


cdef PyObject* yield_next(Yield self) noexcept:
    if self.yielded:
        return NULL
    self.yielded = True
    return new_reference(None)


cdef int yield_send(Yield self, PyObject* _value, PyObject** out) noexcept:
    out[0] = yield_next(self)
    if out[0] != NULL:
        return capi.PYGEN_NEXT
    out[0] = new_reference(None)
    return capi.PYGEN_RETURN


cdef Yield READY = Yield.__new__(Yield)
READY.yielded = True
capi.make_immortal(<PyObject*>READY)


def yield_now():
    """Await it to go to the back of the queue."""
    return Yield.__new__(Yield)
