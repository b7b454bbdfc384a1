# What counts as a coroutine, and how one is claimed, thrown into and closed.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi

from collections.abc import Coroutine
from inspect import isawaitable
from types import GeneratorType
from weakref import WeakKeyDictionary

from fastq._errors import log_error

# What a poll gives, and an await yields to its task, until it is woken.
cdef object NOT_YET = object()
capi.make_immortal(<PyObject*>NOT_YET)

cdef object claims = WeakKeyDictionary()  # of the coroutines that have no field to mark

# The awaitables that are closed when abandoned, besides coroutines. Others, such as a connection, may have a close
# that means something else.
cdef tuple closeable_types = (GeneratorType,)


@cython.no_gc
cdef class CoreCoroutine(Wakeable):
    """The base of the core's own awaitables, which have the methods of a coroutine."""

    cdef bint claim_for_task(self) noexcept:
        """False if it has been spawned or awaited already."""
        return False


cdef inline bint is_coroutine(work) except -1:
    return capi.PyCoro_CheckExact(<PyObject*>work) or isinstance(work, CoreCoroutine) or isinstance(work, Coroutine)


cdef inline bint is_awaitable(work) except -1:
    return capi.has_await(<PyObject*>work) or type(work) is GeneratorType and isawaitable(work)


cdef object await_iterator(work):
    return work if capi.PyCoro_CheckExact(<PyObject*>work) or type(work) is GeneratorType else work.__await__()


cdef int claim_coroutine(coroutine) except -1:
    """Make sure that only one task ever drives it."""
    cdef int claimed = -1
    if capi.PyCoro_CheckExact(<PyObject*>coroutine):
        claimed = capi.claim_coroutine(<PyObject*>coroutine)
    elif isinstance(coroutine, CoreCoroutine):
        claimed = (<CoreCoroutine>coroutine).claim_for_task()
    if claimed < 0:
        mark = object()
        try:
            claimed = claims.setdefault(coroutine, mark) is mark
        except TypeError:
            claimed = True  # no weak reference can remember it
    if not claimed:
        raise RuntimeError(f"{coroutine!r} has been spawned or started already")
    return 0


cdef int throw_in(work, error, PyObject** out) except -1:
    """Like PyIter_Send, with an exception in place of the value."""
    throw = getattr(work, "throw", None)
    if throw is None:
        raise error
    try:
        result, how = throw(error), capi.PYGEN_NEXT
    except StopIteration as stop:
        result, how = stop.value, capi.PYGEN_RETURN
    out[0] = new_reference(result)
    return how


cdef void close_logged(work) noexcept:
    try:
        if isinstance(work, closeable_types) or is_coroutine(work):
            work.close()
    except BaseException as error:
        log_error("closing %r failed", work, error=error)


cdef void discard(work) noexcept:
    """Close a coroutine that has been refused, unless it is some task's."""
    try:
        if is_coroutine(work):
            claim_coroutine(work)
            work.close()
    except RuntimeError:
        pass
