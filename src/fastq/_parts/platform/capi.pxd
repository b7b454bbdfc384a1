# CPython's C API on raw pointers, where Cython's own reference counting or tracebacks would cost too much.
from cpython.object cimport PyObject

cdef extern from "capi.h":
    const bint FREE_THREADED "FQ_FREE_THREADED"  # the build, in which the GIL may still be turned on

    ctypedef struct PyThreadState
    ctypedef struct SavedExcInfo "fq_SavedExcInfo":
        pass
    ctypedef enum PySendResult:
        PYGEN_RETURN
        PYGEN_ERROR
        PYGEN_NEXT

    const int* gil_word "fq_gil_word"(unsigned long switch_interval)
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*) nogil
    PyThreadState* PyThreadState_Get()
    PyObject* PyThreadState_GetDict()
    PyObject* PySys_GetObject(const char* name)
    int Py_GetRecursionLimit()
    bint is_finalizing "Py_IsFinalizing"()

    void incref "Py_INCREF"(PyObject*)
    void decref "Py_DECREF"(PyObject*)
    void xdecref "Py_XDECREF"(PyObject*)
    void clear "Py_CLEAR"(PyObject*)
    Py_ssize_t refcount "Py_REFCNT"(PyObject*)
    void incref_shared "fq_incref_shared"(PyObject*)
    void disown "fq_disown"(PyObject*)
    bint is_owned "fq_is_owned"(PyObject*)
    void enable_try_incref "fq_enable_try_incref"(PyObject*)
    bint try_incref "fq_try_incref"(PyObject*)
    void make_immortal "fq_make_immortal"(PyObject*)
    object steal "(PyObject *)"(PyObject*)

    PyObject** tuple_items "PySequence_Fast_ITEMS"(object)
    void set_item "PyList_SET_ITEM"(PyObject* items, Py_ssize_t index, PyObject* item)

    int PySequence_Contains(PyObject*, PyObject*) except -1
    bint PyCallable_Check(PyObject*)
    bint PyObject_IS_GC(PyObject*)
    void PyObject_GC_Track(void*)
    void PyObject_GC_UnTrack(void*)

    PyObject* current_context "fq_current_context"()
    PyObject* context_of "fq_context_of"(PyThreadState*)
    PyObject** context_vars "fq_context_vars"(PyObject*)
    PyObject* outer_context "fq_outer_context"(PyObject*)
    bint PyContext_CheckExact(PyObject*)
    PyObject* PyContext_New()
    object new_context "PyContext_New"()
    int PyContext_Enter(PyObject*)
    int PyContext_Exit(PyObject*)
    object PyContextVar_Set(object variable, object value)
    int PyContextVar_Get(PyObject* variable, PyObject* default, PyObject** value) except -1

    bint is_small_number "fq_is_small_number"(PyObject*)
    bint is_top_level_function "fq_is_top_level_function"(PyObject*)
    bint PyCoro_CheckExact(PyObject*)
    bint PyFunction_Check(PyObject*)
    bint PyMethod_Check(PyObject*)
    bint PyCFunction_Check(PyObject*)
    PyObject* PyMethod_GET_FUNCTION(PyObject*)
    PyObject* PyCFunction_GET_SELF(PyObject*)
    bint PyModule_Check(PyObject*)
    PyObject* function_name "fq_function_name"(PyObject*)
    PyObject* coroutine_name "fq_coroutine_name"(PyObject*)
    PyObject* coroutine_origin "fq_coroutine_origin"(PyObject*)
    void set_finalizer "fq_set_finalizer"(object generator, object finalizer)
    int claim_coroutine "fq_claim_coroutine"(PyObject*)
    bint has_await "fq_has_await"(PyObject*)

    PyObject* PyObject_Vectorcall(PyObject* function, PyObject** args, size_t count, PyObject* names)
    PyObject* PyObject_Call(PyObject* function, PyObject* args, PyObject* keywords)
    PySendResult PyIter_Send(PyObject* iterator, PyObject* value, PyObject** result)
    PyObject* asyncgen_hook "fq_asyncgen_hook"()
    int depth "fq_depth"()
    int swap_depth "fq_swap_depth"(int)
    bint has_error "fq_has_error"(void* thread_state) nogil
    void PyErr_SetObject(PyObject* kind, PyObject* error)
    int Py_AddPendingCall(int (*function)(void*) noexcept, void* argument)
    object take_error "PyErr_GetRaisedException"()
    void save_exc_info "fq_save_exc_info"(SavedExcInfo*)
    void restore_exc_info "fq_restore_exc_info"(SavedExcInfo*)
    void stop_iteration "fq_stop_iteration"(PyObject* value)
