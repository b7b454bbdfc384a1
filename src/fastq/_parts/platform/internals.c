/* The few facts that the core reads from CPython's internal structures. Compiled apart, so that the internal headers
 * supply the layouts and nothing else sees them. A patch release may change a layout, so probe.pyx checks each. */
#define Py_BUILD_CORE_MODULE 1
#include "capi.h"

#include "atomics.h"
#include "internal/pycore_context.h"
#include "internal/pycore_frame.h"
#include "internal/pycore_interp.h"
#include "internal/pycore_interpframe_structs.h"
#include "internal/pycore_runtime.h"

/* A word that is non-zero while a thread holds the GIL. It decides when to ask for the GIL, never who has it.
 * NULL if the GIL is not where the headers say: it must show the switch interval, which is given in microseconds. */
const int *fq_gil_word(unsigned long switch_interval) {
    struct _gil_runtime_state *gil = PyInterpreterState_Get()->ceval.gil;
    /* It lies inside the main interpreter's state. Anything else is no pointer to it, and must not be followed. */
    if ((uintptr_t)gil - (uintptr_t)PyInterpreterState_Main() > 2 * sizeof(PyInterpreterState)) return NULL;
    return gil->interval == switch_interval ? (const int *)&gil->locked : NULL;
}

/* A context's variables are one immutable mapping, so a reference to it is a copy of the context. */
PyObject **fq_context_vars(PyObject *context) { return (PyObject **)&((PyContext *)context)->ctx_vars; }

/* The context that was current when this one was entered, or NULL. */
PyObject *fq_outer_context(PyObject *context) { return (PyObject *)((PyContext *)context)->ctx_prev; }

PyObject *fq_coroutine_name(PyObject *coroutine) { return ((PyCoroObject *)coroutine)->cr_qualname; }

PyObject *fq_coroutine_origin(PyObject *coroutine) { return ((PyCoroObject *)coroutine)->cr_origin_or_finalizer; }

/* Gives an async generator that has none a finalizer. It has the same head as a coroutine. */
void fq_set_finalizer(PyObject *generator, PyObject *finalizer) {
    PyObject *none = NULL;
    PyObject **field = &((PyAsyncGenObject *)generator)->ag_origin_or_finalizer;
    if (!fq_cas(field, &none, Py_NewRef(finalizer))) Py_DECREF(finalizer);
}

/* Marks a coroutine as spawned: 1 if this call did, 0 if it was spawned or started before, and -1 if
 * origin tracking uses the field. The mark is None, which cr_origin shows for an empty field too. */
int fq_claim_coroutine(PyObject *coroutine) {
    PyCoroObject *c = (PyCoroObject *)coroutine;
    PyObject *seen = NULL;
    if (fq_load_relaxed(&c->cr_frame_state) != FRAME_CREATED) return 0;
#if FQ_FREE_THREADED
    if (fq_cas(&c->cr_origin_or_finalizer, &seen, Py_None)) return 1;
#else
    if (!(seen = c->cr_origin_or_finalizer)) {
        c->cr_origin_or_finalizer = Py_NewRef(Py_None);
        return 1;
    }
#endif
    return seen == Py_None ? 0 : -1;
}
