/* Atomic operations, which Cython lacks. A name without an ordering is sequentially consistent.
 * There are no free-standing fences, because ThreadSanitizer cannot follow them. */
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include "os.h"

#ifdef FASTQ_DEBUG
/* Tiny queues, and a thread that gives way at random, make rare interleavings common. */
#define FQ_DEQUE_SIZE 4
#define FQ_BLOCK_SIZE 3
static inline void fq_chaos(void) {
    static uint64_t threads;
    static FQ_THREAD_LOCAL uint64_t random;
    if (!random) {
        const char *seed = getenv("FASTQ_SEED");
        random = (seed ? strtoull(seed, NULL, 10) : 0) << 20 | __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED);
    }
    random = random * 6364136223846793005u + 1442695040888963407u;
    if (random >> 58 == 0) fq_yield();
}
#else
#define FQ_DEQUE_SIZE 256
#define FQ_BLOCK_SIZE 255
#define fq_chaos() ((void)0)
#endif

#define fq_load(p) (fq_chaos(), __atomic_load_n(p, __ATOMIC_SEQ_CST))
#define fq_load_acquire(p) (fq_chaos(), __atomic_load_n(p, __ATOMIC_ACQUIRE))
#define fq_load_relaxed(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define fq_store(p, v) (fq_chaos(), __atomic_store_n(p, v, __ATOMIC_SEQ_CST))
#define fq_store_release(p, v) (fq_chaos(), __atomic_store_n(p, v, __ATOMIC_RELEASE))
#define fq_store_relaxed(p, v) __atomic_store_n(p, v, __ATOMIC_RELAXED)
#define fq_swap(p, v) (fq_chaos(), __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST))
#define fq_add(p, v) (fq_chaos(), __atomic_fetch_add(p, v, __ATOMIC_SEQ_CST))
#define fq_or(p, v) (fq_chaos(), __atomic_fetch_or(p, v, __ATOMIC_SEQ_CST))
#define fq_and(p, v) (fq_chaos(), __atomic_fetch_and(p, v, __ATOMIC_SEQ_CST))
#define fq_cas(p, old, v) (fq_chaos(), __atomic_compare_exchange_n(p, old, v, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
#define fq_load_pointer(p) fq_load((void **)(p))
#define fq_store_pointer(p, v) fq_store((void **)(p), (void *)(v))
#define fq_swap_pointer(p, v) fq_swap((void **)(p), (void *)(v))
#define fq_cas_pointer(p, old, v) fq_cas((void **)(p), (void **)(old), (void *)(v))
