# The operating system and the processor. Times are nanoseconds on the monotonic clock.
from libc.stdint cimport int64_t, uint32_t

cdef extern from "os.h" nogil:
    const int64_t FOREVER "INT64_MAX"

    ctypedef struct Padding "fq_Padding":
        pass

    int64_t now "fq_now"()
    void futex_wait "fq_futex_wait"(uint32_t* word, uint32_t expected, int64_t deadline)
    void futex_wake "fq_futex_wake"(uint32_t* word)
    void sleep "fq_sleep"(int64_t nanoseconds)
    void yield_cpu "fq_yield"()
    void prefetch "fq_prefetch"(int64_t address)
    void spin_hint "fq_spin_hint"()
    int64_t thread_id "fq_thread_id"()
    void lower_priority "fq_lower_priority"(int by)
    size_t stack_size "fq_stack_size"()
    size_t stack_position "fq_stack_position"()
