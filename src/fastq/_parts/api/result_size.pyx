# About how much memory a result keeps alive, so that map can bound what waits for its consumer.
from cpython.object cimport Py_TPFLAGS_HAVE_GC, Py_TYPE, PyObject, PyTypeObject, visitproc
from libc.stdint cimport int64_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

import sys

cdef dict measures = {}  # how to measure the objects of a type, by its address

cdef enum Measure:
    BY_SIZEOF    # and what it refers to
    BY_NBYTES    # arrays, tensors and tables
    BY_CONTENTS  # an instance of a Python class, whose own __sizeof__ may be slow
    OPAQUE       # an extension's object, which may own any amount

cdef struct SizeWalk:
    word size
    int depth
    bint met_opaque


cdef Measure measure_of(kind) except? OPAQUE:
    known = measures.get(<size_t><void*>kind)
    if known is not None:
        return known
    cdef Measure measure = BY_CONTENTS
    if hasattr(kind, "nbytes"):
        measure = BY_NBYTES
    elif str(kind.__module__).partition(".")[0] in sys.stdlib_module_names:
        measure = BY_SIZEOF
    elif not (<PyTypeObject*>kind).tp_flags & Py_TPFLAGS_HAVE_GC:
        measure = OPAQUE
    if len(measures) >= tuning.MAX_MEASURED_TYPES:
        measures.clear()
    measures[<size_t><void*>kind] = measure
    return measure


cdef int add_size(PyObject* value, void* address) noexcept:
    """What something else refers to is left out, or shared out, since dropping the result would not free it."""
    cdef SizeWalk* walk = <SizeWalk*>address
    cdef Py_ssize_t references = capi.refcount(value)
    cdef PyTypeObject* kind = Py_TYPE(<object>value)
    if references > tuning.MAX_SHARERS:
        return 0
    if kind in (<PyTypeObject*>bytes, <PyTypeObject*>str, <PyTypeObject*>bytearray):
        walk.size += (kind.tp_basicsize + len(<object>value)) // references
        return 0
    walk.size += kind.tp_basicsize
    if kind in (<PyTypeObject*>int, <PyTypeObject*>float):
        return 0
    if kind not in (<PyTypeObject*>tuple, <PyTypeObject*>list, <PyTypeObject*>dict):
        try:
            if not add_own_size(<object>value, walk, references):
                return 0
        except Exception:
            walk.met_opaque = True
    elif references == 1:
        walk.size += len(<object>value) * sizeof(PyObject*)
    if references == 1 and walk.depth < tuning.MAX_SIZE_DEPTH and capi.PyObject_IS_GC(value):
        walk.depth += 1
        kind.tp_traverse(value, <visitproc>add_size, walk)
        walk.depth -= 1
    return 0


cdef bint add_own_size(value, SizeWalk* walk, Py_ssize_t references) except -1:
    """Returns whether what the value refers to is still to be counted."""
    cdef Measure measure = measure_of(type(value))
    if measure == BY_NBYTES:
        walk.size += <word>value.nbytes // references
    elif measure == BY_SIZEOF and not isinstance(value, type):
        walk.size += <word>value.__sizeof__() // references
    walk.met_opaque |= measure == OPAQUE
    return measure != BY_NBYTES


cdef inline word size_of_result(PyObject* result, int64_t* since) noexcept:
    """The caller has the only reference, if no other code has one. Making the result began no earlier than since."""
    cdef SizeWalk walk = SizeWalk(0, 0, False)
    cdef int64_t now
    if Py_TYPE(<object>result) == <PyTypeObject*>int:
        return 0
    add_size(result, &walk)
    if walk.met_opaque and since != NULL:  # it cannot have filled more memory than there was time for
        now = os.now()
        walk.size += (now - since[0]) * tuning.BYTES_A_NANOSECOND
        since[0] = now
    return walk.size
