# An exception that somebody has to see.
cimport cython
from cpython.object cimport Py_TYPE, PyObject
from libc.stdint cimport uint8_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi

from _thread import interrupt_main

from fastq._errors import log_error


cdef str label_text(label):
    """A label is a name, or something that has one: making the text for each spawn would cost too much."""
    if type(label) is tuple:
        label = label[0]
    return label if isinstance(label, str) else label.__qualname__


@cython.final
cdef class Failure:
    cdef object error
    cdef object traceback  # as the task left it, since each raise adds to the error's own
    cdef object label
    cdef object variables  # of the task's context, where error reporters look for the request
    cdef uint8_t seen

    cdef object retrieve(self):
        atomics.swap8(&self.seen, True)
        return self.error.with_traceback(self.traceback)

    cdef void report(self) noexcept:
        if not atomics.swap8(&self.seen, True):
            message = "task %r failed, and nobody retrieved its error"
            as_context(<PyObject*>self.variables).run(log_error, message, label_text(self.label), error=self.retrieve())

    def __del__(self):
        self.report()


cdef Failure new_failure(error, BaseTask task):
    cdef Failure failure = Failure.__new__(Failure)
    failure.error = error
    failure.traceback = error.__traceback__
    failure.label = task.label
    failure.variables = <object>task.context if task.context != NULL else empty_context
    return failure


cdef object raisable(error):
    """The error, in a form that can be raised anywhere: StopIteration would read as the end of an await or a loop."""
    if not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError("task raised StopIteration")
    wrapped.__cause__ = error
    return wrapped


cdef void call_logged(callback, argument) noexcept:
    try:
        callback(argument)
    except BaseException as error:
        report_callback(callback, error)


cdef void report_callback(callback, error) noexcept:
    if isinstance(error, KeyboardInterrupt):
        interrupt_main()  # Ctrl-C is for the program, not for this callback
    else:
        log_error("callback %r failed", callback, error=error)


cdef void raise_soon(error) noexcept:
    """On the main thread: raise what a signal handler raised in the middle of work that had to be finished."""
    if capi.Py_AddPendingCall(raise_pending, new_reference(error)):
        capi.decref(<PyObject*>error)
        log_error("a signal handler's exception could not be passed on", error=error)


cdef int raise_pending(void* error) noexcept:
    capi.PyErr_SetObject(<PyObject*>Py_TYPE(<object>error), <PyObject*>error)
    capi.decref(<PyObject*>error)
    return -1
