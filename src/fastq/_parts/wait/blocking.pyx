# The blocking form of a wait, and what a worker does so that its queues go on while it blocks.
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.cpus as cpus
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.parker as parker
cimport fastq._parts.util.spin as spin
from fastq._parts.sched.worker_loop cimport Worker

import sys

cdef dict blocked_at = {}  # the code and line of each task that is in a blocking wait, by its address, for dump


cdef inline int check_may_block(ThreadLocal tls) except -1:
    if tls.must_not_block:
        raise RuntimeError("a blocking fastq call would stop this queue's own thread; await instead")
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
        if (queue := wait.polled_queue()) is not None and (result := poll_for(wait, queue)) is not NOT_YET:
            return result
        wait.waker = tls
        result = wait.poll()  # this one registers the waker
        if result is NOT_YET and tls.worker != NULL and timeout is None:
            wait.run_inline(tls)
            result = wait.poll()
        if result is NOT_YET and (queue is None or queue.has_spare_cpu()) and spin_for_wake(tls):
            result = wait.poll()
        if result is not NOT_YET:
            return result
        with threading_unlocked():
            return park_for(wait, tls, deadline)
    finally:
        end_wait(wait)


cdef object poll_for(Wait wait, BaseQueue queue):
    for _ in range(tuning.MAX_POLLS):
        if not queue.poll(True):
            break
        if (result := wait.poll()) is not NOT_YET:
            return result
    return NOT_YET


cdef bint spin_for_wake(ThreadLocal tls) noexcept:
    """Much of what is waited for ends in less time than parking takes. Returns whether the thread was woken."""
    policy.on_wait(&scheduler)
    if not cpus.has_spare(&scheduler.cpus, tls.worker != NULL):
        return False
    if cpus.is_trickle(&scheduler.cpus, &tls.found_parked_at) or not spin.pays(&tls.spins):
        return False
    cdef void* thread = policy.detach(&scheduler, True)
    cdef bint woken = spin.instead_of_parking(&tls.spins, parker.has_token, &tls.parker)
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
    cdef PyObject* task = spawned_task(tls)
    cdef DeadlockCheck check = DeadlockCheck(0, False)
    if worker == NULL:
        interval = tuning.SIGNAL_INTERVAL if is_main_thread() else tuning.BLOCKED_MERGE_INTERVAL
    cdef int64_t check_at = os.now() + interval
    if tls.before_blocking is not None:
        tls.before_blocking()
    if worker != NULL:
        if task != NULL:
            blocked_at[<size_t>task] = caller_line()
        worker_loop.begin_blocking(worker)
    try:
        while True:
            result = wait.poll()
            if result is not NOT_YET or os.now() >= deadline:
                return result
            if capi.is_finalizing():
                raise RuntimeError("cannot wait after interpreter shutdown, when no other thread runs")
            if os.now() >= check_at:
                if tls.worker != NULL:
                    check_progress(&check, worker, wait.awaited_task() if deadline == os.FOREVER else None)
                check_at = os.now() + interval
            park_thread(tls, min(deadline, check_at))
            PyErr_CheckSignals()
            if capi.FREE_THREADED:
                run_bytecode()
    finally:
        if tls.worker != NULL:
            worker_loop.end_blocking(worker)
            blocked_at.pop(<size_t>task, None)
            if awaited_by:
                awaited_by.pop(<size_t>worker, None)


cdef object caller_line():
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("fastq._"):
        frame = frame.f_back
    return frame.f_code, frame.f_lineno
