/* The few facts that the core reads from CPython's internal structures. Compiled apart, so that the
 * internal headers supply the layouts and nothing else sees them. */
#define Py_BUILD_CORE_MODULE 1
#include <Python.h>
#include "internal/pycore_context.h"
#include "internal/pycore_frame.h"
#include "internal/pycore_interp.h"
#include "internal/pycore_runtime.h"
#ifdef Py_GIL_DISABLED
#include "internal/pycore_object_deferred.h"
#endif
#if PY_VERSION_HEX >= 0x030E0000
#include "internal/pycore_interpframe_structs.h"
#endif
#pragma GCC visibility push(hidden)

/* Non-zero while a thread holds the GIL. Only ever a hint: it decides when to ask, never who has it. */
const int *fq_gil_word(void) {
#if PY_VERSION_HEX >= 0x030C0000
    return (const int *)&PyInterpreterState_Get()->ceval.gil->locked;
#else
    return (const int *)&_PyRuntime.ceval.gil.locked;
#endif
}

/* A context's variables are one immutable mapping, so a reference to it is a copy of the context. */
PyObject **fq_context_vars(PyObject *context) { return (PyObject **)&((PyContext *)context)->ctx_vars; }

PyObject *fq_coroutine_name(PyObject *coroutine) { return ((PyCoroObject *)coroutine)->cr_qualname; }

#ifdef Py_GIL_DISABLED
int fq_is_deferred(PyObject *object) { return _PyObject_HasDeferredRefcount(object); }
#endif

/* Marks a coroutine as spawned: 1 if this call did, 0 if it was spawned or started before, and -1 if
 * origin tracking uses the field. The mark is None, which cr_origin shows for an empty field too. */
int fq_claim_coroutine(PyObject *coroutine) {
    PyCoroObject *c = (PyCoroObject *)coroutine;
    PyObject *seen = NULL;
    if (__atomic_load_n(&c->cr_frame_state, __ATOMIC_RELAXED) != FRAME_CREATED) return 0;
#ifdef Py_GIL_DISABLED
    if (__atomic_compare_exchange_n(&c->cr_origin_or_finalizer, &seen, Py_None, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        return 1;
#else
    if (!(seen = c->cr_origin_or_finalizer)) {
        c->cr_origin_or_finalizer = Py_NewRef(Py_None);
        return 1;
    }
#endif
    return seen == Py_None ? 0 : -1;
}
