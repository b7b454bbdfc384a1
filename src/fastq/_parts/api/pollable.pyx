# Hand-written futures.
cimport cython
from libc.stdint cimport uint8_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.util.spin as spin

from types import GenericAlias

from fastq._values import PENDING


cdef class Pollable:
    """Subclass it, and define poll, to write a future by hand. It can be spawned or awaited."""

    def poll(self, waker):
        """Return the value, or PENDING after arranging for waker.wake() to be called."""
        raise NotImplementedError(f"{type(self).__name__} must define poll(self, waker)")

    def close(self):
        """Called once if it is abandoned before it has finished."""

    def __await__(self):
        cdef Polling polling = Polling.__new__(Polling)
        polling.pollable = self
        return polling

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)


closeable_types += (Pollable,)


@cython.final
cdef class Waker:
    """What a Pollable calls to be polled again."""

    cdef spin.Lock lock
    cdef uint8_t woken
    cdef Wakeable target  # None once the Pollable has ended

    def wake(self):
        """Ask for another poll: from any thread, at any time, any number of times."""
        atomics.swap8(&self.woken, True)
        spin.lock_object(&self.lock)
        cdef Wakeable target = self.target
        spin.unlock_object(&self.lock)
        if target is not None:
            target.wake()


@cython.final
@cython.no_gc_clear
cdef class Polling(Wait):
    cdef object pollable  # None once it has finished
    cdef Waker handle

    cdef object poll(self):
        if self.waker is None:
            return NOT_YET
        if self.handle is None:
            self.handle = Waker.__new__(Waker)
            self.handle.target = self.waker
        elif not atomics.swap8(&self.handle.woken, False):
            return NOT_YET
        pollable, self.pollable = self.pollable, None
        try:
            result = pollable.poll(self.handle)
        except StopIteration as stop:
            raise raisable(stop)
        if result is not PENDING:
            return result
        self.pollable = pollable
        return NOT_YET

    cdef void release(self) noexcept:
        if self.handle is not None:
            spin.lock_object(&self.handle.lock)
            self.handle.target = None  # self.waker still holds it
            spin.unlock_object(&self.handle.lock)
        pollable, self.pollable = self.pollable, None
        if pollable is not None:
            close_logged(pollable)

    def __del__(self):
        self.close()
