# Stepping, cancelling and finishing a task. Uses local, failure, queue and task.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.links as links
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

from asyncio import CancelledError

from fastq._errors import TaskCancelled, explain_missing_loop, needs_a_loop

# What a poll gives, and an await yields to its task, until it is woken.
cdef object NOT_YET = object()
capi.make_immortal(<PyObject*>NOT_YET)

cdef word tracing = False
cdef list tracers = []


cdef inline void enqueue(BaseTask task, int where) noexcept:
    while not task.shard.queue.push(task, where):
        with nogil:  # a wake cannot be refused, and the workers are freeing memory
            system.nap(system.MS)


cdef inline void wake_task(BaseTask task, int where) noexcept:
    if state.wake(&task.state) == state.PUSH:
        enqueue(task, where)


cdef inline void leave_room(BaseTask task) noexcept:
    if task.traits & COUNTED:
        task.traits &= ~COUNTED
        queue_of(task).room.give()


cdef inline PyObject* enter_context(BaseTask task, Local here) noexcept:
    """Lend the task this thread's idle Context, with the task's variables in it. NULL on error."""
    cdef PyObject* context = task.context
    cdef PyObject** variables
    if not capi.PyContext_CheckExact(context):
        context = here.context if here.context != NULL else capi.PyContext_New()
        if context == NULL:
            return NULL
        here.context = NULL
        variables = capi.context_vars(context)
        variables[0], task.context = task.context, variables[0]
    capi.PyContext_Enter(context)
    return context


cdef inline void exit_context(BaseTask task, Local here, PyObject* context) noexcept:
    cdef PyObject** variables = capi.context_vars(context)
    capi.PyContext_Exit(context)
    if task.context == context:
        return
    if capi.refcount(context) > 1:  # a Token will want to see the same Context again
        capi.decref(task.context)
        task.context = context
        return
    variables[0], task.context = task.context, variables[0]
    if here.context == NULL:
        here.context = context
    else:
        capi.decref(context)


cdef inline PyObject* call_work(BaseTask task) noexcept:
    if task.kind == CALL_TUPLE:
        return capi.PyObject_Call(task.callee, task.args[0], task.args[1])
    return capi.PyObject_Vectorcall(task.callee, task.args, task.kind, NULL)


cdef int throw_in(work, error, PyObject** out) except -1:
    throw = getattr(work, "throw", None)
    if throw is None:
        raise error
    try:
        result, how = throw(error), capi.PYGEN_NEXT
    except StopIteration as stop:
        result, how = stop.value, capi.PYGEN_RETURN
    out[0] = new_reference(result)
    return how


cdef inline PyObject* new_reference(value) noexcept:
    capi.incref(<PyObject*>value)
    return <PyObject*>value


cdef int become_coroutine(BaseTask task, coroutine) except -1:
    claim_coroutine(coroutine)
    task.work = coroutine
    task.kind = COROUTINE
    drop_args(task)
    return 0


cdef int advance(BaseTask task, bint first, PyObject** out) except -1:
    """Run the work up to its end or next suspension. Like PyIter_Send."""
    cdef int how
    if task.kind <= CALL_TUPLE:
        out[0] = call_work(task)
        if out[0] == NULL:
            return capi.PYGEN_ERROR
        if not capi.has_await(out[0]) or task.traits & VERBATIM or not is_coroutine(<object>out[0]):
            return capi.PYGEN_RETURN
        become_coroutine(task, capi.steal(out[0]))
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


cdef void step(BaseTask task, Local here, bint first, int where) noexcept:
    """Give one step to a task that the caller has claimed. where is TAIL if a take follows at once."""
    cdef PyObject* out = NULL
    cdef int how = capi.PYGEN_ERROR
    cdef int64_t start = system.now() if atomics.load_relaxed(&tracing) else 0
    cdef Step frame = Step(<PyObject*>task, NULL, NULL, here.step, 0)
    if here.step != NULL:
        frame.spawned = here.step.spawned
        frame.depth = here.step.depth + 1
    if task.traits & HELD:
        frame.spawned = <PyObject*>task
    leave_room(task)
    if task.traits & VERBATIM and here.initial_vars != NULL:
        capi.incref(here.initial_vars)
        capi.decref(task.context)
        task.context = here.initial_vars

    frame.context = enter_context(task, here)
    if frame.context != NULL:
        here.step = &frame
        here.budget = BUDGET
        how = (<Advance>advance)(task, first, &out)
        here.step = frame.outer
        exit_context(task, here, frame.context)
    error = capi.take_error() if how == capi.PYGEN_ERROR else None
    if start:
        record_step(task, start, system.now(), system.thread_id())

    if how == capi.PYGEN_RETURN:
        finish(task, here, out, 0, where)
    elif how == capi.PYGEN_ERROR:
        finish_with_error(task, here, error)
    else:
        if state.suspend(&task.state, out == <PyObject*>None) == state.PUSH:
            enqueue(task, where)
        capi.decref(out)


# Calling through this type leaves an exception raised, for step to take, instead of propagating it.
ctypedef int (*Advance)(BaseTask, bint, PyObject**) noexcept


cdef void record_step(BaseTask task, int64_t start, int64_t end, int64_t thread) noexcept:
    for tracer in tracers[:]:
        call_logged(tracer, (label_text(task.label), queue_of(task).name, start, end, thread))


def is_tracing():
    return atomics.load_relaxed(&tracing) != 0


def set_tracers(new):
    """Each is called with the (name, queue, start, end, thread) of every step."""
    tracers[:] = new
    atomics.store(&tracing, len(new))


cdef void finish_with_error(BaseTask task, Local here, error) noexcept:
    cdef uint32_t how = state.FAILED
    outcome = None
    if task.kind == COROUTINE and type(error) is RuntimeError:
        call_logged(explain_missing_loop, error)
    try:
        if task.traits & VERBATIM:
            outcome = new_failure(error, task.label)
        elif isinstance(error, CancelledError) or isinstance(error, TaskCancelled) and has(task, state.CANCEL):
            how = state.CANCELLED
        else:
            outcome = new_failure(raisable(error), task.label)
    except BaseException:
        how = state.CANCELLED  # its waiters must still hear of its end
    finish(task, here, new_reference(outcome), how, BACK)


cdef inline void count_outcome(BaseTask task, crew.Worker* worker, uint32_t how) noexcept nogil:
    cdef bint mine = worker != NULL and worker.lane.queue == task.shard.queue.run
    cdef runqueue.Tally* tally = &worker.lane.tally if mine else &task.shard.queue.tally
    cdef word* counter = &tally.completed if how == 0 else &tally.failed if how == state.FAILED else &tally.cancelled
    if mine:
        atomics.bump(counter)
    else:
        atomics.add(counter, 1)


cdef void finish(BaseTask task, Local here, PyObject* outcome, uint32_t how, int where) noexcept:
    """End a task that the caller has claimed. Steals outcome. The task may be freed on return."""
    cdef bint held = task.traits & HELD
    drop_inputs(task)
    if task.traits & UNTRACKED and capi.PyObject_IS_GC(outcome) or task.traits & VERBATIM:
        capi.PyObject_GC_Track(<void*>task)
    task.work = <object>outcome
    capi.decref(outcome)
    if not capi.created_here(<PyObject*>task):
        capi.hand_over(outcome)
    count_outcome(task, here.worker, how)
    announce(task, state.finish(&task.state, how) | how, held, where)


cdef inline void announce(BaseTask task, uint32_t old, bint held, int where) noexcept:
    """Do what a task's end calls for, given its state just before."""
    cdef PyObject* last = NULL
    if old & state.FAILED and old & state.DETACHED:
        (<Failure>task.work).report()
    if old & state.WAITED:
        last = wake_all_but_last(task)
    if held and not old & state.QUEUED:
        capi.decref(<PyObject*>task)  # before the wake, so that the waiter's handle is the last
    if last != NULL and isinstance(<object>last, BaseTask):
        wake_task(<BaseTask>last, where | NEAR)
        capi.decref(last)
    else:
        wake_and_drop(last)


cdef PyObject* wake_all_but_last(BaseTask task) noexcept:
    cdef PyObject* last = NULL
    cdef PyObject* waker
    cdef Waiter* waiter
    cdef bint more = True
    while more:
        waker = NULL
        sync.guard(&task.lock)
        waiter = <Waiter*>task.waiters
        if waiter != NULL:
            links.remove(&task.waiters, &waiter.link)
            waker = (<Wakeable>waiter.waker).heed(task)
            if waker != NULL:
                capi.incref(waker)
        more = task.waiters != NULL
        sync.unguard(&task.lock)
        if waker != NULL:
            wake_and_drop(last)
            last = waker
    return last


cdef void abandon(BaseTask task, error) noexcept:
    """End a claimed task without another step: with error, or as cancelled if that is None."""
    leave_room(task)
    if task.kind == COROUTINE or task.kind == AWAITABLE:
        close_logged(task.work)
    elif task.kind == NATIVE:
        (<NativeTask>task).settled = True
    if error is None:
        finish(task, local(), new_reference(None), state.CANCELLED, BACK)
    else:
        finish_with_error(task, local(), error)


cdef bint cancel_unstarted(BaseTask task) noexcept:
    if not state.claim_unstarted(&task.state, True):
        return False
    abandon(task, None)
    return True


cdef bint cancel_task(BaseTask task, uint32_t unless) noexcept:
    """unless is CANCEL for a cancellation that is being passed on, which must not disturb a clean-up."""
    if cancel_unstarted(task):
        return True
    if not state.request_throw(&task.state, state.CANCEL, unless):
        return False
    deliver_cancel(task)
    return True


cdef void deliver_cancel(BaseTask task) noexcept:
    queue_of(task).tell_cancelled(task)
    wake_task(task, BACK)
