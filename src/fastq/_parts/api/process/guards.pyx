# Telling whether a part of the program has changed since it was pickled, without pickling it again.
#
# A guard remembers what an object referred to, and compares identities. Checking one runs no Python code.
cimport cython
from cpython.dict cimport PyDict_Next
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject, visitproc
from libc.stdint cimport uint64_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os

cdef object missing = object()
MISSING = missing  # the value of a name that is not bound

# How a change in an object shows.
cpdef enum Mutability:
    IMMUTABLE    # it has none of its own, though what it refers to may
    TRANSPARENT  # in what it and its __dict__ refer to
    UNKNOWN      # only in its pickle

cdef struct Comparison:
    PyObject* expected  # a list
    Py_ssize_t position


cdef int visit_contents(value, visitproc visit, void* argument) noexcept:
    cdef Py_ssize_t position = 0
    cdef PyObject* key
    cdef PyObject* item
    cdef int result = 0
    with cython.critical_section(value):
        if isinstance(value, dict):  # its traversal leaves out keys that are strings
            while not result and PyDict_Next(value, &position, &key, &item):
                result = visit(key, argument) or visit(item, argument)
        if not result and type(value) is not dict and capi.PyObject_IS_GC(<PyObject*>value):
            result = Py_TYPE(value).tp_traverse(<PyObject*>value, visit, argument)
    return result


cdef int append_referent(PyObject* referent, void* contents) noexcept:
    (<list>contents).append(<object>referent)
    return 0


cdef int differs(PyObject* referent, void* address) noexcept:
    cdef Comparison* comparison = <Comparison*>address
    comparison.position += 1
    if comparison.position > PyList_GET_SIZE(<object>comparison.expected):
        return True
    return PyList_GET_ITEM(<object>comparison.expected, comparison.position - 1) != referent


cdef object last_of(dict value):
    try:
        return next(reversed(value.values()), missing)
    except RuntimeError:  # another thread has just changed it
        return missing


@cython.final
cdef class Guards:
    cdef list names     # of (dict, key, value)
    cdef list contents  # of (object, what it refers to)
    cdef list lengths   # of (dict, length)
    cdef list lasts     # of (dict, its last value)
    cdef bint watches_process
    cdef uint64_t directory
    cdef int recursion_limit
    cdef Py_ssize_t cost           # comparisons
    cdef public bint is_void       # they never hold again

    def __cinit__(self):
        self.names, self.contents, self.lengths, self.lasts = [], [], [], []

    def watch_name(self, dict namespace not None, key):
        """Returns its value, or MISSING."""
        value = namespace.get(key, missing)
        self.names.append((namespace, key, value))
        self.cost += 1
        return value

    def watch_attribute(self, kind, key):
        """The same, in a class's own namespace."""
        if not isinstance(kind, type):
            raise TypeError("expected a class")
        return self.watch_name(<dict>(<PyTypeObject*>kind).tp_dict, key)

    cpdef watch(self, value):
        cdef list contents = []
        if isinstance(value, type):
            value = <object>(<PyTypeObject*>value).tp_dict
        visit_contents(value, <visitproc>append_referent, <void*>contents)
        self.contents.append((value, contents))
        self.cost += 1 + len(contents)

    def watch_length(self, dict value not None):
        self.lengths.append((value, len(value)))

    def watch_last(self, dict value not None):
        """Returns its last value."""
        self.lasts.append((value, last := last_of(value)))
        return last

    def watch_process(self):
        """The working directory and the recursion limit."""
        self.watches_process = True
        self.directory, self.recursion_limit = os.directory_id(), capi.Py_GetRecursionLimit()

    cpdef bint hold(self) except -1:
        cdef Comparison comparison
        if self.is_void:
            return False
        for namespace, key, value in self.names:
            if (<dict>namespace).get(key, missing) is not value:
                return False
        for value, contents in self.contents:
            comparison = Comparison(<PyObject*>contents, 0)
            if visit_contents(value, <visitproc>differs, &comparison) or comparison.position != len(<list>contents):
                return False
        for value, length in self.lengths:
            if len(<dict>value) != length:
                return False
        for value, last in self.lasts:
            if last_of(value) is not last:
                return False
        if self.watches_process:
            return self.directory == os.directory_id() and self.recursion_limit == capi.Py_GetRecursionLimit()
        return True


@cython.final
cdef class Inspector:
    """Sees each object of a pickle, as its persistent_id, and guards those that can change."""

    cdef object mutability_of  # an object
    cdef readonly Guards guards
    cdef readonly dict mutables     # by id
    cdef readonly bint has_objects  # other than built-in containers, so loading it may run the program's code
    cdef readonly bint is_guarded   # the guards see every change

    def __cinit__(self, mutability_of):
        self.mutability_of, self.guards, self.mutables, self.is_guarded = mutability_of, Guards(), {}, True

    def see(self, value):
        if value is None or type(value) in (int, str, float, bool, bytes, tuple, frozenset):
            return None
        address = <size_t><void*>value
        if address in self.mutables:
            return None
        cdef Mutability mutability = TRANSPARENT
        if type(value) not in (list, dict, set):
            mutability = self.mutability_of(value)
            if mutability == IMMUTABLE:
                return None
            self.has_objects = True
            if mutability == TRANSPARENT and Py_TYPE(value).tp_dictoffset:
                self.guards.watch(object.__getattribute__(value, "__dict__"))
        self.mutables[address] = value
        self.is_guarded &= mutability == TRANSPARENT
        if self.is_guarded:
            self.guards.watch(value)
        return None

    def finish(self):
        """Call when the pickler has gone. Forgets what only pickling made, unless guards keep that alive anyway."""
        self.is_guarded = self.is_guarded and self.guards.hold()  # another thread may have changed it meanwhile
        if not self.is_guarded:
            self.guards = Guards()
            for address in list(self.mutables):  # outer objects come first
                if capi.refcount(<PyObject*><size_t>address) == 1:
                    del self.mutables[address]
