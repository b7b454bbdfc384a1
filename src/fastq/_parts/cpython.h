/* What the core needs of CPython beyond Cython's reach, and the differences between its builds. */
#pragma once
#include <Python.h>

/* These read internal structures, and so live in cpython.c. */
const int *fq_gil_word(void);
PyObject **fq_context_vars(PyObject *context);
PyObject *fq_coroutine_name(PyObject *coroutine);
int fq_claim_coroutine(PyObject *coroutine);
int fq_is_deferred(PyObject *object);

#ifdef Py_GIL_DISABLED
#define FQ_GIL 0
/* A reference that another thread will drop. Dropping one that its creator counted locally would
 * queue the object to the creator, which is slow, and frees nothing while the creator is parked. */
static inline void fq_share(PyObject *o) {
    if (!_Py_IsImmortal(o)) _Py_atomic_add_ssize(&o->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
}
/* Turns the only reference to an object into one of that kind. */
static inline void fq_hand_over(PyObject *o) {
    if (_Py_IsOwnedByCurrentThread(o) && _Py_atomic_load_uint32_relaxed(&o->ob_ref_local) == 1 &&
        _Py_atomic_load_ssize_relaxed(&o->ob_ref_shared) == 0) {
        o->ob_tid = 0;
        o->ob_ref_local = 0;
        o->ob_ref_shared = _Py_REF_SHARED(1, _Py_REF_MERGED);
    }
}
#define fq_is_compact(o) PyUnstable_Long_IsCompact((PyLongObject *)(o))
/* Defined at the top of a module or class, so that only the collector frees it. */
#define fq_is_lasting_function(o) (PyFunction_Check(o) && fq_is_deferred(o))
#define fq_created_here(o) _Py_IsOwnedByCurrentThread(o)
/* For a new object that no other thread has seen. */
#define fq_allow_try_incref(o) ((o)->ob_ref_shared = _Py_REF_MAYBE_WEAKREF)
#define fq_try_incref(o) PyUnstable_TryIncRef(o)
#define fq_make_immortal(o) ((o)->ob_tid = 0, (o)->ob_ref_local = _Py_IMMORTAL_REFCNT_LOCAL)
#else
#define FQ_GIL 1
#define fq_share(o) Py_INCREF(o)
#define fq_hand_over(o) ((void)0)
#define fq_is_compact(o) 0
#define fq_is_lasting_function(o) 0
#define fq_created_here(o) 1
#define fq_allow_try_incref(o) ((void)0)
#define fq_try_incref(o) (Py_REFCNT(o) > 0 && (Py_INCREF(o), 1))
#define fq_make_immortal(o) ((void)0)
#endif

#if PY_VERSION_HEX < 0x030D0000
#define Py_IsFinalizing _Py_IsFinalizing
#endif

#define fq_is_small_number(o) (PyFloat_CheckExact(o) || (PyLong_CheckExact(o) && fq_is_compact(o)))
#define fq_current_context() (PyThreadState_Get()->context)
#define fq_function_name(f) (((PyFunctionObject *)(f))->func_qualname)
#define fq_has_await(o) (Py_TYPE(o)->tp_as_async && Py_TYPE(o)->tp_as_async->am_await)

/* Takes the raised exception, with its traceback attached. */
static inline PyObject *fq_take_error(void) {
#if PY_VERSION_HEX >= 0x030C0000
    return PyErr_GetRaisedException();
#else
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_DECREF(type);
    Py_XDECREF(traceback);
    return error;
#endif
}

/* Hides the exception being handled from a task that runs on top of another's stack. */
typedef struct { _PyErr_StackItem none, *outer; } fq_Shroud;
static inline void fq_shroud(fq_Shroud *s) {
    PyThreadState *thread = PyThreadState_Get();
    *s = (fq_Shroud){.outer = thread->exc_info};
    thread->exc_info = &s->none;
}
static inline void fq_unshroud(fq_Shroud *s) {
    PyThreadState_Get()->exc_info = s->outer;
    Py_XDECREF(s->none.exc_value);
}

/* Cython cannot declare am_send, and its __next__ adds a traceback to each StopIteration. */
static inline void fq_set_await_slots(PyObject *type, void *next, void *send) {
    ((PyTypeObject *)type)->tp_iternext = (iternextfunc)next;
    ((PyTypeObject *)type)->tp_as_async->am_send = (sendfunc)send;
}

/* Allocation for the final types that each task or await makes. Their objects start untracked by the GC.
 * With a GIL a few are kept for reuse, by size, except where a sanitizer should see each go. */
#if FQ_GIL && !defined(FASTQ_DEBUG)
#define FQ_POOL_DEPTH 64
#else
#define FQ_POOL_DEPTH 0
#endif
typedef struct { int length; PyObject *objects[FQ_POOL_DEPTH + 1]; } fq_Pool;
static fq_Pool fq_pools[2][32];
#define fq_pool_of(type) (&fq_pools[PyType_IS_GC(type)][(type)->tp_basicsize / 8])

static PyObject *fq_alloc(PyTypeObject *type, Py_ssize_t unused) {
    fq_Pool *pool = fq_pool_of(type);
    PyObject *o = pool->length     ? PyObject_Init(pool->objects[--pool->length], type)
                  : PyType_IS_GC(type) ? _PyObject_GC_New(type)
                                       : _PyObject_New(type);
    if (o) memset(o + 1, 0, type->tp_basicsize - sizeof(PyObject));
    return o;
}
static void fq_free(void *o) {
    fq_Pool *pool = fq_pool_of(Py_TYPE((PyObject *)o));
    if (FQ_POOL_DEPTH && pool->length < FQ_POOL_DEPTH) pool->objects[pool->length++] = o;
    else (PyType_IS_GC(Py_TYPE((PyObject *)o)) ? PyObject_GC_Del : PyObject_Free)(o);
}
static inline void fq_pool(PyObject *type) {
    ((PyTypeObject *)type)->tp_alloc = fq_alloc;
    ((PyTypeObject *)type)->tp_free = fq_free;
}

/* A Python subclass would otherwise look up Cython's __next__ by name for each item. */
#define fq_inherit_next(type) (((PyTypeObject *)(type))->tp_iternext = ((PyTypeObject *)(type))->tp_base->tp_iternext)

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
