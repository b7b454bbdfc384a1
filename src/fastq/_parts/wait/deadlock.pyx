# What happens when every thread that a queue may have is blocked, and the queue still has work.
#
# If all those threads wait for tasks that only they could run, nothing can change, and a wait raises. Otherwise
# something else may yet end a wait, or may not: it could be one of the tasks that have no thread. So the queue is
# then allowed more spare threads, slowly.
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
from fastq._parts.sched.worker_loop cimport Worker

import logging

from fastq._errors import log_error

# For each worker that has been blocked for a while, by its address: its group's address, and the task that it waits
# for, or None if its wait could end in another way.
cdef dict awaited_by = {}

cdef struct DeadlockCheck:
    int starved     # checks in a row that found the worker's queue so
    bint was_stuck  # the last found a deadlock, which the next must confirm


cdef int check_progress(DeadlockCheck* check, Worker* worker, BaseTask awaited) except -1:
    """A blocked worker calls this now and then."""
    cdef idle.Group* group = worker.member.group
    awaited_by[<size_t>worker] = <size_t>group, awaited
    cdef bint wants_thread = awaited is not None and state.is_runnable(state.read(&awaited.state))
    cdef bint is_stuck = wants_thread and is_deadlocked(awaited)
    if is_stuck and check.was_stuck:
        raise RuntimeError("this wait would deadlock: every thread that could end it is waiting too")
    check.was_stuck = is_stuck
    check.starved = check.starved + 1 if is_any_starved(group) else 0
    if check.starved >= tuning.STARVED_CHECKS:
        check.starved = 0
        if idle.allow_more_threads(group, tuning.MAX_SPARES, os.now(), tuning.SPARES_INTERVAL):
            log_error("all %d threads of a queue are blocked while tasks wait, so it gets more",
                      atomics.load(&group.threads), level=logging.WARNING)
    return 0


cdef bint is_any_starved(idle.Group* group) noexcept:
    for i in range(group.queue_count):
        if idle.is_starved(group.queues[i]):
            return True
    return False


cdef bint is_deadlocked(BaseTask first) except -1:
    """Whether a task needs a thread that is blocked on a task that needs such a thread, and so on, with no way out."""
    cdef list tasks = [first], waits = None
    cdef set seen_groups = set()
    cdef BaseTask task
    cdef idle.Group** group
    for task in tasks:
        # A task that is suspended waits for something unknown, and one on a backend needs none of these threads.
        if task is None or is_done(task) or not has(task, state.NOTIFIED | state.RUNNING):
            return False
        if task.shard.queue.run_queue == NULL:
            return False
        group = <idle.Group**>task.shard.queue.run_queue.groups
        while group[0] != NULL:
            if not idle.is_exhausted(group[0]):
                return False
            if <size_t>group[0] not in seen_groups:
                seen_groups.add(<size_t>group[0])
                waits = [awaited for address, awaited in awaited_by.copy().values() if address == <size_t>group[0]]
                if len(waits) < atomics.load(&group[0].threads):
                    return False
                tasks += waits
            group += 1
    return True
