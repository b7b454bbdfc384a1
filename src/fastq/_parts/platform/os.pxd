# The operating system and the processor. Times are nanoseconds on the monotonic clock.
from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef extern from "os.h" nogil:
    const int64_t FOREVER "INT64_MAX"

    ctypedef struct Padding "fq_Padding":
        pass

    int64_t now "fq_now"()
    void futex_wait "fq_futex_wait"(uint32_t* word, uint32_t expected, int64_t deadline)
    void futex_wake "fq_futex_wake"(uint32_t* word)
    void shared_futex_wait "fq_shared_futex_wait"(uint32_t* word, uint32_t expected, int64_t deadline)
    void shared_futex_wake "fq_shared_futex_wake"(uint32_t* word)
    int memory_file "fq_memory_file"()
    void* map_shared "fq_map_shared"(int file, size_t size)
    void unmap "fq_unmap"(void* memory, size_t size)
    int write_at "fq_write_at"(int file, int64_t offset, const char* data, int64_t size)
    void discard "fq_discard"(int file, int64_t offset, int64_t size)
    void advise_huge_pages "fq_advise_huge_pages"(char* memory, size_t size)
    void prefault "fq_prefault"(const char* memory, size_t size)
    void die_with_parent "fq_die_with_parent"()
    uint64_t directory_id "fq_directory_id"()
    void sleep "fq_sleep"(int64_t nanoseconds)
    void yield_cpu "fq_yield"()
    void prefetch "fq_prefetch"(int64_t address)
    void spin_hint "fq_spin_hint"()
    int64_t thread_id "fq_thread_id"()
    void lower_priority "fq_lower_priority"(int by)
    size_t stack_size "fq_stack_size"()
    size_t stack_position "fq_stack_position"()
