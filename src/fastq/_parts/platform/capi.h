/* What the core needs of CPython beyond Cython's reach, and the differences between its builds.
 * Whatever here is not a public or unstable API is checked at import, by probe.pyx. */
#pragma once
#include <Python.h>

#include "compiler.h"

/* These read internal structures, and so live in internals.c. */
FQ_HIDDEN const int *fq_gil_word(unsigned long switch_interval);
FQ_HIDDEN PyObject **fq_context_vars(PyObject *context);
FQ_HIDDEN PyObject *fq_outer_context(PyObject *context);
FQ_HIDDEN PyObject *fq_coroutine_name(PyObject *coroutine);
FQ_HIDDEN PyObject *fq_coroutine_origin(PyObject *coroutine);
FQ_HIDDEN void fq_set_finalizer(PyObject *generator, PyObject *finalizer);
FQ_HIDDEN int fq_claim_coroutine(PyObject *coroutine);

#ifdef Py_GIL_DISABLED
#define FQ_FREE_THREADED 1
/* Takes a reference that another thread will drop. Dropping one that the object's creator counted locally would
 * queue the object to the creator, which is slow, and frees nothing while the creator is parked. */
static inline void fq_incref_shared(PyObject *o) {
    if (!PyUnstable_IsImmortal(o)) _Py_atomic_add_ssize(&o->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
}
/* Turns the only reference to an object into one of that kind. No thread owns the object afterwards. */
static inline void fq_disown(PyObject *o) {
    if (_Py_IsOwnedByCurrentThread(o) && _Py_atomic_load_uint32_relaxed(&o->ob_ref_local) == 1 &&
        _Py_atomic_load_ssize_relaxed(&o->ob_ref_shared) == 0) {
        o->ob_tid = 0;
        o->ob_ref_local = 0;
        o->ob_ref_shared = _Py_REF_SHARED(1, _Py_REF_MERGED);
    }
}
#define fq_is_owned(o) _Py_IsOwnedByCurrentThread(o)
#define fq_is_compact(o) PyUnstable_Long_IsCompact((PyLongObject *)(o))
/* CPython defers the reference counts of such functions, so only the collector frees one. */
#define fq_is_top_level_function(o) \
    (PyFunction_Check(o) && !(((PyCodeObject *)PyFunction_GET_CODE(o))->co_flags & CO_NESTED))
#define fq_enable_try_incref(o) PyUnstable_EnableTryIncRef(o)
#define fq_try_incref(o) PyUnstable_TryIncRef(o)
#if PY_VERSION_HEX >= 0x030F0000
#define fq_make_immortal(o) ((void)PyUnstable_SetImmortal(o))
#else
#define fq_make_immortal(o) ((o)->ob_tid = 0, (o)->ob_ref_local = _Py_IMMORTAL_REFCNT_LOCAL)
#endif
#else
#define FQ_FREE_THREADED 0
#define fq_incref_shared(o) Py_INCREF(o)
#define fq_disown(o) ((void)0)
#define fq_is_owned(o) 1
#define fq_is_compact(o) 0
#define fq_is_top_level_function(o) 0
#define fq_enable_try_incref(o) ((void)0)
#define fq_try_incref(o) (Py_REFCNT(o) > 0 && (Py_INCREF(o), 1))
#define fq_make_immortal(o) ((void)0)
#endif

#define fq_is_small_number(o) (PyFloat_CheckExact(o) || (PyLong_CheckExact(o) && fq_is_compact(o)))
#define fq_context_of(thread) ((thread)->context)
#define fq_current_context() fq_context_of(PyThreadState_Get())
#define fq_asyncgen_hook() (PyThreadState_Get()->async_gen_firstiter)
#define fq_function_name(f) (((PyFunctionObject *)(f))->func_qualname)
#define fq_has_await(o) (Py_TYPE(o)->tp_as_async && Py_TYPE(o)->tp_as_async->am_await)

/* Whether an exception is raised in a thread state. Its own thread may ask while it is detached. */
#define fq_has_error(thread) (((PyThreadState *)(thread))->current_exception != NULL)

/* How deep the calling thread's recursion is. */
static inline int fq_depth(void) {
    PyThreadState *thread = PyThreadState_Get();
    return thread->py_recursion_limit - thread->py_recursion_remaining;
}
/* Makes the thread count as being that deep, and returns the depth that it had. */
static inline int fq_swap_depth(int depth) {
    int old = fq_depth();
    PyThreadState_Get()->py_recursion_remaining += old - depth;
    return old;
}

/* Hides the exception being handled from a task that runs on top of another's stack. */
typedef struct { _PyErr_StackItem none, *outer; } fq_SavedExcInfo;
static inline void fq_save_exc_info(fq_SavedExcInfo *s) {
    PyThreadState *thread = PyThreadState_Get();
    *s = (fq_SavedExcInfo){.outer = thread->exc_info};
    thread->exc_info = &s->none;
}
static inline void fq_restore_exc_info(fq_SavedExcInfo *s) {
    PyThreadState_Get()->exc_info = s->outer;
    Py_XDECREF(s->none.exc_value);
}

/* Ends an await with a value. Steals the reference. */
static inline void fq_stop_iteration(PyObject *value) {
    if (value != Py_None) {
        /* Allocated directly: calling the class would build an argument tuple that await never reads. */
        PyTypeObject *type = (PyTypeObject *)PyExc_StopIteration;
        PyStopIterationObject *stop = (PyStopIterationObject *)type->tp_alloc(type, 0);
        if (stop) {
            stop->args = PyTuple_New(0);
            stop->value = Py_NewRef(value);
            PyErr_Restore(Py_NewRef(PyExc_StopIteration), (PyObject *)stop, NULL);
        }
    }
    Py_DECREF(value);
}
