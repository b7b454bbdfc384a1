# Running a task on the stack of the worker that joins it, which is far quicker than blocking.
#
# The task must not fail for being there. So it gets the recursion limit afresh and nearly all of the stack, sees no
# exception that is being handled, and is left to another thread if an event loop is running on this one.
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue
from fastq._parts.sched.worker_loop cimport Worker


cdef inline size_t stack_used(ThreadLocal tls) noexcept:
    return tls.stack_base - os.stack_position()


cdef bint run_inline(BaseTask task, ThreadLocal tls) noexcept:
    """Give an unstarted task its first step on this worker's stack, if that is allowed. Returns whether it did."""
    if tls.frames != NULL and tls.frames.depth >= tuning.MAX_INLINE_DEPTH:
        return False
    if stack_used(tls) > tls.stack_size // tuning.INLINE_STACK_SHARE:
        return False
    if capi.asyncgen_hook() != <PyObject*>tls.asyncgen_hook:  # every event loop sets its own while it runs
        return False
    return step_inline(task, tls)


cdef bint step_inline(BaseTask task, ThreadLocal tls) noexcept:
    """The same, however deep the stack is."""
    cdef Worker* worker = tls.worker
    cdef LocalQueue* outer = worker.local
    cdef LocalQueue* local = worker_loop.local_for(worker, task.shard.queue.run_queue)
    if local == NULL or task.kind == NOGIL_WORK or tls.initializer_failed:
        return False
    if not state.claim_unstarted(&task.state, False):
        return False
    cdef int budget = tls.budget
    worker.local = local
    worker_loop.count_if_stolen(worker)
    cdef int depth = capi.swap_depth(tls.base_depth)
    step_nested(task, tls, True)
    capi.swap_depth(depth)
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
