# Cancel scopes, which are blocks that can be cancelled, and timeout.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state
cimport fastq._parts.util.spin as spin

from asyncio import CancelledError
from asyncio import current_task as current_asyncio_task

cdef enum:
    UNENTERED
    INSIDE
    FIRED      # the block is to be cancelled
    DELIVERED  # the cancellation has been requested of the task
    LEFT


@cython.no_gc_clear
cdef class CancelScope(Wakeable):
    """Cancels the block that one fastq or asyncio task is in, and can tell that from any other cancellation."""

    cdef spin.Lock lock
    cdef int stage
    cdef BaseTask task
    cdef object host      # or the asyncio task
    cdef Select select    # or the select in whose item at index the block is
    cdef Wakeable waker   # of that select
    cdef Py_ssize_t index
    cdef uint32_t before  # the task's state, or the host's count of cancellations

    cdef int enter(self, bint is_async) except -1:
        cdef ThreadLocal tls = thread_local()
        cdef Select select = polling_select() if is_async else None
        is_async = is_async and select is None
        loop = awaiting_loop(tls) if is_async else None
        host = current_asyncio_task(loop) if loop is not None else None
        cdef BaseTask task = <BaseTask>tls.step.task if is_async and loop is None else None
        cdef uint32_t before = host.cancelling() if host is not None else 0
        spin.lock_object(&self.lock)
        cdef bint fresh = self.stage == UNENTERED
        if fresh:
            self.stage, self.task, self.host = INSIDE, task, host
            self.before = state.read(&self.task.state) if task is not None else before
            if select is not None:
                self.select, self.waker, self.index = select, select.waker, select.index
        spin.unlock_object(&self.lock)
        if not fresh:
            raise RuntimeError(f"a {type(self).__name__} can be entered only once")
        return 0

    cdef void wake(self) noexcept:
        spin.lock_object(&self.lock)
        cdef bint fires = self.stage == INSIDE
        task, host = self.task, self.host
        if fires:
            self.stage = DELIVERED if task is not None and state.request_throw(&self.task.state, 0, 0) else FIRED
        spin.unlock_object(&self.lock)
        if fires and task is not None:
            wake_task(task, BACK)
        elif fires and self.select is not None:
            self.select.fired.append(self)
            self.waker.wake()
        elif fires and host is not None:
            WakeQueue(host.get_loop()).call_soon(self._cancel_host, host)

    cdef bint deliver(self) noexcept:
        """Call on the block's own thread, just before cancelling it. False if the block has ended meanwhile."""
        spin.lock_object(&self.lock)
        cdef bint delivers = self.stage == FIRED
        if delivers:
            self.stage = DELIVERED
        spin.unlock_object(&self.lock)
        return delivers

    def _cancel_host(self, host):
        if self.deliver():
            host.cancel()

    cdef bint leave(self) except -1:
        """End the block. Returns whether this scope has cancelled the task, and nobody else has."""
        spin.lock_object(&self.lock)
        cdef bint delivered = self.stage == DELIVERED
        self.stage = LEFT
        spin.unlock_object(&self.lock)
        if not delivered:
            return False
        if self.task is not None:
            return state.uncancel(&self.task.state, self.before)
        if self.select is not None:
            return not self.select.cancelling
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
