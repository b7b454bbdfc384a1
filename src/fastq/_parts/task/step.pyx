# Waking, stepping, finishing and cancelling a task. A step runs it up to its end or its next suspension.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport Metrics
from fastq._parts.sched.worker_loop cimport Worker

from asyncio import CancelledError

from fastq._errors import explain_missing_loop, needs_a_loop


cdef inline void enqueue(BaseTask task, int where) noexcept:
    while not task.shard.queue.push(task, where):
        with nogil:  # a wake cannot be refused, and the workers are freeing memory
            os.sleep(tuning.MEMORY_RETRY)


cdef inline void wake_task(BaseTask task, int where) noexcept:
    if state.wake(&task.state) == state.PUSH:
        enqueue(task, where)


cdef inline void release_capacity(BaseTask task) noexcept:
    if task.flags & COUNTED:
        task.flags &= ~COUNTED
        task.shard.queue.release_capacity()


cdef inline PyObject* call_work(BaseTask task) noexcept:
    if task.kind == CALL_TUPLE:
        return capi.PyObject_Call(task.callee, task.args[0], task.args[1])
    return capi.PyObject_Vectorcall(task.callee, task.args, task.kind, NULL)


cdef int go_on_with(BaseTask task, result) except -1:
    """Make the awaitable that a call returned the task's work, if it should be. Returns whether it did."""
    if not task.goes_on_with(result):
        return False
    claim_coroutine(result)
    task.work = result
    task.kind = COROUTINE
    drop_args(task)
    return True


cdef int advance(BaseTask task, bint first, PyObject** out) except -1:
    """Run the work up to its end or next suspension. Like PyIter_Send."""
    cdef int how
    if task.kind <= CALL_TUPLE:
        out[0] = call_work(task)
        if out[0] == NULL:
            return capi.PYGEN_ERROR
        if not capi.has_await(out[0]):
            return capi.PYGEN_RETURN
        result = capi.steal(out[0])
        if not go_on_with(task, result):
            out[0] = new_reference(result)
            return capi.PYGEN_RETURN
    elif task.kind == AWAITABLE:
        task.work = await_iterator(task.work)
        task.kind = COROUTINE
    if not first and state.take_throw(&task.state):
        how = throw_in(task.work, CancelledError(), out)
    else:
        how = capi.PyIter_Send(<PyObject*>task.work, <PyObject*>None, out)
    while how == capi.PYGEN_NEXT and out[0] != <PyObject*>NOT_YET and out[0] != <PyObject*>None:
        how = throw_in(task.work, needs_a_loop(capi.steal(out[0])), out)
    return how


# Calling through these types leaves an exception raised, for step to take, instead of propagating it.
ctypedef int (*Advance)(BaseTask, bint, PyObject**) noexcept
ctypedef StepFrame* (*PushFrame)(ThreadLocal, PyObject*, bint) noexcept


cdef void step(BaseTask task, ThreadLocal tls, bint first, int where) noexcept:
    """Give one step to a task that the caller has claimed. where is TAIL if the worker takes straight after."""
    cdef PyObject* out = NULL
    cdef int how = capi.PYGEN_ERROR
    cdef int64_t start = trace_start()
    if first:
        release_capacity(task)
        task.on_start()
    cdef StepFrame* frame = (<PushFrame>push_frame)(tls, <PyObject*>task, task.flags & QUEUE_OWNED)
    if frame != NULL:
        frame.context = enter_context(task, tls)
        if frame.context != NULL:
            tls.budget = tuning.AWAIT_BUDGET
            how = (<Advance>advance)(task, first, &out)
            exit_context(task, tls, frame.context)
        pop_frame(tls, frame)
    error = capi.take_error() if how == capi.PYGEN_ERROR else None
    if start:
        record_step(task, start, os.now(), os.thread_id())

    if how == capi.PYGEN_RETURN:
        finish(task, tls, out, 0, where)
    elif how == capi.PYGEN_ERROR:
        if task.kind == COROUTINE and type(error) in (RuntimeError, AttributeError):
            call_logged(explain_missing_loop, error)
        finish_with_error(task, tls, error)
    else:
        if state.suspend(&task.state, out == <PyObject*>None) == state.PUSH:
            enqueue(task, where)
        capi.decref(out)


cdef void step_nested(BaseTask task, ThreadLocal tls, bint first) noexcept:
    """Step a task on top of other code, which may be handling an exception that the task must not see."""
    cdef capi.SavedExcInfo saved
    capi.save_exc_info(&saved)
    step(task, tls, first, BACK)
    capi.restore_exc_info(&saved)


cdef void finish_with_error(BaseTask task, ThreadLocal tls, error) noexcept:
    failure = None
    try:
        failure = task.failure_for(error)
    except BaseException:
        pass  # with no memory for a Failure, its waiters must still hear of its end
    finish(task, tls, new_reference(failure), state.CANCELLED if failure is None else state.FAILED, BACK)


cdef inline void count_outcome(BaseTask task, Worker* worker, uint32_t how) noexcept nogil:
    cdef bint is_local = worker != NULL and worker.local.queue == task.shard.queue.run_queue
    cdef Metrics* counts = &worker.local.metrics if is_local else &task.shard.queue.metrics
    cdef word* counter = &counts.completed if how == 0 else &counts.failed if how == state.FAILED else &counts.cancelled
    if is_local:
        atomics.bump(counter)
    else:
        atomics.add(counter, 1)


cdef void finish(BaseTask task, ThreadLocal tls, PyObject* outcome, uint32_t how, int where) noexcept:
    """End a task that the caller has claimed. Steals outcome. The task may be freed on return."""
    cdef bint is_queue_owned = task.flags & QUEUE_OWNED
    drop_inputs(task)
    if task.flags & UNTRACKED and capi.PyObject_IS_GC(outcome) or task.flags & TRACK_WHEN_DONE:
        capi.PyObject_GC_Track(<void*>task)
    task.work = <object>outcome
    capi.decref(outcome)
    if not capi.is_owned(<PyObject*>task):
        capi.disown(outcome)  # the task, and so its outcome, will be freed on the spawner's thread
    count_outcome(task, tls.worker, how)
    complete(task, state.finish(&task.state, how) | how, is_queue_owned, where)


cdef inline void complete(BaseTask task, uint32_t old, bint is_queue_owned, int where) noexcept:
    """Wake the waiters of a task that has just become DONE, and drop its queue's reference. old is its state before."""
    cdef PyObject* last = NULL
    if old & state.FAILED and old & state.DETACHED:
        (<Failure>task.work).report()
    if old & state.WAITED:
        last = wake_all_but_last(task)
    if is_queue_owned and not old & state.QUEUED:
        capi.decref(<PyObject*>task)  # before the last wake, so that the waiter's handle is the one that frees it
    if last != NULL and isinstance(<object>last, BaseTask):
        wake_task(<BaseTask>last, where | LIFO)
        capi.decref(last)
    else:
        wake_and_drop(last)


cdef PyObject* wake_all_but_last(BaseTask task) noexcept:
    """Returns a reference to the waker that is left, or NULL."""
    cdef PyObject* last = NULL
    cdef PyObject* waker
    cdef bint more = True
    while more:
        spin.lock_object(&task.lock)
        waker = signal_first(&task.waiters, <PyObject*>task)
        more = first_waiter(&task.waiters) != NULL
        spin.unlock_object(&task.lock)
        if waker != NULL:
            wake_and_drop(last)
            last = waker
    return last


cdef void end_claimed(BaseTask task, value, error) noexcept:
    """End a claimed task from outside a step: with error, or with value if that is None."""
    release_capacity(task)
    if error is None:
        finish(task, thread_local(), new_reference(value), 0, BACK)
    else:
        finish_with_error(task, thread_local(), error)


cdef void abandon(BaseTask task, error) noexcept:
    """Close a claimed task's work, and end it: with error, or as cancelled if that is None."""
    release_capacity(task)
    if task.kind == COROUTINE or task.kind == AWAITABLE:
        close_logged(task.work)
    if error is None:
        finish(task, thread_local(), new_reference(None), state.CANCELLED, BACK)
    else:
        finish_with_error(task, thread_local(), error)


cdef bint cancel_unstarted(BaseTask task) noexcept:
    if not state.claim_unstarted(&task.state, True):
        if not queue_of(task).take_back(task):
            return False
        state.mark(&task.state, state.CANCEL)
    abandon(task, None)
    return True


cdef bint cancel_task(BaseTask task, uint32_t unless) noexcept:
    """False if it is done. unless is CANCEL for a cancellation that is passed on, which must not disturb a clean-up."""
    if cancel_unstarted(task):
        return True
    if not state.request_throw(&task.state, state.CANCEL, unless):
        return False
    deliver_cancel(task)
    return True


cdef bint force_task(BaseTask task, uint32_t unless) noexcept:
    state.mark(&task.state, state.FORCE)
    cdef bint was_unfinished = cancel_task(task, unless)
    queue_of(task).on_force(task)
    return was_unfinished


cdef void deliver_cancel(BaseTask task) noexcept:
    queue_of(task).on_cancel(task)
    wake_task(task, BACK)
