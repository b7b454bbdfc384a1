# What shutdown, stats and dump see of a runtime's tasks, by walking its queues' registries.
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.task.state as state
cimport fastq._parts.util.links as links
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, Metrics

cdef struct Snapshot:
    bint collects
    RefVector tasks
    word queued
    word running


cdef inline PyObject* task_at(links.Link* link) noexcept:
    return <PyObject*>(<char*>link - <size_t>&(<BaseTask>NULL).registered)


cdef void add_shard_to_snapshot(Shard shard, Snapshot* snapshot) noexcept:
    """It also takes out the tasks that are done, so that no later snapshot pays for handles that are still alive."""
    cdef links.Link* link
    cdef uint32_t now
    spin.lock_object(&shard.lock)
    cdef links.Link* following = shard.tasks
    while following != NULL:
        link, following = following, links.after(shard.tasks, following)
        now = state.read(&(<BaseTask>task_at(link)).state)
        if now & state.DONE:
            links.remove(&shard.tasks, link)
            if now & state.FAILED:
                links.append(&shard.failed, link)
        else:
            snapshot.queued += state.is_runnable(now)
            snapshot.running += now & state.RUNNING != 0
            if snapshot.collects:
                push_ref(&snapshot.tasks, task_at(link))
    spin.unlock_object(&shard.lock)


cdef void add_to_snapshot(BaseQueue queue, Snapshot* snapshot) noexcept:
    for shard in queue.shard_owners[:]:
        add_shard_to_snapshot(shard, snapshot)


def unfinished(RuntimeCore runtime not None):
    """The runtime's tasks that are not done, roughly oldest first."""
    cdef Snapshot snapshot = Snapshot(True, new_ref_vector(), 0, 0)
    for queue in (runtime._queues or {}).values():
        add_to_snapshot(queue, &snapshot)
    return refs_to_list(&snapshot.tasks)


cdef list failed_tasks(RuntimeCore runtime):
    """Those that are still alive."""
    cdef RefVector found = new_ref_vector()
    cdef links.Link* link
    cdef Shard shard
    unfinished(runtime)  # which sorts them out
    for shard in [each for queue in (runtime._queues or {}).values() for each in (<BaseQueue>queue).shard_owners]:
        spin.lock_object(&shard.lock)
        link = shard.failed
        while link != NULL:
            push_ref(&found, task_at(link))
            link = links.after(shard.failed, link)
        spin.unlock_object(&shard.lock)
    return refs_to_list(&found)


def count_tasks(BaseQueue queue not None):
    """(queued, running, completed, failed, cancelled, stolen)"""
    cdef Snapshot snapshot = Snapshot(False, new_ref_vector(), 0, 0)
    cdef Metrics total = Metrics(0, 0, 0, 0)
    cdef LocalQueue* local = NULL
    if queue.run_queue != NULL:
        local = <LocalQueue*>atomics.load_pointer(&queue.run_queue.locals)
    add_to_snapshot(queue, &snapshot)
    add_metrics(&total, &queue.metrics)
    while local != NULL:
        add_metrics(&total, &local.metrics)
        local = local.next
    cdef word waiting = min(queue.count_waiting(), snapshot.running)
    snapshot.queued += waiting
    snapshot.running -= waiting
    return snapshot.queued, snapshot.running, total.completed, total.failed, total.cancelled, total.stolen


cdef void add_metrics(Metrics* total, Metrics* part) noexcept:
    total.completed += atomics.load_relaxed(&part.completed)
    total.failed += atomics.load_relaxed(&part.failed)
    total.cancelled += atomics.load_relaxed(&part.cancelled)
    total.stolen += atomics.load_relaxed(&part.stolen)


def describe(BaseTask task not None, locate):
    """(name, queue, state, place). The place is (code, line) for a task that waits on a thread queue, else None."""
    status, place = describe_state(task), blocked_at.get(<size_t><void*>task)
    if place is not None:
        status = "blocked"
    elif task.shard.queue.run_queue != NULL and state.hold(&task.state):
        try:
            place = locate(task.work)
        finally:
            if state.suspend(&task.state, False) == state.PUSH:
                enqueue(task, BACK)
    return label_text(task.label), task.shard.queue.name, status, place


def task_name(BaseTask task not None):
    """An Executor's future has one too."""
    return label_text(task.label)
