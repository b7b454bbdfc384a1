# What shutdown, stats and dump see of a runtime's tasks, by walking its queues' registries.
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.links as links
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, Metrics

cdef struct Snapshot:
    uint32_t mask   # collect the tasks whose state, under this mask,
    uint32_t value  # has this value
    RefVector tasks
    word queued
    word running


cdef void add_to_snapshot(BaseQueue queue, Snapshot* snapshot) noexcept:
    cdef links.Link* link
    cdef void* shard
    cdef char* task
    cdef uint32_t now
    for index in range(tuning.SHARDS):
        shard = atomics.load_pointer(&queue.shards[index])
        if shard == NULL:
            continue
        spin.lock_object(&(<Shard>shard).lock)
        link = (<Shard>shard).tasks
        while link != NULL:
            task = <char*>link - <size_t>&(<BaseTask>NULL).registered
            now = state.read(&(<BaseTask><void*>task).state)
            snapshot.queued += state.is_runnable(now)
            snapshot.running += now & (state.RUNNING | state.DONE) == state.RUNNING
            if now & snapshot.mask == snapshot.value:
                push_ref(&snapshot.tasks, <PyObject*>task)
            link = links.after((<Shard>shard).tasks, link)
        spin.unlock_object(&(<Shard>shard).lock)


cdef list tasks_where(RuntimeCore runtime, uint32_t mask, uint32_t value):
    cdef Snapshot snapshot = Snapshot(mask, value, new_ref_vector(), 0, 0)
    for queue in (runtime._queues or {}).values():
        add_to_snapshot(queue, &snapshot)
    return refs_to_list(&snapshot.tasks)


def unfinished(RuntimeCore runtime not None):
    """The runtime's tasks that are not done, roughly oldest first."""
    return tasks_where(runtime, state.DONE, 0)


def count_tasks(BaseQueue queue not None):
    """(queued, running, completed, failed, cancelled, stolen)"""
    cdef Snapshot snapshot = Snapshot(0, 1, new_ref_vector(), 0, 0)  # which no task matches
    cdef Metrics total = Metrics(0, 0, 0, 0)
    cdef LocalQueue* local = NULL
    if queue.run_queue != NULL:
        local = <LocalQueue*>atomics.load_pointer(&queue.run_queue.locals)
    add_to_snapshot(queue, &snapshot)
    add_metrics(&total, &queue.metrics)
    while local != NULL:
        add_metrics(&total, &local.metrics)
        local = local.next
    return snapshot.queued, snapshot.running, total.completed, total.failed, total.cancelled, total.stolen


cdef void add_metrics(Metrics* total, Metrics* part) noexcept:
    total.completed += atomics.load_relaxed(&part.completed)
    total.failed += atomics.load_relaxed(&part.failed)
    total.cancelled += atomics.load_relaxed(&part.cancelled)
    total.stolen += atomics.load_relaxed(&part.stolen)


def describe(BaseTask task not None, locate):
    """(name, queue, state, place). The place is locate(coroutine) if that is suspended, else (code, line) or None."""
    status, place = describe_state(task), blocked_at.get(<size_t><void*>task)
    if place is not None:
        status = "blocked"
    elif isinstance(task.shard.queue, Backend):
        place = locate(task.shard.queue.coroutine_of(task))
    elif state.hold(&task.state):
        try:
            place = locate(task.work)
        finally:
            if state.suspend(&task.state, False) == state.PUSH:
                enqueue(task, BACK)
    return label_text(task.label), task.shard.queue.name, status, place
