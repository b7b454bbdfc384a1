# What shutdown does to many tasks at once. fastq/_runtime/life_cycle.py has the order in which it does it.
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

cimport fastq._parts.task.state as state
cimport fastq._parts.util.spin as spin


def foreground(RuntimeCore runtime not None):
    """The unfinished tasks that are not in the background.

    A task is in the background if it has a flag that says so, or if a background task spawned it and is waiting for it.
    The second can change, so each call works it out afresh, and leaves the answer in the BACKGROUND flag for spawn.
    """
    cdef list tasks = unfinished(runtime), chain
    cdef dict known = {}  # whether a task is in the background, so that no chain of parents is walked twice
    cdef BaseTask task, ancestor, parent
    cdef bint background
    for task in tasks:
        chain, ancestor = [], task
        while ancestor is not None and ancestor not in known and not has(ancestor, IN_BACKGROUND & ~state.BACKGROUND):
            chain.append(ancestor)
            parent = waiting_parent(ancestor)
            if parent is not None:
                known[ancestor] = False  # until shown otherwise, which also ends the walk round a cycle
            ancestor = parent
        background = ancestor is not None and known.get(ancestor, True)  # one that is not known has its own flag
        for ancestor in chain:
            if background:
                known[ancestor] = True
                state.mark(&ancestor.state, state.BACKGROUND)
            elif has(ancestor, state.BACKGROUND):
                state.unmark(&ancestor.state, state.BACKGROUND)
    return [task for task in tasks if not has(task, IN_BACKGROUND)]


cdef BaseTask waiting_parent(BaseTask task):
    """The task that spawned this one, if it is waiting for it unshielded."""
    cdef PyObject* parent = NULL
    spin.lock_object(&task.lock)
    cdef Waiter* waiter = first_waiter(&task.waiters)
    while waiter != NULL and parent == NULL:
        if not waiter.shielded:
            parent = (<Wakeable>waiter.waker).waiting_task()
            if <uintptr_t>parent != task.spawner:
                parent = NULL
        waiter = next_waiter(&task.waiters, waiter)
    result = <BaseTask>parent if parent != NULL else None
    spin.unlock_object(&task.lock)
    return result


def clear_late_flags(RuntimeCore runtime not None):
    """Move the tasks that were spawned while the runtime was DRAINING to the foreground.

    They were kept in the background so that the drain would end. Now that no more can come, shutdown waits for them.
    """
    for task in unfinished(runtime):
        state.unmark(&(<BaseTask>task).state, state.SPAWNED_LATE)


def cancel_together(list tasks not None, bint let_start):
    """Cancel each once. All are asked before any is woken, so none sees the end of another first.

    With let_start, an unstarted task is not cancelled outright. On a thread queue it gets its first step and is
    cancelled at its first await. On a backend it is left for a later round. Remote calls are left to end.
    """
    cdef list asked = [], unstarted = []
    cdef BaseTask task
    for task in tasks:
        if let_start and (<RuntimeQueue>task.shard.queue).is_remote:
            continue
        if has(task, state.STARTED) or let_start and task.shard.queue.run_queue != NULL:
            if state.request_throw(&task.state, state.CANCEL, state.CANCEL):
                asked.append(task)
        elif not let_start:
            unstarted.append(task)
    for task in unstarted:
        cancel_task(task, state.CANCEL)
    for task in asked:
        deliver_cancel(task)


def force_all(list tasks not None):
    for task in tasks:
        force_task(<BaseTask?>task, state.CANCEL)


def wait_for(list tasks not None, timeout):
    """Wait for the last of the tasks, and so on backwards, removing each that is done. False after timeout."""
    deadline = Deadline(timeout)
    while tasks:
        task = <BaseTask?>tasks[len(tasks) - 1]
        # It always gives a timeout, so that a worker does not run the tasks itself, last first.
        remaining = deadline.remaining()
        if not is_done(task) and not block_until_done(task, float("inf") if remaining is None else remaining):
            return False
        tasks.pop()
    return True


def report_failures(RuntimeCore runtime not None):
    for task in failed_tasks(runtime):
        report_failure(task)
