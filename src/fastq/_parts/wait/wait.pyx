# The awaitable behind every wait. blocking.pyx makes the blocking form from the same object.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin

import warnings
from asyncio import CancelledError

# A wait's phase.
cdef enum:
    FRESH
    BEGUN
    ENDED

# Who has claimed it.
cdef enum:
    AWAITED = 1
    SPAWNED = 2


@cython.no_gc
cdef class Wait(CoreCoroutine):
    """One wait for one thing. It is awaited or blocked on once, and has one waker for life.

    poll is first called with no waker, and then only tries. With one, it also arranges to be woken.
    """

    cdef Wakeable waker
    cdef uint8_t phase
    cdef uint8_t is_polled  # by some thread, at this moment
    cdef uint8_t claimed    # 0, AWAITED or SPAWNED
    cdef uint8_t pinned     # it owns a reference to itself, because a list or heap points into it

    cdef object poll(self):
        """The value, or NOT_YET."""
        return None

    cdef void release(self) noexcept:
        """Leave every list, and pass on whatever was set aside for this wait and not used. Called once."""

    cdef void on_cancel(self) noexcept:
        """The waiter has been cancelled. Called before release."""

    cdef int run_inline(self, ThreadLocal tls) except -1:
        """A worker is about to block. Run the tasks that it waits for on its own stack, where that is allowed."""
        return 0

    cdef BaseTask awaited_task(self):
        """A task without whose end the wait cannot end, or None."""
        return None

    cdef bint is_brief(self) noexcept:
        """Whether it may end so soon that an event loop should spin for it."""
        return False

    cdef BaseQueue polled_queue(self):
        """A queue whose poll may end the wait, or None."""
        return None

    cdef inline bint claim(self, uint8_t how) noexcept:
        return not spin.swap_attached(&self.claimed, how) and self.phase == FRESH

    cdef bint claim_for_task(self) noexcept:
        return self.claim(SPAWNED)

    cdef inline void pin(self) noexcept:
        if not self.pinned:
            self.pinned = True
            capi.incref(<PyObject*>self)

    cdef inline void wait_in(self, WaitList* waiters, Waiter* waiter) noexcept:
        """Under its lock, join a wait list, unless the wait is only trying or is in it already."""
        if self.waker is not None and not is_listed(waiter):
            self.pin()
            # If it was signalled, it was first, and another got in ahead of it. It keeps its place.
            add_waiter(waiters, waiter, <PyObject*>self.waker, waiter.signalled)

    def __dealloc__(self):
        if self.phase == FRESH:
            warn_never_awaited(type(self))

    def __await__(self):
        if not self.claim(AWAITED):
            raise RuntimeError("this fastq awaitable has been awaited already")
        return self

    def __iter__(self):
        return self

    def __next__(self):  # api/slots.pyx puts wait_next in its slot
        return send_to(self)

    def send(self, _value):
        return send_to(self)

    def throw(self, error, value=None, _traceback=None):
        error = exception_from(error, value)
        begin_poll(self)
        if self.phase != ENDED and isinstance(error, CancelledError):
            self.on_cancel()
        end_wait(self)
        raise error

    def close(self):
        begin_poll(self)
        end_wait(self)


cdef object exception_from(error, value):
    """What a coroutine's throw is to raise, in either form of its arguments."""
    return value if isinstance(value, BaseException) else error() if isinstance(error, type) else error


cdef void warn_never_awaited(kind) noexcept:
    warnings.warn(f"fastq's {kind.__name__.lower()}() was never awaited", RuntimeWarning, 1)


cdef inline int begin_poll(Wait wait) except -1:
    """Keep other threads out of a wait, until end_poll or end_wait."""
    if spin.swap_attached(&wait.is_polled, True):
        raise RuntimeError("this fastq awaitable is being awaited already")
    return 0


cdef inline void end_poll(Wait wait) noexcept:
    atomics.store8_release(&wait.is_polled, False)


cdef inline void end_wait(Wait wait) noexcept:
    """Release the wait, drop its waker and its pin, and end the poll. The caller must hold a reference of its own."""
    if wait.phase != ENDED:
        wait.phase = ENDED
        wait.release()
        wait.waker = None
        if wait.pinned:
            capi.decref(<PyObject*>wait)
    end_poll(wait)


cdef inline bint must_yield(ThreadLocal tls) noexcept:
    """Whether an await should yield even if it is ready: to be fair, or to be cancelled."""
    tls.budget -= 1
    if tls.budget < 0:
        return True
    # Only a task that has been cancelled pays for finding the current step.
    if tls.frames == NULL or tls.frames.next == NULL and not has(<BaseTask>tls.frames.task, state.THROW):
        return False
    cdef StepFrame* frame = current_step(tls)
    return frame != NULL and has(<BaseTask>frame.task, state.THROW)


cdef inline object awaiting_loop(StepFrame* frame):
    """The asyncio loop that drives the running coroutine, or None if the current step's task does."""
    # An asyncio task always enters a context of its own, so the same context means that none is on top.
    if frame != NULL and frame.context == capi.current_context():
        return None
    loop = running_loop()
    if loop is None and frame == NULL:
        raise RuntimeError("fastq's awaitables work in fastq tasks, under block_on and in asyncio tasks")
    return loop


cdef inline Wakeable current_waker(ThreadLocal tls):
    cdef StepFrame* frame = current_step(tls)
    loop = awaiting_loop(frame)
    return <Wakeable>frame.task if loop is None else new_loop_waker(tls, loop)


cdef int wait_send(Wait wait, PyObject* _value, PyObject** out) except -1:
    """The am_send slot."""
    cdef ThreadLocal tls
    cdef bint suspends = False
    out[0] = NULL
    begin_poll(wait)
    try:
        result = NOT_YET
        if wait.waker is None:
            if wait.phase == ENDED:
                raise RuntimeError("this fastq awaitable has been awaited already")
            tls = thread_local()
            if wait.phase == FRESH:
                wait.phase = BEGUN
                if atomics.load8_relaxed(&wait.claimed) != SPAWNED and must_yield(tls):
                    tls.budget = tuning.AWAIT_BUDGET
                    suspends = True
                    out[0] = new_reference(None)
                    return capi.PYGEN_NEXT
            result = wait.poll()
            if result is NOT_YET:
                wait.waker = current_waker(tls)
        if result is NOT_YET:
            result = wait.poll()
        if result is not NOT_YET:
            out[0] = new_reference(result)
            return capi.PYGEN_RETURN
        if type(wait.waker) is LoopWaker:
            result = (<LoopWaker>wait.waker).suspend(wait.is_brief(), wait.polled_queue())
        suspends = True
        out[0] = new_reference(result)
        return capi.PYGEN_NEXT
    finally:
        if suspends:
            end_poll(wait)
        else:
            end_wait(wait)


cdef PyObject* wait_next(Wait wait) except? NULL:
    """The tp_iternext slot."""
    cdef PyObject* out
    if wait_send(wait, NULL, &out) == capi.PYGEN_NEXT:
        return out
    capi.stop_iteration(out)
    return NULL


cdef object send_to(Wait wait):
    cdef PyObject* out
    if wait_send(wait, NULL, &out) == capi.PYGEN_NEXT:
        return capi.steal(out)
    raise StopIteration(capi.steal(out))
