# The operating system. Times are nanoseconds on the monotonic clock.
from libc.stdint cimport int64_t, uint32_t

cdef extern from "system.h" nogil:
    const int64_t FOREVER "INT64_MAX"
    const int64_t US "INT64_C(1000)"
    const int64_t MS "INT64_C(1000000)"
    const int64_t SECOND "INT64_C(1000000000)"

    void* thread_slot "fq_thread_slot"
    int64_t now "fq_now"()
    void wait "fq_wait"(uint32_t* word, uint32_t expected, int64_t deadline)
    void wake "fq_wake"(uint32_t* word)
    void nap "fq_nap"(int64_t nanoseconds)
    void yield_cpu "fq_yield"()
    void relax "fq_relax"()
    int64_t thread_id "fq_thread_id"()
    void lower_priority "fq_lower_priority"(int by)
