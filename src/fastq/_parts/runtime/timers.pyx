# Timers, in one heap for each shard, and sleep. Busy workers fire their own shard's, and the timer driver the rest.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.heap as heap
cimport fastq._parts.util.parker as parker
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

cdef struct TimerHeap:
    heap.Heap heap
    word earliest  # a copy of the first deadline, or 0 if there is none, to read without the lock
    spin.Lock lock
    os.Padding padding

cdef struct Timer:
    int32_t place  # first, so that the heap's pointer to it is a pointer to the timer
    int32_t shard
    PyObject* waker  # borrowed: the timer leaves its heap before this is freed

cdef TimerHeap[tuning.SHARDS] timer_heaps
cdef word clock_offset = 0  # how far tests have moved the timers' clock ahead
cdef word workers_fire = False  # a worker has fired a timer since the driver last looked


cdef inline int64_t timer_now() noexcept:
    return os.now() + atomics.load_relaxed(&clock_offset)


cdef inline void unlock_heap(TimerHeap* timers) noexcept:
    atomics.store_relaxed(&timers.earliest, timers.heap.entries[0].deadline if timers.heap.length else 0)
    spin.unlock_object(&timers.lock)


cdef int add_timer(Timer* timer, int64_t deadline, Wakeable waker) except -1:
    timer.shard = thread_local().shard
    cdef TimerHeap* timers = &timer_heaps[timer.shard]
    spin.lock_object(&timers.lock)
    timer.waker = <PyObject*>waker
    timer.place = heap.ABSENT
    cdef bint added = heap.add(&timers.heap, deadline, &timer.place)
    unlock_heap(timers)
    if not added:
        raise MemoryError
    parker.unpark_at(&driver, deadline - atomics.load(&clock_offset))
    return start_driver()


cdef inline void remove_timer(Timer* timer) noexcept:
    cdef TimerHeap* timers = &timer_heaps[timer.shard]
    if timer.waker != NULL:
        spin.lock_object(&timers.lock)
        heap.remove(&timers.heap, &timer.place)
        unlock_heap(timers)


cdef int64_t fire_timers(int64_t now) noexcept:
    """Wake those whose time has come, and return the next deadline."""
    cdef int64_t earliest = os.FOREVER
    for shard in range(tuning.SHARDS if capi.FREE_THREADED else 1):
        earliest = min(earliest, fire_heap(&timer_heaps[shard], now))
    return earliest


cdef int64_t fire_heap(TimerHeap* timers, int64_t now) noexcept:
    cdef int64_t deadline
    cdef PyObject* waker
    while True:
        spin.lock_object(&timers.lock)
        deadline = timers.heap.entries[0].deadline if timers.heap.length else os.FOREVER
        if deadline > now:
            spin.unlock_object(&timers.lock)
            return deadline
        waker = (<Timer*>timers.heap.entries[0].place).waker
        if not capi.try_incref(waker):
            waker = NULL
        heap.remove(&timers.heap, timers.heap.entries[0].place)
        unlock_heap(timers)
        wake_and_drop(waker)


cdef inline void fire_own_timers(int shard, int64_t now) noexcept:
    """A busy worker does this between steps, which keeps the woken tasks on its CPU."""
    now += atomics.load_relaxed(&clock_offset)
    if 0 < atomics.load_relaxed(&timer_heaps[shard].earliest) <= now:
        if not atomics.load_relaxed(&workers_fire):
            atomics.store_relaxed(&workers_fire, True)
        fire_heap(&timer_heaps[shard], now)


cdef inline void leave_timers_to_driver(int shard) noexcept:
    """For a worker that stops running. The driver may have put off its next look, counting on this worker."""
    cdef int64_t earliest = atomics.load_relaxed(&timer_heaps[shard].earliest)
    if earliest:
        parker.unpark_at(&driver, earliest - atomics.load_relaxed(&clock_offset))


cdef int64_t next_look(int64_t deadline) noexcept:
    """When the driver is to look at the timers again. While workers fire them, it would only get in their way."""
    deadline -= atomics.load(&clock_offset)
    return max(deadline, os.now() + tuning.TIMER_BACKOFF) if atomics.swap(&workers_fire, False) else deadline


def advance_clock(double seconds):
    """Move the timers' clock forward. For tests."""
    atomics.add(&clock_offset, <word>(seconds * 1e9))
    parker.unpark_at(&driver, 0)


def timer_time():
    """Seconds on the timers' clock."""
    return timer_now() / 1e9


@cython.final
@cython.no_gc
cdef class Sleep(Wait):
    cdef int64_t deadline  # until the first poll, the length
    cdef Timer timer

    cdef object poll(self):
        if self.waker is None:
            return NOT_YET
        if self.pinned:
            return None if timer_now() >= self.deadline else NOT_YET
        self.pin()
        if self.deadline == 0:
            self.waker.wake()
        elif self.deadline != os.FOREVER:
            self.deadline += timer_now()
            add_timer(&self.timer, self.deadline, self.waker)
        return NOT_YET

    cdef void release(self) noexcept:
        remove_timer(&self.timer)


def sleep(double seconds):
    """Await it to pause for at least seconds, holding no worker."""
    cdef int64_t length = nanoseconds(seconds)
    cdef Sleep wait = Sleep.__new__(Sleep)
    wait.deadline = length
    return wait
