# Changes to the extension's own types that Cython cannot declare.

cdef extern from "slots.h":
    void set_await_slots "fq_set_await_slots"(object type, void* next, void* send)
    void inherit_next "fq_inherit_next"(object type)
    void* swap_finalizer "fq_swap_finalizer"(object type, void* finalizer)
    int pool "fq_pool"(object type) except -1
    void* seal "fq_seal"(object type)
    object fast_function "fq_fast_function"(object owner, const char* name, void* function, const char* doc)
