# Running a task in its own context variables, without making a Context for each task.
#
# A task holds only the immutable mapping that a Context would. Each thread has one idle Context, and swaps that mapping
# into it for the length of a step.
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi

import sys
from contextvars import Context

cdef object empty_context = Context()
cdef PyObject* no_variables = capi.context_vars(<PyObject*>empty_context)[0]  # which every new Context shares
cdef dict loaded_modules = sys.modules
cdef list decimal_variables = []  # the ContextVar in which decimal keeps its settings, once that has been imported


cdef inline PyObject* current_variables(ThreadLocal tls) noexcept:
    """Borrowed. A reference to them is a copy of the current context."""
    cdef PyObject* context = capi.context_of(tls.thread_state)
    return capi.context_vars(context)[0] if context != NULL else no_variables


cdef object as_context(PyObject* variables):
    """A new Context with these variables, or with those of this Context."""
    if capi.PyContext_CheckExact(variables):
        return (<object>variables).copy()
    context = capi.new_context()
    replace_reference(capi.context_vars(<PyObject*>context), <object>variables)
    return context


cdef inline void set_variables(BaseTask task, variables) noexcept:
    """For a task that is not in a step."""
    replace_reference(&task.context, variables)


cdef inline bint has_decimal(PyObject* variables) except -1:
    """Whether they hold decimal's settings. That object is changed in place, so copies of a context would share it."""
    if variables == no_variables:
        return False
    if not decimal_variables and (getcontext := getattr(loaded_modules.get("decimal"), "getcontext", None)):
        probe = Context()
        probe.run(getcontext)
        decimal_variables.extend(probe)
    return len(decimal_variables) and capi.PySequence_Contains(variables, PyList_GET_ITEM(decimal_variables, 0))


cdef object with_own_decimal(PyObject* variables):
    context, variable = as_context(variables), decimal_variables[0]
    settings = context[variable].copy()
    capi.PyContext_Enter(<PyObject*>context)
    try:
        capi.PyContextVar_Set(variable, settings)
    finally:
        capi.PyContext_Exit(<PyObject*>context)
    return <object>capi.context_vars(<PyObject*>context)[0]


cdef object decimal_settings(PyObject* variables):
    """As plain values, or None if they have none."""
    if not has_decimal(variables):
        return None
    own = as_context(variables)[decimal_variables[0]]
    traps = [signal.__name__ for signal in own.traps if own.traps[signal]]
    return own.prec, own.rounding, own.Emin, own.Emax, own.capitals, own.clamp, traps


cdef inline object private_copy(PyObject* variables):
    """Variables that nothing done to the original can change, nor the other way round."""
    return with_own_decimal(variables) if has_decimal(variables) else <object>variables


cdef inline void use_variables(ThreadLocal tls, variables) noexcept:
    """Put other variables in the current context, which a task must have entered."""
    cdef PyObject* context = capi.context_of(tls.thread_state)
    cdef PyObject** slot = capi.context_vars(context)
    cdef PyObject* old = slot[0]
    if old != <PyObject*>variables:
        capi.PyContext_Exit(context)  # entering it again makes each ContextVar forget the value that it has cached
        slot[0] = new_reference(variables)
        capi.PyContext_Enter(context)
        capi.decref(old)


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
