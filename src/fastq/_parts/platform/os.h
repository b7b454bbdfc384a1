/* Every call to the operating system that the core makes. A port is a second version of this file. */
#pragma once
#ifndef __linux__
#error "fastq runs on Linux; to port it, rewrite os.h"
#endif
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "compiler.h"

/* Nanoseconds on the clock of time.monotonic(). */
static inline int64_t fq_now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

/* Sleeps while *word == expected, at most until deadline. May return early. */
static inline void fq_wait_on(uint32_t *word, uint32_t expected, int64_t deadline, int scope) {
    struct timespec t = {deadline / 1000000000, deadline % 1000000000};
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET | scope, expected, deadline == INT64_MAX ? NULL : &t, NULL,
            FUTEX_BITSET_MATCH_ANY);
}
#define fq_futex_wait(word, expected, deadline) fq_wait_on(word, expected, deadline, FUTEX_PRIVATE_FLAG)
#define fq_futex_wake(word) ((void)syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0))

/* The same, for a word in memory that processes share. */
#define fq_shared_futex_wait(word, expected, deadline) fq_wait_on(word, expected, deadline, 0)
#define fq_shared_futex_wake(word) ((void)syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0))

/* A file in memory with no name, so that nothing is left of it however its users end. -1 on error. */
static inline int fq_memory_file(void) { return syscall(SYS_memfd_create, "fastq", MFD_CLOEXEC); }

/* NULL on error. */
static inline void *fq_map_shared(int file, size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return memory == MAP_FAILED ? NULL : memory;
}
#define fq_unmap(memory, size) ((void)munmap(memory, size))

/* -1 on error. */
static inline int fq_write_at(int file, int64_t offset, const char *data, int64_t size) {
    for (int64_t done = 0; done < size;) { /* one call moves 2 GB at most */
        ssize_t more = pwrite(file, data + done, size - done, offset + done);
        if (more < 0 && errno != EINTR) return -1;
        if (more > 0) done += more;
    }
    return 0;
}

/* Gives back the memory of a part of a file, which then reads as zeros. Private copies of its pages stay. */
static inline void fq_discard(int file, int64_t offset, int64_t size) {
    (void)fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

/* For private memory that is about to be filled: huge pages take far fewer faults. */
static inline void fq_advise_huge_pages(char *memory, size_t size) {
    size_t skipped = -(uintptr_t)memory % sysconf(_SC_PAGESIZE);
    (void)madvise(memory + skipped, size - skipped, MADV_HUGEPAGE);
}

/* Maps pages that a file has already. A read fault maps sixteen at once, and a write fault only one. */
static inline void fq_prefault(const volatile char *memory, size_t size) {
    for (size_t at = 0; at < size; at += 1 << 16) (void)memory[at];
}

static inline void fq_die_with_parent(void) { prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL); }

/* Changes when the working directory does, also to a new one with the old name. */
static inline uint64_t fq_directory_id(void) {
    struct stat s;
    return stat(".", &s) ? 0 : (uint64_t)s.st_dev << 40 ^ s.st_ino;
}

/* For less than a second. */
static inline void fq_sleep(int64_t nanoseconds) {
    struct timespec t = {0, nanoseconds};
    nanosleep(&t, NULL);
}

static inline void fq_yield(void) { sched_yield(); }

static inline int64_t fq_thread_id(void) { return syscall(SYS_gettid); }

/* The size of the calling thread's stack, in bytes. 0 if it is not known. */
static inline size_t fq_stack_size(void) {
    pthread_attr_t attributes;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes)) return 0;
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
    return size;
}

/* Lowers the priority of the calling thread alone. */
static inline void fq_lower_priority(int by) { setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + by); }
