# Atomic operations. A name without an ordering is sequentially consistent; read-modify-writes return the old value.
from libc.stdint cimport int64_t, uint8_t, uint32_t

ctypedef int64_t word

cdef extern from "atomics.h" nogil:
    word load "fq_load"(word*)
    word load_acquire "fq_load_acquire"(word*)
    word load_relaxed "fq_load_relaxed"(word*)
    void store "fq_store"(word*, word)
    void store_release "fq_store_release"(word*, word)
    void store_relaxed "fq_store_relaxed"(word*, word)
    word swap "fq_swap"(word*, word)
    word add "fq_add"(word*, word)
    bint cas "fq_cas"(word*, word* expected, word)

    uint32_t load32 "fq_load"(uint32_t*)
    uint32_t swap32 "fq_swap"(uint32_t*, uint32_t)
    uint32_t add32 "fq_add"(uint32_t*, uint32_t)
    uint32_t or32 "fq_or"(uint32_t*, uint32_t)
    uint32_t and32 "fq_and"(uint32_t*, uint32_t)
    bint cas32 "fq_cas"(uint32_t*, uint32_t* expected, uint32_t)

    uint8_t load8_relaxed "fq_load_relaxed"(uint8_t*)
    void store8_release "fq_store_release"(uint8_t*, uint8_t)
    uint8_t swap8 "fq_swap"(uint8_t*, uint8_t)

    int load_int_relaxed "fq_load_relaxed"(const int*)

    void* load_pointer "fq_load_pointer"(void* address)
    void store_pointer "fq_store_pointer"(void* address, void*)
    void* swap_pointer "fq_swap_pointer"(void* address, void*)
    bint cas_pointer "fq_cas_pointer"(void* address, void* expected_address, void*)


cdef inline void bump(word* counter) noexcept nogil:
    """Count one more, where only one thread at a time writes and any may read."""
    store_relaxed(counter, load_relaxed(counter) + 1)
