# Small values of the built-in types, written straight into a slot. Anything else is pickled.
#
# Neither direction runs Python code, so no signal handler can interrupt them, and any thread may use them.
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_FromKindAndData, PyUnicode_KIND
from libc.stdint cimport uint16_t
from libc.string cimport memcpy

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.tuning as tuning

cdef enum:
    NONE
    UCS1 = 1  # a string's tag is its kind
    UCS2 = 2
    UCS4 = 4
    FALSE
    TRUE
    INT
    FLOAT
    BYTES
    TUPLE
    LIST
    DICT

cdef struct Writer:
    char* at
    char* end
    int mutable_count
    void* mutables[tuning.MAX_PLAIN_CONTAINERS]


cdef inline void begin(Writer* writer, char* payload) noexcept:
    writer.at, writer.end, writer.mutable_count = payload, payload + tuning.MAX_PLAIN_BYTES, 0


cdef inline bint put(Writer* writer, char tag, const void* data, Py_ssize_t size) noexcept:
    if size >= writer.end - writer.at:
        return False
    writer.at[0] = tag
    memcpy(writer.at + 1, data, size)
    writer.at += 1 + size
    return True


cdef inline bint put_length(Writer* writer, char tag, Py_ssize_t length) noexcept:
    cdef uint16_t short = length
    return length < tuning.MAX_PLAIN_BYTES and put(writer, tag, &short, sizeof(short))


cdef inline bint put_buffer(Writer* writer, char tag, const void* data, Py_ssize_t length, int width) noexcept:
    if not put_length(writer, tag, length) or (length + 1) * width > writer.end - writer.at:
        return False
    writer.at += -<size_t>writer.at & (width - 1)
    memcpy(writer.at, data, length * width)
    writer.at += length * width
    return True


cdef inline bint is_first_use(Writer* writer, container) noexcept:
    """One that occurs twice has to arrive as one object, which takes pickle."""
    cdef int i
    if writer.mutable_count == tuning.MAX_PLAIN_CONTAINERS:
        return False
    for i in range(writer.mutable_count):
        if writer.mutables[i] == <void*>container:
            return False
    writer.mutables[writer.mutable_count] = <void*>container
    writer.mutable_count += 1
    return True


cdef inline bint write(Writer* writer, value) except -1:
    """False if it is not plain, or does not fit."""
    cdef int overflow = 0
    cdef long long integer = 0
    cdef double real
    if type(value) is int:
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        return not overflow and put(writer, INT, &integer, sizeof(integer))
    if value is None or value is True or value is False:
        return put(writer, NONE if value is None else TRUE if value is True else FALSE, &integer, 0)
    if type(value) is float:
        real = value
        return put(writer, FLOAT, &real, sizeof(real))
    if type(value) is str:
        return put_buffer(writer, PyUnicode_KIND(value), PyUnicode_DATA(value), len(<str>value), PyUnicode_KIND(value))
    if type(value) is bytes:
        return put_buffer(writer, BYTES, PyBytes_AS_STRING(value), len(<bytes>value), 1)
    if type(value) is tuple:
        return write_items(writer, TUPLE, <tuple>value)
    if type(value) not in (list, dict) or len(value) >= tuning.MAX_PLAIN_BYTES or not is_first_use(writer, value):
        return False
    # They are copied in one step, since another thread may be changing them.
    if type(value) is list:
        return write_items(writer, LIST, tuple(<list>value))
    return write_items(writer, DICT, tuple((<dict>value).copy().items()))


cdef inline bint write_items(Writer* writer, char tag, tuple items) except -1:
    return write_array(writer, tag, capi.tuple_items(items), len(items))


cdef inline bint write_array(Writer* writer, char tag, PyObject** items, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    if not put_length(writer, tag, count):
        return False
    for i in range(count):
        if not write(writer, <object>items[i]):
            return False
    return True


cdef inline object read(const char** at):
    """Returns the value at at[0], and moves that past it."""
    cdef char tag = at[0][0]
    cdef long long integer = 0
    cdef double real = 0
    cdef uint16_t length = 0
    cdef Py_ssize_t i
    at[0] += 1
    if tag == INT:
        memcpy(&integer, take(at, sizeof(integer)), sizeof(integer))
        return integer
    if tag == FLOAT:
        memcpy(&real, take(at, sizeof(real)), sizeof(real))
        return real
    if tag in (NONE, FALSE, TRUE):
        return None if tag == NONE else tag == TRUE
    memcpy(&length, take(at, sizeof(length)), sizeof(length))
    if tag == BYTES:
        return PyBytes_FromStringAndSize(take(at, length), length)
    if tag <= UCS4:
        at[0] += -<size_t>at[0] & (tag - 1)
        return PyUnicode_FromKindAndData(tag, take(at, length * tag), length)
    items = PyTuple_New(length)
    for i in range(length):
        item = read(at)
        Py_INCREF(item)
        PyTuple_SET_ITEM(items, i, item)
    return items if tag == TUPLE else list(items) if tag == LIST else dict(items)


cdef inline const char* take(const char** at, size_t size) noexcept:
    at[0] += size
    return at[0] - size


cdef inline object value_in(const char* payload):
    return read(&payload)
