# Checks at import that CPython's internals are as capi.h and internals.c expect. A wheel serves every patch release of
# a minor version, and CPython does not freeze these across them. Each field is compared with what a public API gives
# before anything follows or writes it.
from cpython.object cimport PyObject

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi

import gc
import sys
import weakref
from contextvars import Context, ContextVar

from fastq._errors import require_internal

cdef object is_gil_enabled = sys._is_gil_enabled if capi.FREE_THREADED else None


cdef const int* find_gil_word() except NULL:
    cdef const int* found = capi.gil_word(round(sys.getswitchinterval() * 1e6))
    cdef bint is_held = not capi.FREE_THREADED or is_gil_enabled()
    require_internal(found != NULL and (atomics.load_int_relaxed(found) == 1 or not is_held), "the state of the GIL")
    return found


cdef bint contexts_match() except -1:
    variable, source, target = ContextVar("probe"), Context(), Context()
    source.run(variable.set, True)
    cdef PyObject** ours = capi.context_vars(<PyObject*>source)
    cdef PyObject** theirs = capi.context_vars(<PyObject*>target)
    if <size_t>ours[0] not in map(id, gc.get_referents(source)):
        return False
    target.run(variable.get, None)
    ours[0], theirs[0] = theirs[0], ours[0]
    cdef PyObject* outer = capi.current_context()
    capi.PyContext_Enter(<PyObject*>target)
    cdef bint is_current = capi.current_context() == <PyObject*>target
    is_current &= capi.outer_context(<PyObject*>target) == outer
    moved = variable.get(False)
    capi.PyContext_Exit(<PyObject*>target)
    return is_current and moved and not source.run(variable.get, False)


cdef bint coroutines_match() except -1:
    namespace = {}
    exec("async def function(): pass", namespace)  # Cython's own coroutines are another type
    function, depth = namespace.pop("function"), sys.get_coroutine_origin_tracking_depth()
    sys.set_coroutine_origin_tracking_depth(1)
    tracked = function()
    sys.set_coroutine_origin_tracking_depth(0)
    fresh, closed = function(), function()
    sys.set_coroutine_origin_tracking_depth(depth)
    closed.close()
    try:
        return (
            <size_t>capi.function_name(<PyObject*>function) == id(function.__qualname__)
            and <size_t>capi.coroutine_name(<PyObject*>fresh) == id(fresh.__qualname__)
            and <size_t>capi.coroutine_origin(<PyObject*>tracked) == id(tracked.cr_origin)
            and [capi.claim_coroutine(<PyObject*>each) for each in (fresh, fresh, closed, tracked)] == [1, 0, 0, -1]
        )
    finally:
        fresh.close()
        tracked.close()


cdef bint reference_counts_match() except -1:
    subject = set()
    cdef PyObject* pointer = <PyObject*>subject
    capi.disown(pointer)
    if capi.refcount(pointer) != 1 or capi.FREE_THREADED and capi.is_owned(pointer):
        return False
    capi.incref_shared(pointer)
    if capi.refcount(pointer) != 2:
        return False
    capi.decref(pointer)
    reference = weakref.ref(subject)
    subject = None
    if reference() is not None:
        return False
    subject = object()
    pointer = <PyObject*>subject
    capi.make_immortal(pointer)
    return not capi.FREE_THREADED or capi.refcount(pointer) > 1 << 29


cdef bint exceptions_match() except -1:
    cdef capi.SavedExcInfo saved
    value = object()
    capi.incref(<PyObject*>value)
    capi.stop_iteration(<PyObject*>value)
    cdef bint is_raised = capi.has_error(capi.PyThreadState_Get())
    stop = capi.take_error()
    try:
        raise stop
    except StopIteration:
        capi.save_exc_info(&saved)
        hidden = sys.exception() is None
        capi.restore_exc_info(&saved)
        return is_raised and hidden and sys.exception() is stop and stop.value is value


cdef int python_depth() noexcept:
    return capi.depth()


cdef bint thread_states_match() except -1:
    cdef PyObject* hook = capi.asyncgen_hook()
    if (<size_t>hook or id(None)) != id(sys.get_asyncgen_hooks().firstiter):
        return False
    return 0 < python_depth() < eval("lambda depth: depth()")(python_depth) <= sys.getrecursionlimit()


require_internal(thread_states_match(), "the layout of a thread's state")
require_internal(contexts_match(), "the layout of a Context")
require_internal(coroutines_match(), "the layout of a coroutine")
require_internal(reference_counts_match(), "reference counting")
require_internal(exceptions_match(), "the state of exceptions")
