/* What depends on the compiler or the processor, apart from the atomic operations. */
#pragma once
#include <stdint.h>

#if UINTPTR_MAX != UINT64_MAX
#error "fastq needs a 64-bit platform: its queues keep addresses and counters in the same 64-bit words"
#endif

#ifdef __GLIBC__
#define FQ_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) __thread /* a load instead of a call */
#else
#define FQ_THREAD_LOCAL __thread
#endif

/* For a function that the extension's C files share, and that nothing outside should see. */
#define FQ_HIDDEN __attribute__((visibility("hidden")))

/* Keeps two fields off one cache line. Lines have 128 bytes on Apple's processors, and x86 fetches them in pairs. */
typedef struct { char bytes[128]; } fq_Padding;

/* An address in the calling function's stack frame. Stacks grow downwards. */
#define fq_stack_position() ((size_t)__builtin_frame_address(0))

/* Starts to load the first 128 bytes at an address, which are about to be written. Any address is safe. */
static inline void fq_prefetch(int64_t address) {
    __builtin_prefetch((const char *)address, 1);
    __builtin_prefetch((const char *)address + 64, 1);
}

/* Tells the processor that this is a spin loop. */
static inline void fq_spin_hint(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}
