# The blocking form of a wait, and what a worker does so that its queues go on while it blocks.
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.cpus as cpus
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.parker as parker
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue
from fastq._parts.sched.worker_loop cimport Worker

import sys
from threading import get_ident, main_thread

cdef dict blocked_at = {}  # the code and line of each task that is in a blocking wait, by its address, for dump


cdef inline int check_may_block(ThreadLocal tls) except -1:
    if tls.must_not_block:
        raise RuntimeError("a blocking fastq call would stop this LoopQueue or ExecutorQueue; await instead")
    return 0


cdef object block(Wait wait, timeout):
    """The wait's value, or NOT_YET after timeout."""
    cdef ThreadLocal tls
    cdef int64_t deadline
    try:
        wait.phase = BEGUN
        deadline = deadline_after(timeout)
        result = wait.poll()
        if result is not NOT_YET or timeout is not None and timeout <= 0:
            return result
        tls = thread_local()
        check_may_block(tls)
        wait.waker = tls
        result = wait.poll()  # this one registers the waker
        if result is NOT_YET and tls.worker != NULL and timeout is None:
            wait.run_inline(tls)
            result = wait.poll()
        if result is NOT_YET and spin_for_wake(tls):
            result = wait.poll()
        return result if result is not NOT_YET else park_for(wait, tls, deadline)
    finally:
        end_wait(wait)


cdef bint spin_for_wake(ThreadLocal tls) noexcept:
    """Much of what is waited for ends in less time than parking takes. Returns whether the thread was woken."""
    policy.on_wait(&scheduler)
    if not cpus.has_spare(&scheduler.cpus, tls.worker != NULL):
        return False
    cdef void* thread = policy.detach(&scheduler, True)
    cdef bint woken = spin.until(parker.has_token, &tls.parker, tuning.SPIN)
    if woken:
        parker.park(&tls.parker, 0)  # uses up the token
    policy.attach(&scheduler, thread, atomics.swap(&tls.woken_for_high, False))
    return woken


cdef void park_thread(ThreadLocal tls, int64_t deadline) noexcept:
    cdef void* thread = policy.detach(&scheduler, True)
    parker.park(&tls.parker, deadline)
    policy.attach(&scheduler, thread, atomics.swap(&tls.woken_for_high, False))


cdef object park_for(Wait wait, ThreadLocal tls, int64_t deadline):
    """Park until the wait ends. The thread also wakes now and then, for signals, refcounts and deadlock checks."""
    cdef Worker* worker = tls.worker
    cdef int64_t interval = tuning.DEADLOCK_INTERVAL
    cdef int allowed, failed_checks = 0
    if worker == NULL:
        interval = tuning.SIGNAL_INTERVAL if get_ident() == main_thread().ident else tuning.BLOCKED_MERGE_INTERVAL
    cdef int64_t check_at = os.now() + interval
    if tls.before_blocking is not None:
        tls.before_blocking()
    if worker != NULL:
        if tls.step != NULL and tls.step.spawned != NULL:
            blocked_at[<size_t>tls.step.spawned] = caller_line()
        worker_loop.begin_blocking(worker)
    try:
        while True:
            result = wait.poll()
            if result is not NOT_YET or os.now() >= deadline:
                return result
            if capi.is_finalizing():
                raise RuntimeError("cannot wait after interpreter shutdown, when no other thread runs")
            if os.now() >= check_at:
                allowed = wait.deadlock_checks(tls) if worker != NULL and deadline == os.FOREVER else 0
                failed_checks = failed_checks + 1 if allowed else 0
                if failed_checks > allowed:
                    raise RuntimeError("this wait would deadlock: every thread that could end it is waiting too")
                check_at = os.now() + interval
            park_thread(tls, min(deadline, check_at))
            PyErr_CheckSignals()
            if capi.FREE_THREADED:
                run_bytecode()
    finally:
        if tls.worker != NULL:
            worker_loop.end_blocking(worker)
            if tls.step != NULL:
                blocked_at.pop(<size_t>tls.step.spawned, None)


cdef object caller_line():
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("fastq._"):
        frame = frame.f_back
    return frame.f_code, frame.f_lineno


cdef bint is_stranded(BaseTask task) noexcept:
    """Whether a task wants a step, and every thread that could give it one is blocked."""
    cdef RunQueue* queue = task.shard.queue.run_queue
    return queue != NULL and state.is_runnable(state.read(&task.state)) and idle.is_starved(queue)


cdef bint run_inline(BaseTask task, ThreadLocal tls) noexcept:
    """Give a task its first step on this worker's stack, if it is unstarted and the worker serves its queue."""
    cdef Worker* worker = tls.worker
    cdef LocalQueue* outer = worker.local
    cdef LocalQueue* local = worker_loop.local_for(worker, task.shard.queue.run_queue)
    if local == NULL or task.kind == NOGIL_WORK or tls.initializer_failed:
        return False
    if tls.step != NULL and tls.step.depth >= tuning.MAX_INLINE_DEPTH or not state.claim_unstarted(&task.state, False):
        return False
    cdef int budget = tls.budget
    worker.local = local
    worker_loop.count_if_stolen(worker)
    step_nested(task, tls, True)
    worker.local = outer
    if worker.active_on != NULL:  # if the task blocked, that left the worker active on the task's queue
        worker_loop.activate(worker, outer.queue)
    tls.budget = budget
    # The task's entry is stale now, and would keep its result alive until the outermost task returns.
    worker_loop.drop_newest_while(local, <bint (*)(word) noexcept nogil><void*>drop_if_stale)
    return True


cdef bint drop_if_stale(word entry) noexcept:
    if entry & run_queue.NOGIL_ENTRY or not is_done(<BaseTask><void*>entry):
        return False
    state.pop(&(<BaseTask><void*>entry).state)
    capi.decref(<PyObject*>entry)
    return True
