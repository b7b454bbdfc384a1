# Raw references and raw memory.
cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.object cimport Py_TYPE, PyObject, visitproc
from libc.stdlib cimport calloc

cimport fastq._parts.platform.capi as capi


cdef void* allocate(size_t size) except NULL:
    """Zeroed memory, for free()."""
    cdef void* memory = calloc(1, size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline PyObject* new_reference(value) noexcept:
    capi.incref(<PyObject*>value)
    return <PyObject*>value


cdef inline void replace_reference(PyObject** slot, value) noexcept:
    cdef PyObject* old = slot[0]
    slot[0] = new_reference(value)
    capi.xdecref(old)


cdef inline PyObject* exchange_item(list items, Py_ssize_t index, PyObject* item) noexcept:
    """Put item in the list, stealing the reference, and return the list's reference to the old one."""
    cdef PyObject* old = PyList_GET_ITEM(items, index)
    capi.set_item(<PyObject*>items, index, item)
    return old


# Collects references under an object lock, where no Python list may grow.
cdef struct RefVector:
    PyObject** objects
    Py_ssize_t length
    Py_ssize_t capacity
    bint out_of_memory


cdef inline RefVector new_ref_vector() noexcept:
    return RefVector(NULL, 0, 0, False)


cdef void push_ref(RefVector* refs, PyObject* candidate) noexcept:
    """Add a reference to candidate, unless it is being freed."""
    cdef void* grown
    if refs.length == refs.capacity:
        grown = PyMem_RawRealloc(refs.objects, (2 * refs.capacity + 8) * sizeof(PyObject*))
        if grown == NULL:
            refs.out_of_memory = True
            return
        refs.objects = <PyObject**>grown
        refs.capacity = 2 * refs.capacity + 8
    if capi.try_incref(candidate):
        refs.objects[refs.length] = candidate
        refs.length += 1


cdef list referents(value):
    """As gc.get_referents, which without a GIL would stop every thread."""
    cdef RefVector found = new_ref_vector()
    if capi.PyObject_IS_GC(<PyObject*>value):
        with cython.critical_section(value):
            Py_TYPE(value).tp_traverse(<PyObject*>value, <visitproc>push_referent, &found)
    return refs_to_list(&found)


cdef int push_referent(PyObject* referent, void* refs) noexcept:
    push_ref(<RefVector*>refs, referent)
    return 0


cdef list refs_to_list(RefVector* refs):
    """Call once the lock is released. It frees the vector."""
    try:
        if refs.out_of_memory:
            raise MemoryError
        return [<object>refs.objects[i] for i in range(refs.length)]
    finally:
        for i in range(refs.length):
            capi.decref(refs.objects[i])
        PyMem_RawFree(refs.objects)
