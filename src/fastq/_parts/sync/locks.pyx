# Event, Semaphore and Lock.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.util.spin as spin


@cython.final
cdef class Event:
    """A flag that coroutines, threads and asyncio tasks can wait for."""

    cdef spin.Lock lock
    cdef bint flag
    cdef WaitList waiters
    cdef object __weakref__

    def __init__(self):
        pass

    def is_set(self):
        """Whether the flag is up."""
        spin.lock_object(&self.lock)
        cdef bint flag = self.flag
        spin.unlock_object(&self.lock)
        return flag

    def set(self):
        """Raise the flag, and release all who wait."""
        self.put(True)
        signal_all(&self.lock, &self.waiters)

    def clear(self):
        """Lower the flag."""
        self.put(False)

    def wait(self):
        """Await it until the flag is up. Gives True."""
        return new_event_wait(self)

    def wait_blocking(self, timeout=None):
        """Block until the flag is up. False after timeout."""
        return block(new_event_wait(self), timeout) is not NOT_YET

    cdef void put(self, bint flag) noexcept:
        spin.lock_object(&self.lock)
        self.flag = flag
        spin.unlock_object(&self.lock)


@cython.final
@cython.no_gc
cdef class EventWait(Wait):
    cdef Event event
    cdef Waiter waiter

    cdef object poll(self):
        spin.lock_object(&self.event.lock)
        cdef bint ready = self.event.flag or self.waiter.signalled
        if not ready:
            self.wait_in(&self.event.waiters, &self.waiter)
        spin.unlock_object(&self.event.lock)
        return True if ready else NOT_YET

    cdef void release(self) noexcept:
        if self.pinned:
            leave_list(&self.event.lock, &self.event.waiters, &self.waiter)


cdef EventWait new_event_wait(Event event):
    cdef EventWait wait = EventWait.__new__(EventWait)
    wait.event = event
    return wait


cdef class Semaphore:
    """Permits for coroutines, threads and asyncio tasks. First come, first served."""

    cdef spin.Lock lock
    cdef bint is_lock
    cdef Py_ssize_t permits  # never above 0 while any wait: a permit goes straight to the first waiter
    cdef Py_ssize_t on_loops  # permits that have gone to asyncio tasks which have not resumed yet
    cdef WaitList waiters
    cdef object __weakref__

    def __init__(self, Py_ssize_t value=1):
        if value < 0:
            raise ValueError(f"a Semaphore's value cannot be negative, got {value}")
        self.permits = value

    def locked(self):
        """Whether acquiring it would have to wait."""
        spin.lock_object(&self.lock)
        cdef bint locked = self.permits <= 0
        spin.unlock_object(&self.lock)
        return locked

    def acquire(self):
        """Await it for a permit. Gives True."""
        return new_acquire(self, True)

    def acquire_blocking(self, timeout=None):
        """Block for a permit. False after timeout."""
        return timeout is None and self.take(False) or block(new_acquire(self, True), timeout) is not NOT_YET

    def release(self):
        """Give a permit back."""
        self.give_checked()

    def __enter__(self):
        if not self.take(False):
            block(new_acquire(self, None), None)

    def __exit__(self, _kind, _error, _traceback):
        self.give_checked()

    def __aenter__(self):
        return READY if not must_yield(thread_local()) and self.take_in_turn() else new_acquire(self, None)

    def __aexit__(self, _kind, _error, _traceback):
        self.give_checked()
        return READY

    cdef inline bint take(self, bint on_credit) noexcept:
        """Take a permit without waiting. On credit that always succeeds, and the count may go below 0."""
        spin.lock_object(&self.lock)
        cdef bint taken = self.permits > 0 or on_credit
        self.permits -= taken
        spin.unlock_object(&self.lock)
        return taken

    cdef inline bint take_in_turn(self) noexcept:
        spin.lock_object(&self.lock)
        cdef bint taken = self.permits > 0 and not self.on_loops
        self.permits -= taken
        spin.unlock_object(&self.lock)
        return taken

    cdef inline bint give(self) noexcept:
        """False if it is a lock that is not held."""
        spin.lock_object(&self.lock)
        cdef bint valid = not self.is_lock or self.permits == 0
        cdef PyObject* waker = signal_first(&self.waiters) if self.permits == 0 else NULL
        self.permits += valid and waker == NULL
        self.on_loops += waker != NULL and type(<object>waker) is LoopWaker
        spin.unlock_object(&self.lock)
        wake_and_drop(waker)
        return valid

    cdef inline int give_checked(self) except -1:
        if not self.give():
            raise RuntimeError("cannot release a Lock that is not held")
        return 0


@cython.final
cdef class Lock(Semaphore):
    """Mutual exclusion for coroutines, threads and asyncio tasks. First come, first served; not reentrant."""

    def __cinit__(self):
        self.is_lock = True
        self.permits = 1

    def __init__(self):
        pass


@cython.final
@cython.no_gc
cdef class Acquire(Wait):
    cdef Semaphore semaphore
    cdef object value
    cdef Waiter waiter  # signalled while it holds a permit that the caller does not know of

    cdef object poll(self):
        cdef Semaphore semaphore = self.semaphore
        cdef bint on_loop = type(self.waker) is LoopWaker
        cdef bint ready = False, resumes_later = False
        spin.lock_object(&semaphore.lock)
        if self.waiter.signalled:
            ready, self.waiter.signalled = True, False
            semaphore.on_loops -= on_loop
        elif semaphore.permits <= 0:
            self.wait_in(&semaphore.waiters, &self.waiter)
        elif not semaphore.on_loops or self.waker is not None and not on_loop or not self.claimed:
            ready = True
            semaphore.permits -= 1
        elif on_loop:
            # As with asyncio's own, tasks that were given a permit earlier go on first. This one takes its permit now.
            resumes_later = self.waiter.signalled = True
            semaphore.permits -= 1
            semaphore.on_loops += 1
            self.pin()
        spin.unlock_object(&semaphore.lock)
        if resumes_later:
            self.waker.wake()
        return self.value if ready else NOT_YET

    cdef void release(self) noexcept:
        if self.pinned:
            spin.lock_object(&self.semaphore.lock)
            remove_waiter(&self.semaphore.waiters, &self.waiter)
            self.semaphore.on_loops -= self.waiter.signalled and type(self.waker) is LoopWaker
            spin.unlock_object(&self.semaphore.lock)
            if self.waiter.signalled:
                self.semaphore.give()


cdef inline Acquire new_acquire(Semaphore semaphore, value):
    cdef Acquire wait = Acquire.__new__(Acquire)
    wait.semaphore = semaphore
    wait.value = value
    return wait
