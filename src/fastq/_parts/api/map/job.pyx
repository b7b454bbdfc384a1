# What the chunks of one map share, and the bound on the memory of its results.
cimport cython

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

from collections import deque as Deque


@cython.final
cdef class MapJob:
    cdef readonly object fn
    cdef readonly bint star
    cdef readonly Event ready  # set when the result that is wanted comes
    cdef readonly object chunks  # that have items which the consumer has not taken, oldest first
    cdef RuntimeQueue queue
    cdef object submit         # for a remote queue: called with a chunk, and spawns a runner for it
    cdef readonly bint is_high
    cdef bint ordered
    cdef bint goes_on          # after an item has failed
    cdef word time_limit       # of each item, or 0
    cdef word first_spawn      # for a process queue: its count of spawns when the map began,
    cdef object snapshot       # and the function as it was then
    cdef word stamp            # its manager's: a count of spawns,
    cdef word items_stamped    # and how many items had been read before that
    cdef word max_bytes
    cdef word items_read       # the consumer's
    cdef word bytes_taken      # the consumer's: of the results that it has taken since it last released any
    cdef os.Padding padding
    cdef word items_taken
    cdef word item_tasks       # that are unfinished
    cdef word large_results    # that count towards bytes_held, and have not been taken
    cdef word bytes_held       # by the results that the consumer has not finished with

    def __cinit__(
        self, fn, bint star, RuntimeQueue queue not None, submit, *, bint is_high, bint ordered, bint bounds_memory,
        bint goes_on, time_limit,
    ):
        self.goes_on, self.time_limit = goes_on, 0 if time_limit is None else checked_limit(time_limit)
        self.fn, self.star, self.queue, self.submit, self.ready = fn, star, queue, submit, Event()
        self.chunks, self.is_high, self.ordered = Deque(), is_high, ordered
        self.max_bytes = tuning.MAX_RESULT_BYTES if bounds_memory else 0

    def release_taken(self):
        """The consumer has finished with what it has taken. Returns whether results had filled their memory."""
        cdef word held = atomics.add(&self.bytes_held, -self.bytes_taken)
        self.bytes_taken = 0
        self.resume()
        return self.max_bytes and held > self.max_bytes

    def poll(self):
        """The consumer is about to wait, so it collects what it can itself."""
        if self.queue.is_polled:
            self.queue.poll(False)
            self.queue.stop_polling()

    cdef int resume(self) except -1:
        """Give the chunks runners again, if theirs have left because the map was held back."""
        for chunk in self.chunks.copy():
            (<Chunk>chunk).offer()
        return 0

    cdef inline bint may_start(self, word position) noexcept:
        """Once results have filled their memory, only enough items start to keep the consumer supplied."""
        if not self.max_bytes:
            return True
        # An item that has a task of its own cannot be paused, and may yet make a large result. So they are limited too.
        cdef bint has_too_many = atomics.load(&self.item_tasks) >= tuning.MAX_ITEM_TASKS
        if not has_too_many and not self.is_full():
            return True
        if self.ordered:
            return position < atomics.load(&self.items_taken) + self.queue.concurrency
        return not has_too_many and atomics.load(&self.large_results) < self.queue.concurrency

    cpdef bint is_full(self) noexcept:
        return self.max_bytes and atomics.load(&self.bytes_held) > self.max_bytes
