# All of the core's state that a fork resets.
from cpython.pythread cimport PyThread_get_thread_ident

from queue import SimpleQueue


def after_fork():
    """Call in the child, where only this thread is left. The runtimes then build new queues."""
    global generation, main_thread_id, driver_runs, deferred_stack, waiting_calls, callback_threads
    cdef ThreadLocal tls = thread_local()
    generation += 1
    tls.worker = tls.runtime = NULL
    tls.foreign_task = tls.before_blocking = None
    tls.must_not_block = tls.is_niced = False
    main_thread_id = PyThread_get_thread_ident()
    scheduler.gil.high_waiters = scheduler.cpus.awake = scheduler.cpus.spinning = 0
    driver_runs = False
    driver.parker = 0
    registered_groups.clear()
    thread_requests.clear()
    awaited_by.clear()
    # What was left for other threads to do is the parent's to do.
    deferred_stack, waiting_calls, callback_threads = NULL, SimpleQueue(), 0
