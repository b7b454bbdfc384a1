# Waking asyncio. Uses local, failure and task.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.gil as gil
cimport fastq._parts.shyness as shyness
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

import asyncio
import weakref
from contextvars import Context, copy_context

cdef object running_loop = asyncio._get_running_loop

cdef enum:
    MOST_SKIPS = 256
    TURN = 50_000  # nanoseconds for which an inbox may keep the loop from its other work


@cython.final
@cython.no_gc_clear
cdef class Inbox:
    """The wakes for one event loop. Any number of them cost one wake-up of the loop, and often none.

    Waking a loop that sleeps in the kernel costs more than a short task takes. So when an asyncio task
    begins to await one, the inbox schedules itself, and spins for a moment once the loop has run the rest.
    """

    cdef object loop
    cdef object context    # empty, so that the loop keeps nobody's variables alive for it
    cdef bint expecting    # these three belong to the loop's thread
    cdef int skips         # spins to leave out, since the last were in vain
    cdef int next_skips
    cdef sync.Lock lock
    cdef bint scheduled
    cdef word posts
    cdef LoopWaker first
    cdef PyObject* last    # borrowed from the chain that first begins
    cdef object __weakref__

    cdef void post(self, LoopWaker waker) noexcept:
        sync.guard(&self.lock)
        if not waker.posted:
            waker.posted = True
            if self.first is None:
                self.first = waker
            else:
                (<LoopWaker>self.last).next = waker
            self.last = <PyObject*>waker
            atomics.bump(&self.posts)
        cdef bint was_scheduled = self.scheduled
        self.scheduled = True
        sync.unguard(&self.lock)
        if not was_scheduled:
            try:
                self.loop.call_soon_threadsafe(self.drain, context=self.context)
            except RuntimeError:
                pass  # the loop is closed, so nobody is left to tell

    cdef int expect(self) except -1:
        if self.skips:
            self.skips -= 1
            return 0
        self.expecting = True
        sync.guard(&self.lock)
        cdef bint was_scheduled = self.scheduled
        self.scheduled = True
        sync.unguard(&self.lock)
        if not was_scheduled:
            self.loop.call_soon(self.drain, context=self.context)
        return 0

    cdef void spin(self) noexcept:
        self.expecting = False
        shyness.hurry(&machine)
        if atomics.load(&self.posts) or not gil.has_spare_cpu(&machine, False):
            return
        cdef capi.PyThreadState* thread = capi.PyEval_SaveThread()
        cdef int64_t start = system.now()
        while not atomics.load(&self.posts) and gil.spin(start, gil.SPIN):
            pass
        gil.attach(&machine, thread, False)
        self.next_skips = 0 if atomics.load(&self.posts) else min(2 * self.next_skips + 1, MOST_SKIPS)
        self.skips = self.next_skips // 2

    cdef LoopWaker pop(self):
        sync.guard(&self.lock)
        cdef LoopWaker waker = self.first
        self.first, waker.next = waker.next, None
        waker.posted = False
        atomics.store_relaxed(&self.posts, self.posts - 1)
        sync.unguard(&self.lock)
        return waker

    def drain(self):
        cdef int64_t start = system.now()
        cdef bint again
        try:
            while True:
                if self.expecting:
                    self.spin()
                for _ in range(atomics.load(&self.posts)):
                    self.pop().deliver()
                if not self.expecting or system.now() - start > TURN:
                    break
        finally:
            sync.guard(&self.lock)
            again = self.scheduled = self.expecting or self.first is not None
            sync.unguard(&self.lock)
            if again:
                self.loop.call_soon(self.drain, context=self.context)


@cython.final
@cython.trashcan(True)
@cython.no_gc_clear
cdef class LoopWaker(Wakeable):
    """Calls one callback on a loop. To an asyncio task that awaits it, it is a future that can be used again."""

    cdef Inbox inbox
    cdef object callback
    cdef object context
    cdef object argument  # if not the waker itself
    cdef BaseTask task    # that the asyncio task stands for, on a LoopQueue
    cdef LoopWaker next   # these two are under the inbox's guard
    cdef bint posted
    cdef public bint _asyncio_future_blocking

    cdef void wake(self) noexcept:
        self.inbox.post(self)

    cdef PyObject* waiting_task(self) noexcept:
        return <PyObject*>self.task if self.task is not None else NULL

    cdef object suspend(self, bint brief):
        self._asyncio_future_blocking = True
        if brief:
            self.inbox.expect()
        return self

    cdef int deliver(self) except -1:
        callback, self.callback = self.callback, None
        if callback is not None:
            self.context.run(callback, self.argument if self.argument is not None else self)
        return 0

    def get_loop(self):
        return self.inbox.loop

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


cdef LoopWaker new_loop_waker(Local here, loop):
    cdef LoopWaker waker = LoopWaker.__new__(LoopWaker)
    cdef Inbox inbox = here.inbox() if here.inbox is not None else None
    if inbox is None or inbox.loop is not loop:
        inbox = Inbox.__new__(Inbox)
        inbox.loop = loop
        inbox.context = Context()
        here.inbox = weakref.ref(inbox)
    waker.inbox = inbox
    capi.allow_try_incref(<PyObject*>waker)
    if here.guest is not None:
        waker.task = here.guest()
    return waker


cdef LoopWaker new_loop_call(loop, callback, argument):
    """Something that, when woken, calls callback(argument) on the running loop."""
    cdef LoopWaker waker = new_loop_waker(local(), loop)
    waker.add_done_callback(callback)
    waker.argument = argument
    return waker
