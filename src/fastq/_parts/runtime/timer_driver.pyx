# The one background thread of the process. It fires timers, and does what needs the GIL for threads that cannot take
# it: starting workers, and deferred work. It runs no callbacks.
# It lives while a runtime is running or a timer is pending.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.parker as parker
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

# Work that a detached thread leaves to the driver. It lives inside the object that it is for.
cdef struct Deferred:
    Deferred* next
    void* argument
    void (*run)(void* argument) noexcept

cdef parker.DeadlineParker driver
cdef word driver_runs = False
cdef word retry_threads_at = 0
cdef list registered_groups = []
cdef void* deferred_stack = NULL
cdef spin.Lock deferred_pop_lock = 0


cdef inline int start_driver() except -1:
    if not atomics.load(&driver_runs) and not atomics.swap(&driver_runs, True):
        start_thread(None, run_driver, forget_driver)
    return 0


cdef void forget_driver() noexcept:
    atomics.store(&driver_runs, False)


cdef void replace_driver() except *:
    """A finalizer is about to block the driver's thread, so another takes over."""
    start_thread(None, run_driver)
    thread_local().before_blocking = None


cdef void run_driver() except *:
    cdef ThreadLocal tls = thread_local()
    cdef void* thread
    cdef int64_t deadline, exit_at = 0
    tls.before_blocking = replace_driver
    while True:
        fulfil_thread_requests()
        start_wanted_threads()
        run_deferred()
        deadline = fire_timers(timer_now())
        run_bytecode()
        tend_callback_threads()
        if tls.before_blocking is None:  # it has been replaced, or this is the child of a fork
            return
        if deadline != os.FOREVER or registered_groups or not waiting_calls.empty():
            exit_at = os.now() + tuning.DRIVER_KEEP_ALIVE
            if deadline != os.FOREVER:
                parker.unpark_at(&driver, next_look(deadline))
        elif os.now() < exit_at:
            parker.unpark_at(&driver, exit_at)
        elif driver_may_exit():
            return
        else:
            continue
        thread = policy.detach(&scheduler, False)
        parker.park_until_due(&driver)
        policy.attach(&scheduler, thread, False)


cdef bint driver_may_exit() noexcept:
    # Whoever needs the driver publishes why and then reads the flag; this clears the flag and then looks.
    atomics.store(&driver_runs, False)
    if not registered_groups and fire_timers(0) == os.FOREVER:
        return True
    return atomics.swap(&driver_runs, True)  # which is True if another thread has started a driver meanwhile


cdef void start_wanted_threads() noexcept:
    cdef word retry_at = atomics.load(&retry_threads_at)
    cdef bint retries = retry_at and os.now() >= retry_at and atomics.swap(&retry_threads_at, 0)
    cdef WorkerGroupCore group
    if retry_at and not retries:
        parker.unpark_at(&driver, retry_at)
    for group in registered_groups[:]:
        if retries:
            idle.notify_if_work(&group.shared)  # case E of sched/idle.pxd
        while atomics.load(&group.shared.wanted_threads):
            atomics.add(&group.shared.wanted_threads, -1)
            try:
                group.start_reserved(False)
            except Exception:
                pass  # the group has asked for a retry, and the work waits for that or for another worker


cdef void retry_threads_soon() noexcept:
    cdef int64_t time = os.now() + tuning.THREAD_RETRY
    atomics.store(&retry_threads_at, time)
    parker.unpark_at(&driver, time)


def register_group(WorkerGroupCore group not None):
    """Have the driver start the group's threads when they are wanted."""
    registered_groups.append(group)
    parker.unpark_at(&driver, 0)  # the group may have asked for one already, in vain
    start_driver()


def unregister_group(WorkerGroupCore group not None):
    run_deferred()  # so that nothing is left of the group's tasks when its runtime has stopped
    try:
        registered_groups.remove(group)
    except ValueError:
        pass
    parker.unpark_at(&driver, 0)


cdef void defer(Deferred* work, bint is_awaited) noexcept nogil:
    work.next = <Deferred*>atomics.load_pointer(&deferred_stack)
    while not atomics.cas_pointer(&deferred_stack, &work.next, work):
        pass
    parker.unpark_at(&driver, 0 if is_awaited else os.now() + tuning.DEFER_DELAY)


cdef void run_deferred() noexcept:
    cdef Deferred* work
    while True:  # one at a time, so that a driver that takes over finds the rest
        spin.lock_object(&deferred_pop_lock)  # with one popper at a time, the top cannot leave and come back
        work = <Deferred*>atomics.load_pointer(&deferred_stack)
        while work != NULL and not atomics.cas_pointer(&deferred_stack, &work, work.next):
            pass
        spin.unlock_object(&deferred_pop_lock)
        if work == NULL:
            return
        work.run(work.argument)
