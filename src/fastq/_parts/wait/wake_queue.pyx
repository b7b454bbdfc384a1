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
    # These belong to the loop's thread.
    cdef bint wants_spin
    cdef BaseQueue polled  # what the spin is for, if the loop has to collect the result itself
    cdef spin.History spins
    cdef int64_t found_parked_at
    # These are under the lock.
    cdef spin.Lock lock
    cdef bint scheduled  # a call of drain waits in the loop; one that is running does not count
    cdef int unconfirmed  # the main thread is scheduling that call, and a signal handler may hold it up
    cdef word length
    cdef LoopWaker first
    cdef PyObject* last  # borrowed from the chain that first begins
    cdef object __weakref__

    def __cinit__(self, loop):
        self.loop = loop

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
        cdef bint schedules = not self.scheduled or self.unconfirmed
        cdef bint is_main = schedules and is_main_thread()
        self.scheduled = True
        self.unconfirmed += is_main
        spin.unlock_object(&self.lock)
        cdef bint succeeded = not schedules or self.schedule(True)
        if is_main:
            spin.lock_object(&self.lock)
            self.unconfirmed -= 1
            spin.unlock_object(&self.lock)
        return succeeded

    cdef bint schedule(self, bint from_any_thread) noexcept:
        """Other threads may be counting on this call already, so it tries again if a signal handler interrupts it."""
        interruption = None
        for _ in range(2):
            try:
                call_soon = self.loop.call_soon_threadsafe if from_any_thread else self.loop.call_soon
                call_soon(self.drain, context=Context())  # so that the loop keeps nobody's variables alive
            except BaseException as error:
                interruption = error
            else:
                if interruption is not None and is_main_thread():
                    raise_soon(interruption)
                return True
        self.set_scheduled(False)  # so the next wake tries again
        if not self.loop.is_closed():
            report_callback(self.loop.call_soon_threadsafe, interruption)
        return False

    cdef bint set_scheduled(self, bint scheduled) noexcept:
        """Returns the old value."""
        spin.lock_object(&self.lock)
        self.scheduled, scheduled = scheduled, self.scheduled
        spin.unlock_object(&self.lock)
        return scheduled

    cdef void request_spin(self) noexcept:
        if not (self.wants_spin or cpus.is_trickle(&scheduler.cpus, &self.found_parked_at)) and spin.pays(&self.spins):
            self.wants_spin = True
            if not self.set_scheduled(True):
                self.schedule(False)

    cdef void spin_for_wake(self) noexcept:
        self.wants_spin = False
        polled, self.polled = self.polled, None
        if polled is not None:
            polled.poll(not atomics.load(&self.length))
            polled.stop_polling()
            return
        policy.on_wait(&scheduler)
        if atomics.load(&self.length) or not cpus.has_spare(&scheduler.cpus, False):
            return
        cdef void* thread = policy.detach(&scheduler, False)
        spin.instead_of_parking(&self.spins, spin.is_nonzero, &self.length)
        policy.attach(&scheduler, thread, False)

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
        cdef LoopWaker waker
        # The next call is scheduled first, if one may be needed. A callback may raise, or run the loop again inside
        # itself, and the other wakes must not wait for it.
        spin.lock_object(&self.lock)
        cdef bint again = self.wants_spin or self.length > 1
        self.scheduled = again
        spin.unlock_object(&self.lock)
        if again:
            self.schedule(False)
        while True:
            if self.wants_spin:
                self.spin_for_wake()
            for _ in range(min(atomics.load(&self.length), tuning.MAX_WAKES_PER_TURN)):
                if (waker := self.pop()) is not None:
                    waker.deliver()
                    if waker.context is None:
                        self.request_spin()  # whoever used call_soon may be about to use it again
            if not self.wants_spin or os.now() - start > tuning.MAX_LOOP_TURN:
                return


@cython.final
@cython.trashcan(True)
@cython.no_gc_clear
cdef class LoopWaker(Wakeable):
    """Calls one callback on a loop. To an asyncio task that awaits it, it is a future that can be used again."""

    cdef WakeQueue queue
    cdef object callback
    cdef object context   # None for an empty one
    cdef object argument  # if not the waker itself
    cdef BaseTask task    # that the asyncio task stands for, on a LoopQueue
    cdef LoopWaker next   # these two are under the queue's lock
    cdef bint posted
    cdef public bint _asyncio_future_blocking

    cdef void wake(self) noexcept:
        self.queue.post(self)

    cdef PyObject* waiting_task(self) noexcept:
        return <PyObject*>self.task if self.task is not None else NULL

    cdef object suspend(self, bint is_brief, BaseQueue polled):
        """What the awaiting coroutine yields to its asyncio task."""
        self._asyncio_future_blocking = True
        if is_brief:
            self.queue.request_spin()
        if polled is not None and polled is not self.queue.polled:
            if self.queue.wants_spin and self.queue.polled is None:
                self.queue.polled = polled
            else:
                polled.stop_polling()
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
