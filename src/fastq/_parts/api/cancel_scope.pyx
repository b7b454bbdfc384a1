# Cancel scopes, which are blocks that can be cancelled, and timeout.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state
cimport fastq._parts.util.spin as spin

from asyncio import CancelledError, current_task as current_asyncio_task

cdef enum:
    UNENTERED
    INSIDE
    FIRED      # the block is to be cancelled
    DELIVERED  # the cancellation has been requested of its host
    LEFT


cdef object current_host():
    """What has to be cancelled to interrupt the running coroutine: a SelectItem, an asyncio task or a fastq task."""
    item = current_item()
    if item is not None:
        return item
    cdef StepFrame* frame = current_step(thread_local())
    loop = awaiting_loop(frame)
    return <object>frame.task if loop is None else current_asyncio_task(loop)


cdef int cancel_again(host) except -1:
    """Have a cancellation that was delivered, and has given way to another outcome, delivered at the next await."""
    if isinstance(host, BaseTask):
        state.rethrow(&(<BaseTask>host).state)
    elif type(host) is SelectItem:
        (<SelectItem>host).interrupt(None)
    elif host is not None and not is_cancelled_by_anyio():  # which does so itself
        # Not at once: it may be a timeout's, which is about to take it back.
        host.get_loop().call_soon(cancel_if_requested, host)
    return 0


cdef bint is_cancelled_by_anyio() except -1:
    anyio = loaded_modules.get("anyio")
    return anyio is not None and running_loop() is not None and anyio.current_effective_deadline() == -float("inf")


def shield_from_anyio():
    """A context manager for waiting on clean-up, or None if there is no need.

    A cancelled scope of anyio's cancels its task again on every turn of the loop, unless a shield is in the way.
    """
    return loaded_modules["anyio"].CancelScope(shield=True) if is_cancelled_by_anyio() else None


def cancel_if_requested(host):
    if host.cancelling() and host.cancel():
        host.uncancel()


@cython.no_gc_clear
cdef class CancelScope(Wakeable):
    """Cancels the block that one coroutine is in, and can tell that from any other cancellation."""

    cdef spin.Lock lock
    cdef int stage
    cdef object host      # see current_host; None in a plain with block
    cdef uint32_t before  # a fastq task's state, or another host's count of cancellations

    cdef int enter(self, bint is_async) except -1:
        host = current_host() if is_async else None
        cdef uint32_t before = 0
        if host is not None:
            before = state.read(&(<BaseTask>host).state) if isinstance(host, BaseTask) else host.cancelling()
        spin.lock_object(&self.lock)
        cdef bint fresh = self.stage == UNENTERED
        if fresh:
            self.stage, self.host, self.before = INSIDE, host, before
        spin.unlock_object(&self.lock)
        if not fresh:
            raise RuntimeError(f"a {type(self).__name__} can be entered only once")
        return 0

    cdef void wake(self) noexcept:
        spin.lock_object(&self.lock)
        cdef bint fires = self.stage == INSIDE
        host = self.host
        cdef bint is_task = isinstance(host, BaseTask)
        if fires:
            self.stage = DELIVERED if is_task and state.request_throw(&(<BaseTask>host).state, 0, 0) else FIRED
        spin.unlock_object(&self.lock)
        if not fires or host is None:
            return
        if is_task:
            wake_task(<BaseTask>host, BACK)
        elif type(host) is SelectItem:
            (<SelectItem>host).call_soon(self._deliver)
        else:
            WakeQueue(host.get_loop()).call_soon(self._deliver, host)

    def _deliver(self, host):
        """On the block's own thread, cancel it, unless it has ended meanwhile."""
        spin.lock_object(&self.lock)
        cdef bint delivers = self.stage == FIRED
        if delivers:
            self.stage = DELIVERED
        spin.unlock_object(&self.lock)
        if delivers:
            host.cancel()

    cdef bint leave(self) except -1:
        """End the block. Returns whether this scope has cancelled its host, and nobody else has."""
        spin.lock_object(&self.lock)
        cdef bint delivered = self.stage == DELIVERED
        self.stage = LEFT
        spin.unlock_object(&self.lock)
        if not delivered:
            return False
        if isinstance(self.host, BaseTask):
            return state.uncancel(&(<BaseTask>self.host).state, self.before)
        return self.host.uncancel() <= self.before


@cython.final
@cython.no_gc_clear
cdef class Timeout(CancelScope):
    cdef int64_t length
    cdef Timer timer

    def __dealloc__(self):
        remove_timer(&self.timer)

    def __aenter__(self):
        self.enter(True)
        if self.length == 0:
            self.wake()
        elif self.length != os.FOREVER:
            add_timer(&self.timer, timer_now() + self.length, self)
        return READY

    def __aexit__(self, _kind, error, _traceback):
        remove_timer(&self.timer)
        if self.leave() and isinstance(error, CancelledError):
            raise TimeoutError from error
        return READY


def timeout(seconds):
    """Use with async with: after seconds the block is cancelled, and raises TimeoutError. None is no limit."""
    cdef Timeout block = Timeout.__new__(Timeout)
    capi.enable_try_incref(<PyObject*>block)
    block.length = os.FOREVER if seconds is None else nanoseconds(seconds)
    return block
