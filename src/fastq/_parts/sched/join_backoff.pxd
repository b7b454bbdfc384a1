# A thread that joins a long backlog's tasks one by one is woken for each. While every CPU is busy, each of those wakes
# takes a CPU from a worker. Such a thread sleeps for a moment instead, and then finds many tasks done.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.cpus as cpus
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.injector as injector
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport RunQueue

cdef struct ThreadState:
    int64_t joined_at  # when a join last had to wait while every CPU was busy,
    word position      # and how far the queue's injector had got


cdef inline int64_t delay(ThreadState* thread, RunQueue* queue, cpus.Cpus* usage) noexcept nogil:
    """How long to sleep before joining an unfinished task of the queue. Mostly 0."""
    if queue.is_high or cpus.has_spare(usage, False):
        return 0
    cdef int64_t elapsed = os.now() - thread.joined_at
    cdef word taken = injector.position(&queue.injector) - thread.position
    thread.joined_at += elapsed
    thread.position += taken
    if elapsed > tuning.JOIN_BACKOFF or not 0 < taken <= tuning.JOIN_BACKOFF_MAX_TAKEN:
        return 0
    cdef int64_t backlog_lasts = injector.length(&queue.injector) * elapsed // taken
    return tuning.JOIN_BACKOFF if backlog_lasts > tuning.JOIN_BACKOFF_MIN_BACKLOG else 0
