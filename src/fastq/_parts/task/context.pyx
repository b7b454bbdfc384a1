# Running a task in its own context variables, without making a Context for each task.
#
# A task holds only the immutable mapping that a Context would. Each thread has one idle Context, and swaps that mapping
# into it for the length of a step.
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi

from contextvars import Context

cdef object empty_context = Context()


cdef inline PyObject* current_variables() noexcept:
    """Borrowed. A reference to them is a copy of the current context."""
    cdef PyObject* context = capi.current_context()
    return capi.context_vars(context if context != NULL else <PyObject*>empty_context)[0]


cdef inline void swap_variables(BaseTask task, PyObject* context) noexcept:
    cdef PyObject** variables = capi.context_vars(context)
    variables[0], task.context = task.context, variables[0]


cdef inline PyObject* enter_context(BaseTask task, ThreadLocal tls) noexcept:
    """Returns the Context, for exit_context. NULL on error."""
    cdef PyObject* context = task.context
    if not capi.PyContext_CheckExact(context):
        context = tls.idle_context if tls.idle_context != NULL else capi.PyContext_New()
        if context == NULL:
            return NULL
        tls.idle_context = NULL
        swap_variables(task, context)
    capi.PyContext_Enter(context)
    return context


cdef inline void exit_context(BaseTask task, ThreadLocal tls, PyObject* context) noexcept:
    capi.PyContext_Exit(context)
    if task.context == context:
        return
    if capi.refcount(context) > 1:  # a Token refers to it, and will want to see the same Context again
        capi.decref(task.context)
        task.context = context
        return
    swap_variables(task, context)
    if tls.idle_context == NULL:
        tls.idle_context = context
    else:
        capi.decref(context)
