# What shutdown, stats and dump see of tasks. Uses queue, task, step, scheduler, worker and spawn.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uintptr_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.links as links
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word
from fastq._parts.runqueue cimport Lane

cdef struct Census:
    uint32_t mask   # catch the tasks whose state, under this mask,
    uint32_t value  # has this value
    Catch caught
    word queued
    word running


cdef void take_census(BaseQueue queue, Census* census) noexcept:
    cdef links.Link* link
    cdef void* shard
    cdef char* task
    cdef uint32_t now
    for index in range(SHARDS):
        shard = atomics.load_pointer(&queue.shards[index])
        if shard == NULL:
            continue
        sync.guard(&(<Shard>shard).lock)
        link = (<Shard>shard).tasks
        while link != NULL:
            task = <char*>link - <size_t>&(<BaseTask>NULL).registered
            now = state.read(&(<BaseTask><void*>task).state)
            census.queued += state.is_runnable(now)
            census.running += now & (state.RUNNING | state.DONE) == state.RUNNING
            if now & census.mask == census.value:
                catch(&census.caught, <PyObject*>task)
            link = links.after((<Shard>shard).tasks, link)
        sync.unguard(&(<Shard>shard).lock)


cdef list tasks_where(Scheduler scheduler, uint32_t mask, uint32_t value):
    cdef Census census = Census(mask, value, Catch(NULL, 0, 0, False), 0, 0)
    for queue in (scheduler._queues or {}).values():
        take_census(queue, &census)
    return land(&census.caught)


def unfinished(Scheduler scheduler not None):
    """Roughly oldest first."""
    return tasks_where(scheduler, state.DONE, 0)


def report_failures(Scheduler scheduler not None):
    for task in tasks_where(scheduler, state.FAILED, state.FAILED):
        (<BaseTask>task).settle()
        (<Failure>(<BaseTask>task).work).report()


def count_tasks(BaseQueue queue not None):
    """(queued, running, completed, failed, cancelled, stolen)"""
    cdef Census census = Census(0, 1, Catch(NULL, 0, 0, False), 0, 0)
    cdef runqueue.Tally total = runqueue.Tally(0, 0, 0, 0)
    cdef Lane* lane = <Lane*>atomics.load_pointer(&queue.run.lanes) if queue.run != NULL else NULL
    take_census(queue, &census)
    add_tally(&total, &queue.tally)
    while lane != NULL:
        add_tally(&total, &lane.tally)
        lane = lane.next
    return census.queued, census.running, total.completed, total.failed, total.cancelled, total.stolen


cdef void add_tally(runqueue.Tally* total, runqueue.Tally* part) noexcept:
    total.completed += atomics.load_relaxed(&part.completed)
    total.failed += atomics.load_relaxed(&part.failed)
    total.cancelled += atomics.load_relaxed(&part.cancelled)
    total.stolen += atomics.load_relaxed(&part.stolen)


cdef BaseTask waiting_parent(BaseTask task):
    """The task that spawned this one, if it is waiting for it unshielded."""
    cdef PyObject* parent = NULL
    sync.guard(&task.lock)
    cdef links.Link* link = task.waiters
    while link != NULL and parent == NULL:
        if not (<Waiter*>link).shielded:
            parent = (<Wakeable>(<Waiter*>link).waker).waiting_task()
            if <uintptr_t>parent != task.spawner:
                parent = NULL
        link = links.after(task.waiters, link)
    result = <BaseTask>parent if parent != NULL else None
    sync.unguard(&task.lock)
    return result


def foreground(Scheduler scheduler not None):
    """The unfinished tasks that are not in the background."""
    cdef list tasks = unfinished(scheduler), chain
    cdef dict verdicts = {}
    cdef BaseTask task, link
    cdef bint background
    for task in tasks:
        chain, link, background = [], task, False
        while link is not None and link not in verdicts:
            if has(link, IN_BACKGROUND & ~state.BACKGROUND):
                background = True
                break
            chain.append(link)
            link = waiting_parent(link)
            if link is not None:
                verdicts[chain[len(chain) - 1]] = False
        if not background and link is not None:
            background = verdicts[link]
        for link in chain:
            if background:
                verdicts[link] = True
                state.mark(&link.state, state.BACKGROUND)
            elif has(link, state.BACKGROUND):
                state.unmark(&link.state, state.BACKGROUND)
    return [task for task in tasks if not has(task, IN_BACKGROUND)]


def forgive_lateness(Scheduler scheduler not None):
    """What came while it was DRAINING is ordinary work after all."""
    for task in tasks_where(scheduler, state.DONE | state.LATE, state.LATE):
        state.unmark(&(<BaseTask>task).state, state.LATE)


def cancel_together(list tasks not None, bint first_steps):
    """Cancel each once. All are asked before any is woken, so none sees the end of another first."""
    cdef list asked = [], unstarted = []
    cdef BaseTask task
    for task in tasks:
        if has(task, state.STARTED) or first_steps and task.shard.queue.run != NULL:
            if first_steps and task.shard.queue.takes_priority:
                continue  # a call that has been sent may not have started
            if state.request_throw(&task.state, state.CANCEL, state.CANCEL):
                asked.append(task)
        elif not first_steps:
            unstarted.append(task)
    for task in unstarted:
        cancel_task(task, state.CANCEL)
    for task in asked:
        deliver_cancel(task)


def wait_for(list tasks not None, double seconds):
    """Wait for the last of the tasks, and so on backwards, removing each that is done. False if time ran out."""
    cdef int64_t deadline = deadline_after(seconds)
    cdef Join join
    while tasks:
        if not is_done(<BaseTask?>tasks[len(tasks) - 1]):
            join = new_join(tasks[len(tasks) - 1], True)
            join.unwraps = False
            if block(join, (deadline - system.now()) / 1e9) is NOT_YET:
                return False
        tasks.pop()
    return True


def describe(BaseTask task not None, locate):
    """(name, queue, state, place). The place is locate(coroutine) if that is suspended, else (code, line) or None."""
    status, where = describe_state(task), blocked_at.get(<size_t><void*>task)
    if where is not None:
        status = "blocked"
    elif isinstance(task.shard.queue, Engine):
        where = locate((<object>task.shard.queue).frame_of(task))
    elif state.hold(&task.state):
        try:
            where = locate(task.work)
        finally:
            if state.suspend(&task.state, False) == state.PUSH:
                enqueue(task, BACK)
    return label_text(task.label), task.shard.queue.name, status, where
