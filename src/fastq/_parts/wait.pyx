# The awaitable behind every wait, and its blocking form. Uses local, task and step.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.gil as gil
cimport fastq._parts.shyness as shyness
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system

import warnings
from asyncio import CancelledError
from collections.abc import Coroutine
from inspect import isawaitable
from threading import get_ident, main_thread
from types import GeneratorType
from weakref import WeakKeyDictionary

from fastq._errors import log_error

cdef object claims = WeakKeyDictionary()  # of the coroutines that have no field to mark

cdef enum:
    FRESH
    BEGUN
    ENDED

cdef enum:
    AWAITED = 1
    SPAWNED = 2

cdef enum:  # nanoseconds between looks at what no wake announces
    SIGNAL_INTERVAL = 40_000_000
    DEADLOCK_INTERVAL = 500_000_000


@cython.no_gc
cdef class Wait(Wakeable):
    """One wait for one thing. It is awaited or blocked on once, and has one waker for life.

    poll is first called with no waker, and then only tries. With one, it also arranges to be woken.
    """

    cdef Wakeable waker
    cdef uint8_t phase
    cdef uint8_t driven   # by some thread, at this moment
    cdef uint8_t claimed  # 0, AWAITED or SPAWNED
    cdef uint8_t pinned   # it owns a reference to itself, because a list or heap points into it

    cdef object poll(self):
        """The value, or NOT_YET."""
        return None

    cdef void release(self) noexcept:
        """Leave every list, and pass on whatever was set aside for this wait and not used. Called once."""

    cdef void on_cancel(self) noexcept:
        """The waiter has been cancelled. Called before release."""

    cdef int assist(self, Local here) except -1:
        """Before a worker blocks, run on its own stack what it waits for."""
        return 0

    cdef int patience(self, Local here) except -1:
        """How many looks in a row may find that no thread is left for what it needs. 0 if one is."""
        return 10 if here.worker != NULL and is_starved(here.worker.lane.queue) else 0

    cdef bint is_brief(self) noexcept:
        """Whether an event loop may do well to spin for it."""
        return False

    cdef inline bint claim(self, uint8_t how) noexcept:
        cdef uint8_t old = self.claimed if capi.GIL else atomics.swap8(&self.claimed, how)
        if capi.GIL:
            self.claimed = how
        return not old and self.phase == FRESH

    cdef inline void pin(self) noexcept:
        if not self.pinned:
            self.pinned = True
            capi.incref(<PyObject*>self)

    def __dealloc__(self):
        if self.phase == FRESH:
            warn_never_awaited(type(self))

    def __await__(self):
        if not self.claim(AWAITED):
            raise RuntimeError("this fastq awaitable has been awaited already")
        return self

    def __iter__(self):
        return self

    def __next__(self):  # types.pyx puts wait_next in its slot
        return send_to(self)

    def send(self, _value):
        return send_to(self)

    def throw(self, error, value=None, _traceback=None):
        error = value if isinstance(value, BaseException) else error() if isinstance(error, type) else error
        take_wheel(self)
        if self.phase != ENDED and isinstance(error, CancelledError):
            self.on_cancel()
        end_wait(self)
        raise error

    def close(self):
        take_wheel(self)
        end_wait(self)


cdef void warn_never_awaited(kind) noexcept:
    warnings.warn(f"fastq's {kind.__name__.lower()}() was never awaited", RuntimeWarning, 1)


cdef inline int take_wheel(Wait wait) except -1:
    if wait.driven if capi.GIL else atomics.swap8(&wait.driven, True):
        raise RuntimeError("this fastq awaitable is being awaited already")
    if capi.GIL:
        wait.driven = True
    return 0


cdef inline void end_wait(Wait wait) noexcept:
    """Also lets go of the wheel."""
    if wait.phase != ENDED:
        wait.phase = ENDED
        wait.release()
        wait.waker = None
        if wait.pinned:
            capi.decref(<PyObject*>wait)
    atomics.store8_release(&wait.driven, False)


cdef inline bint must_yield(Local here) noexcept:
    """Whether an await should yield even if it is ready: to be fair, or to be cancelled."""
    here.budget -= 1
    return here.budget < 0 or here.step != NULL and has(<BaseTask>here.step.task, state.THROW)


cdef inline object driving_loop(Local here):
    """The asyncio loop that drives the running coroutine, or None if here.step does."""
    # An asyncio task always enters a context of its own, so the same context means that none is on top.
    if here.step != NULL and here.step.context == capi.current_context():
        return None
    loop = running_loop()
    if loop is None and here.step == NULL:
        raise RuntimeError("fastq's awaitables work in fastq tasks, under block_on and in asyncio tasks")
    return loop


cdef inline Wakeable current_waker(Local here):
    loop = driving_loop(here)
    return <Wakeable>here.step.task if loop is None else new_loop_waker(here, loop)


cdef int wait_send(Wait wait, PyObject* _value, PyObject** out) except -1:
    """The am_send slot."""
    cdef Local here
    cdef bint suspends = False
    out[0] = NULL
    take_wheel(wait)
    try:
        result = NOT_YET
        if wait.waker is None:
            if wait.phase == ENDED:
                raise RuntimeError("this fastq awaitable has been awaited already")
            here = local()
            if wait.phase == FRESH:
                wait.phase = BEGUN
                if atomics.load8_relaxed(&wait.claimed) != SPAWNED and must_yield(here):
                    here.budget = BUDGET
                    suspends = True
                    out[0] = new_reference(None)
                    return capi.PYGEN_NEXT
            result = wait.poll()
            if result is NOT_YET:
                wait.waker = current_waker(here)
        if result is NOT_YET:
            result = wait.poll()
        if result is not NOT_YET:
            out[0] = new_reference(result)
            return capi.PYGEN_RETURN
        if type(wait.waker) is LoopWaker:
            result = (<LoopWaker>wait.waker).suspend(wait.is_brief())
        suspends = True
        out[0] = new_reference(result)
        return capi.PYGEN_NEXT
    finally:
        if suspends:
            atomics.store8_release(&wait.driven, False)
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


cdef inline int check_may_block(Local here) except -1:
    if here.guest is not None:
        raise RuntimeError("a blocking fastq call would stop this LoopQueue or ExecutorQueue; await instead")
    return 0


cdef object block(Wait wait, timeout):
    """The value, or NOT_YET after timeout."""
    cdef Local here
    cdef int64_t deadline
    try:
        wait.phase = BEGUN
        deadline = deadline_after(timeout)
        result = wait.poll()
        if result is not NOT_YET or timeout is not None and timeout <= 0:
            return result
        here = local()
        check_may_block(here)
        wait.waker = here
        result = wait.poll()
        if result is NOT_YET and here.worker != NULL and timeout is None:
            wait.assist(here)
            result = wait.poll()
        return result if result is not NOT_YET else park_for(wait, here, deadline)
    finally:
        end_wait(wait)


cdef object park_for(Wait wait, Local here, int64_t deadline):
    cdef int64_t interval = DEADLOCK_INTERVAL
    cdef int64_t look_at = 0
    cdef int patience, starved = 0
    cdef bint waiting = False
    shyness.hurry(&machine)
    if spin_for_token(here):
        result = wait.poll()
        if result is not NOT_YET:
            return result
    if here.worker == NULL:
        # A signal that the OS gives to another thread does not end the main thread's sleep.
        interval = SIGNAL_INTERVAL if get_ident() == main_thread().ident else 60 * system.SECOND
    try:
        waiting = begin_waiting(here)
        while True:
            result = wait.poll()
            if result is not NOT_YET or system.now() >= deadline:
                return result
            if capi.is_finalizing():
                raise RuntimeError("cannot wait after interpreter shutdown, when no other thread runs")
            if system.now() >= look_at:
                patience = wait.patience(here) if look_at and waiting and deadline == system.FOREVER else 0
                starved = starved + 1 if patience else 0
                if starved > patience:
                    raise RuntimeError("this wait would deadlock: every thread that could end it is waiting too")
                look_at = system.now() + interval
            park(here, min(deadline, look_at))
            PyErr_CheckSignals()
            if not capi.GIL:
                run_bytecode()
    finally:
        if waiting:
            end_waiting(here)


cdef void park(Local here, int64_t deadline) noexcept:
    cdef capi.PyThreadState* thread = gil.detach_to_wait(&machine)
    sync.park(&here.parker, deadline)
    gil.attach(&machine, thread, atomics.swap(&here.woken_by_high, False))


cdef bint spin_for_token(Local here) noexcept:
    """Much of what is waited for ends in less time than parking takes."""
    if not gil.has_spare_cpu(&machine, here.worker != NULL):
        return False
    cdef capi.PyThreadState* thread = gil.detach_to_wait(&machine)
    cdef int64_t start = system.now()
    while not sync.has_token(&here.parker) and gil.spin(start, gil.SPIN):
        pass
    cdef bint woken = sync.has_token(&here.parker)
    if woken:
        sync.park(&here.parker, 0)
    gil.attach(&machine, thread, atomics.swap(&here.woken_by_high, False))
    return woken


@cython.final
@cython.freelist(8)
cdef class Yield:
    """Yields once, or, having done so, is ready at once."""

    cdef bint yielded

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):  # types.pyx puts yield_next in its slot
        if yield_next(self) == NULL:
            raise StopIteration
        capi.decref(<PyObject*>None)


cdef PyObject* yield_next(Yield self) noexcept:
    if self.yielded:
        return NULL
    self.yielded = True
    return new_reference(None)


cdef int yield_send(Yield self, PyObject* _value, PyObject** out) noexcept:
    out[0] = yield_next(self)
    if out[0] != NULL:
        return capi.PYGEN_NEXT
    out[0] = new_reference(None)
    return capi.PYGEN_RETURN


cdef Yield READY = Yield.__new__(Yield)
READY.yielded = True
capi.make_immortal(<PyObject*>READY)


def yield_now():
    """Await it to go to the back of the queue."""
    return Yield.__new__(Yield)


cdef int claim_coroutine(coroutine) except -1:
    """Make sure that only one task ever drives it."""
    cdef int claimed = -1
    if capi.PyCoro_CheckExact(<PyObject*>coroutine):
        claimed = capi.claim_coroutine(<PyObject*>coroutine)
    elif isinstance(coroutine, Wait):
        claimed = (<Wait>coroutine).claim(SPAWNED)
    if claimed < 0:
        mark = object()
        try:
            claimed = claims.setdefault(coroutine, mark) is mark
        except TypeError:
            claimed = True  # no weak reference can remember it
    if not claimed:
        raise RuntimeError(f"{coroutine!r} has been spawned or started already")
    return 0


cdef inline bint is_coroutine(work) except -1:
    return capi.PyCoro_CheckExact(<PyObject*>work) or isinstance(work, Wait) or isinstance(work, Coroutine)


cdef inline bint is_awaitable(work) except -1:
    return capi.has_await(<PyObject*>work) or type(work) is GeneratorType and isawaitable(work)


cdef object await_iterator(work):
    return work if capi.PyCoro_CheckExact(<PyObject*>work) or type(work) is GeneratorType else work.__await__()


cdef void close_logged(work) noexcept:
    try:
        # Other awaitables, such as a connection, may have a close that means something else.
        if isinstance(work, (GeneratorType, Pollable)) or is_coroutine(work):
            work.close()
    except BaseException as error:
        log_error("closing %r failed", work, error=error)
