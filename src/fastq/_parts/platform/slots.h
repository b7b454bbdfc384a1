/* Changes to the extension's own types that Cython cannot declare. They rely on the slots that this minor version of
 * Cython fills in, which is why the build pins it. */
#pragma once
#include "capi.h"

/* Cython cannot declare am_send, and its __next__ adds a traceback to each StopIteration. */
static inline void fq_set_await_slots(PyObject *type, void *next, void *send) {
    ((PyTypeObject *)type)->tp_iternext = (iternextfunc)next;
    ((PyTypeObject *)type)->tp_as_async->am_send = (sendfunc)send;
}

/* Allocation for the final types that each task or await makes. Their objects start untracked by the GC.
 * With a GIL a few are kept for reuse, by size, except where a sanitizer should see each go. */
#if !FQ_FREE_THREADED && !defined(FASTQ_DEBUG)
#define FQ_POOL_DEPTH 64
#else
#define FQ_POOL_DEPTH 0
#endif
#define FQ_POOL_SIZES 32
typedef struct { int length; PyObject *objects[FQ_POOL_DEPTH + 1]; } fq_Pool;
static fq_Pool fq_pools[2][FQ_POOL_SIZES];
#define fq_pool_of(type) (&fq_pools[PyType_IS_GC(type)][(type)->tp_basicsize / 8])

static PyObject *fq_alloc(PyTypeObject *type, Py_ssize_t unused) {
    fq_Pool *pool = fq_pool_of(type);
    PyObject *o = pool->length     ? PyObject_Init(pool->objects[--pool->length], type)
                  : PyType_IS_GC(type) ? PyObject_GC_New(PyObject, type)
                                       : PyObject_New(PyObject, type);
    if (o) memset(o + 1, 0, type->tp_basicsize - sizeof(PyObject));
    return o;
}
static void fq_free(void *o) {
    fq_Pool *pool = fq_pool_of(Py_TYPE((PyObject *)o));
    if (FQ_POOL_DEPTH && pool->length < FQ_POOL_DEPTH) pool->objects[pool->length++] = o;
    else (PyType_IS_GC(Py_TYPE((PyObject *)o)) ? PyObject_GC_Del : PyObject_Free)(o);
}
static inline int fq_pool(PyObject *type) {
    if (((PyTypeObject *)type)->tp_basicsize / 8 >= FQ_POOL_SIZES) {
        PyErr_Format(PyExc_ImportError, "%R is too large for fastq's object pools", type);
        return -1;
    }
    ((PyTypeObject *)type)->tp_alloc = fq_alloc;
    ((PyTypeObject *)type)->tp_free = fq_free;
    return 0;
}

/* A Python subclass would otherwise look up Cython's __next__ by name for each item. */
#define fq_inherit_next(type) (((PyTypeObject *)(type))->tp_iternext = ((PyTypeObject *)(type))->tp_base->tp_iternext)

/* Returns the old one. A finalizer in Python or Cython cannot see the exception whose unwinding drops its object. */
static inline void *fq_swap_finalizer(PyObject *type, void *finalizer) {
    destructor old = ((PyTypeObject *)type)->tp_finalize;
    ((PyTypeObject *)type)->tp_finalize = (destructor)finalizer;
    return (void *)old;
}

/* Stops Python code from making instances of a type, which only the core can fill in. Returns its old tp_new. */
static PyObject *fq_refuse_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    return PyErr_Format(PyExc_TypeError, "cannot create '%s' instances", type->tp_name);
}
static inline void *fq_seal(PyObject *type) {
    newfunc old = ((PyTypeObject *)type)->tp_new;
    ((PyTypeObject *)type)->tp_new = fq_refuse_new;
    ((PyTypeObject *)type)->tp_vectorcall = NULL;
    return (void *)old;
}

/* A function or method that takes its arguments in place. Cython would build a tuple for *args. */
static inline PyObject *fq_fast_function(PyObject *owner, const char *name, void *function, const char *doc) {
    PyMethodDef *method = PyMem_RawMalloc(sizeof(PyMethodDef));
    if (!method) return PyErr_NoMemory();
    *method = (PyMethodDef){name, (PyCFunction)function, METH_FASTCALL | METH_KEYWORDS, doc};
    if (!PyType_Check(owner)) return PyCFunction_NewEx(method, NULL, owner);
    PyObject *descriptor = PyDescr_NewMethod((PyTypeObject *)owner, method);
    if (descriptor && PyDict_SetItemString(((PyTypeObject *)owner)->tp_dict, name, descriptor)) Py_CLEAR(descriptor);
    PyType_Modified((PyTypeObject *)owner);
    return descriptor;
}
