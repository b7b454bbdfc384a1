# All of the core's state that a fork resets.


def after_fork():
    """Call in the child, where only this thread is left. The runtimes then build new queues."""
    global generation, driver_runs
    cdef ThreadLocal tls = thread_local()
    generation += 1
    tls.worker = tls.runtime = NULL
    tls.foreign_task = tls.before_blocking = None
    tls.must_not_block = False
    scheduler.gil.high_waiters = scheduler.cpus.awake = scheduler.cpus.spinning = 0
    driver_runs = False
    driver.parker = 0
    registered_groups.clear()
