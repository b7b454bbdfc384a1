# Waking an asyncio loop from other threads. Nothing else in fastq calls call_soon_threadsafe.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.cpus as cpus
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

import asyncio
import weakref
from contextvars import Context, copy_context

cdef object running_loop = asyncio._get_running_loop


@cython.final
@cython.no_gc_clear
cdef class WakeQueue:
    """Wakes on their way to an event loop. Any number of them cost one wake-up of the loop, and often none.

    Waking a loop that sleeps in the kernel costs more than a short task takes. So when an asyncio task
    begins to await one, the queue schedules itself, and spins for a moment once the loop has run the rest. It spins
    less and less often while that is in vain.
    """

    cdef object loop
    cdef object context  # empty, so that the loop keeps nobody's variables alive for it
    # These belong to the loop's thread.
    cdef bint wants_spin
    cdef int skips       # spins to leave out, since the last were in vain
    cdef int next_skips
    # These are under the lock.
    cdef spin.Lock lock
    cdef bint scheduled  # a call of drain is on its way, or running
    cdef word length
    cdef LoopWaker first
    cdef PyObject* last  # borrowed from the chain that first begins
    cdef object __weakref__

    def __cinit__(self, loop):
        self.loop, self.context = loop, Context()

    def call_soon(self, callback, argument):
        """From any thread, have the loop call callback(argument) in an empty context. False if the loop refuses."""
        cdef LoopWaker waker = LoopWaker.__new__(LoopWaker)
        waker.callback, waker.argument = callback, argument
        return self.post(waker)

    cdef bint post(self, LoopWaker waker) noexcept:
        spin.lock_object(&self.lock)
        if not waker.posted:
            waker.posted = True
            if self.first is None:
                self.first = waker
            else:
                (<LoopWaker>self.last).next = waker
            self.last = <PyObject*>waker
            atomics.bump(&self.length)
        cdef bint was_scheduled = self.scheduled
        self.scheduled = True
        spin.unlock_object(&self.lock)
        return was_scheduled or self.schedule()

    cdef bint schedule(self) noexcept:
        """Other threads may be counting on this call already, so it tries again if a signal handler interrupts it."""
        cdef bint succeeded = False
        interruption = None
        for _ in range(2):
            try:
                self.loop.call_soon_threadsafe(self.drain, context=self.context)
                succeeded = True
                break
            except BaseException as error:
                interruption = error
        if not succeeded:
            self.set_scheduled(False)
        if interruption is not None and not (type(interruption) is RuntimeError and self.loop.is_closed()):
            report_callback(self.loop.call_soon_threadsafe, interruption)
        return succeeded

    cdef bint set_scheduled(self, bint scheduled) noexcept:
        """Returns the old value."""
        spin.lock_object(&self.lock)
        self.scheduled, scheduled = scheduled, self.scheduled
        spin.unlock_object(&self.lock)
        return scheduled

    cdef int request_spin(self) except -1:
        if self.skips:
            self.skips -= 1
            return 0
        self.wants_spin = True
        if not self.set_scheduled(True):
            self.loop.call_soon(self.drain, context=self.context)
        return 0

    cdef void spin_for_wake(self) noexcept:
        self.wants_spin = False
        policy.on_wait(&scheduler)
        if atomics.load(&self.length) or not cpus.has_spare(&scheduler.cpus, False):
            return
        cdef void* thread = policy.detach(&scheduler, False)
        spin.until(spin.is_nonzero, &self.length, tuning.SPIN)
        policy.attach(&scheduler, thread, False)
        self.next_skips = 0 if atomics.load(&self.length) else min(2 * self.next_skips + 1, tuning.MAX_SKIPPED_SPINS)
        self.skips = self.next_skips // 2

    cdef LoopWaker pop(self):
        spin.lock_object(&self.lock)
        cdef LoopWaker waker = self.first
        if waker is not None:
            self.first, waker.next = waker.next, None
            waker.posted = False
            atomics.store_relaxed(&self.length, self.length - 1)
        spin.unlock_object(&self.lock)
        return waker

    def drain(self):
        cdef int64_t start = os.now()
        cdef bint again
        cdef LoopWaker waker
        try:
            while True:
                if self.wants_spin:
                    self.spin_for_wake()
                for _ in range(min(atomics.load(&self.length), tuning.MAX_WAKES_PER_TURN)):
                    if (waker := self.pop()) is not None:
                        waker.deliver()
                        if waker.context is None and not self.wants_spin:
                            self.request_spin()  # whoever used call_soon may be about to use it again
                if not self.wants_spin or os.now() - start > tuning.MAX_LOOP_TURN:
                    break
        finally:
            spin.lock_object(&self.lock)
            again = self.scheduled = self.wants_spin or self.first is not None
            spin.unlock_object(&self.lock)
            if again:
                self.loop.call_soon(self.drain, context=self.context)


@cython.final
@cython.trashcan(True)
@cython.no_gc_clear
cdef class LoopWaker(Wakeable):
    """Calls one callback on a loop. To an asyncio task that awaits it, it is a future that can be used again."""

    cdef WakeQueue queue
    cdef object callback
    cdef object context   # None for the queue's own
    cdef object argument  # if not the waker itself
    cdef BaseTask task    # that the asyncio task stands for, on a LoopQueue
    cdef LoopWaker next   # these two are under the queue's lock
    cdef bint posted
    cdef public bint _asyncio_future_blocking

    cdef void wake(self) noexcept:
        self.queue.post(self)

    cdef PyObject* waiting_task(self) noexcept:
        return <PyObject*>self.task if self.task is not None else NULL

    cdef object suspend(self, bint is_brief):
        """What the awaiting coroutine yields to its asyncio task."""
        self._asyncio_future_blocking = True
        if is_brief:
            self.queue.request_spin()
        return self

    cdef int deliver(self) except -1:
        callback, self.callback = self.callback, None
        if self.context is None and callback is not None:
            callback(self.argument)
        elif callback is not None:
            self.context.run(callback, self.argument if self.argument is not None else self)
        return 0

    def get_loop(self):
        return self.queue.loop

    def add_done_callback(self, callback, *, context=None):
        self.callback = callback
        self.context = context if context is not None else copy_context()

    def remove_done_callback(self, _callback):
        self.callback = None

    def result(self):
        return None

    def done(self):
        return self.callback is None

    def cancel(self, msg=None):
        # Refusing makes the asyncio task throw CancelledError in itself, at the step that this wake brings.
        self.wake()
        return False


cdef LoopWaker new_loop_waker(ThreadLocal tls, loop):
    """Call on the loop's thread."""
    cdef LoopWaker waker = LoopWaker.__new__(LoopWaker)
    cdef WakeQueue queue = tls.wake_queue() if tls.wake_queue is not None else None
    if queue is None or queue.loop is not loop:
        queue = WakeQueue(loop)
        tls.wake_queue = weakref.ref(queue)
    waker.queue = queue
    capi.enable_try_incref(<PyObject*>waker)
    if tls.foreign_task is not None:
        waker.task = tls.foreign_task()
    return waker
