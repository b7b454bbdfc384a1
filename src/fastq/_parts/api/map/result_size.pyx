# About how much memory a result keeps alive, so that map can bound what waits for its consumer.
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport Py_TPFLAGS_HAVE_GC, Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport int64_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

import builtins
import sys

cdef dict measures = {}  # how to measure the objects of a type, by its address

cdef enum Measure:
    BY_SIZEOF    # and what it refers to
    BY_NBYTES    # arrays, tensors and tables
    BY_PIXELS    # the inside of a Pillow image
    BY_CONTENTS  # an instance of a Python class, whose own __sizeof__ may be slow
    OPAQUE       # an extension's object, which may own any amount

cdef struct SizeWalk:
    word size
    int depth
    bint met_opaque


cdef bint is_standard(kind) except -1:
    if kind.__module__ == "builtins":  # as do the types of any extension that names no module
        return getattr(builtins, kind.__name__, None) is kind
    return str(kind.__module__).partition(".")[0] in sys.stdlib_module_names


cdef Measure measure_of(kind) except? OPAQUE:
    known = measures.get(<size_t><void*>kind)
    if known is not None:
        return known
    cdef Measure measure = BY_CONTENTS
    if hasattr(kind, "nbytes"):
        measure = BY_NBYTES
    elif kind.__name__ == "ImagingCore":
        measure = BY_PIXELS
    elif is_standard(kind):
        measure = BY_SIZEOF
    elif not (<PyTypeObject*>kind).tp_flags & Py_TPFLAGS_HAVE_GC:
        measure = OPAQUE
    if len(measures) >= tuning.MAX_MEASURED_TYPES:
        measures.clear()
    measures[<size_t><void*>kind] = measure
    return measure


cdef int add_size(SizeWalk* walk, PyObject* value, Py_ssize_t ours) except -1:
    """ours is how many of its references the walk holds.

    What something else refers to is left out, or shared out, since dropping the result would not free it.
    """
    cdef Py_ssize_t references = capi.refcount(value) - ours
    cdef PyTypeObject* kind = Py_TYPE(<object>value)
    if not 1 <= references <= tuning.MAX_SHARERS:
        return 0
    walk.size += kind.tp_basicsize
    if kind in (<PyTypeObject*>bytes, <PyTypeObject*>str, <PyTypeObject*>bytearray):
        walk.size += len(<object>value) // references
    elif kind not in (<PyTypeObject*>int, <PyTypeObject*>float) and walk.depth < tuning.MAX_SIZE_DEPTH:
        parts = add_own_size(walk, <object>value, references)
        walk.depth += 1
        walk.size += len(parts) * sizeof(PyObject*)
        for i in range(len(parts)):
            add_size(walk, PyList_GET_ITEM(parts, i), 1)
        walk.depth -= 1
    return 0


cdef list add_own_size(SizeWalk* walk, value, Py_ssize_t references):
    """Returns the objects that it holds, which are still to be counted."""
    cdef Measure measure = BY_CONTENTS if type(value) in (tuple, list, dict) else measure_of(type(value))
    walk.met_opaque |= measure == OPAQUE
    if measure == BY_NBYTES:
        base = getattr(value, "base", None)
        if hasattr(base, "nbytes"):  # a view keeps all of that alive
            return [base] if references == 1 else []
        walk.size += <word>value.nbytes // references
        return list(value.flat) if references == 1 and getattr(getattr(value, "dtype", None), "kind", "") == "O" else []
    if measure == BY_PIXELS:
        walk.size += <word>(4 * value.size[0] * value.size[1]) // references
    elif measure == BY_SIZEOF and not isinstance(value, type):
        walk.size += <word>value.__sizeof__() // references
    return referents(value) if references == 1 else []


cdef inline word size_of_result(PyObject* result, int64_t* since) noexcept:
    """since is when a worker began to make it, at the earliest, and the caller then has one reference.

    It is NULL for a result that came another way, and so may have a few more references that are about to go.
    """
    cdef SizeWalk walk = SizeWalk(0, 0, False)
    cdef int64_t now
    if Py_TYPE(<object>result) == <PyTypeObject*>int:
        return 0
    try:
        add_size(&walk, result, 0 if since != NULL else min(capi.refcount(result), tuning.MAX_SHARERS) - 1)
    except Exception:
        walk.met_opaque = True
    if walk.met_opaque and since != NULL:  # it cannot have filled more memory than there was time for
        now = os.now()
        walk.size += (now - since[0]) * tuning.BYTES_A_NANOSECOND
        since[0] = now
    return walk.size


def result_size(value):
    return size_of_result(<PyObject*>value, NULL)
