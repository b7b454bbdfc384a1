# Event, Semaphore and Lock. Uses local, task and wait.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.capi as capi
cimport fastq._parts.links as links
cimport fastq._parts.sync as sync


cdef inline void line_up(links.Link** line, Waiter* waiter, Wait wait) noexcept:
    """Under the guard, join a primitive's line, unless the wait is only trying or is in it already."""
    if wait.waker is not None and not links.is_linked(&waiter.link):
        wait.pin()
        waiter.waker = <PyObject*>wait.waker
        links.append(line, &waiter.link)
        if waiter.signalled:  # it was first, and another got in ahead
            line[0] = &waiter.link
            waiter.signalled = False


cdef inline PyObject* signal_first(links.Link** line) noexcept:
    """Under the guard, take the first from a line. Returns what to pass to wake_and_drop afterwards."""
    cdef Waiter* waiter = <Waiter*>line[0]
    if waiter == NULL:
        return NULL
    links.remove(line, &waiter.link)
    waiter.signalled = True
    capi.incref(waiter.waker)
    return waiter.waker


cdef void signal_all(sync.Lock* lock, links.Link** line) noexcept:
    """Signal those who are in a line now, and nobody who joins it meanwhile."""
    cdef PyObject* waker
    cdef Py_ssize_t count = 0
    sync.guard(lock)
    cdef links.Link* link = line[0]
    while link != NULL:
        (<Waiter*>link).signalled = True
        count += 1
        link = links.after(line[0], link)
    sync.unguard(lock)
    for _ in range(count):
        sync.guard(lock)
        waker = signal_first(line) if line[0] != NULL and (<Waiter*>line[0]).signalled else NULL
        sync.unguard(lock)
        wake_and_drop(waker)


@cython.final
cdef class Event:
    """A flag that coroutines, threads and asyncio tasks can wait for."""

    cdef sync.Lock lock
    cdef bint flag
    cdef links.Link* line
    cdef object __weakref__

    def __init__(self):
        pass

    def is_set(self):
        """Whether the flag is up."""
        sync.guard(&self.lock)
        cdef bint flag = self.flag
        sync.unguard(&self.lock)
        return flag

    def set(self):
        """Raise the flag, and release all who wait."""
        self.put(True)
        signal_all(&self.lock, &self.line)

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
        sync.guard(&self.lock)
        self.flag = flag
        sync.unguard(&self.lock)


@cython.final
@cython.no_gc
cdef class EventWait(Wait):
    cdef Event event
    cdef Waiter waiter

    cdef object poll(self):
        sync.guard(&self.event.lock)
        cdef bint ready = self.event.flag or self.waiter.signalled
        if not ready:
            line_up(&self.event.line, &self.waiter, self)
        sync.unguard(&self.event.lock)
        return True if ready else NOT_YET

    cdef void release(self) noexcept:
        if self.pinned:
            sync.guard(&self.event.lock)
            links.remove(&self.event.line, &self.waiter.link)
            sync.unguard(&self.event.lock)


cdef EventWait new_event_wait(Event event):
    cdef EventWait wait = EventWait.__new__(EventWait)
    wait.event = event
    return wait


cdef class Semaphore:
    """Permits for coroutines, threads and asyncio tasks. First come, first served."""

    cdef sync.Lock lock
    cdef bint is_lock
    cdef Py_ssize_t permits  # never above 0 while there is a line: a permit goes straight to the first in it
    cdef links.Link* line
    cdef object __weakref__

    def __init__(self, Py_ssize_t value=1):
        if value < 0:
            raise ValueError(f"a Semaphore's value cannot be negative, got {value}")
        self.permits = value

    def locked(self):
        """Whether acquiring it would have to wait."""
        sync.guard(&self.lock)
        cdef bint locked = self.permits <= 0
        sync.unguard(&self.lock)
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
        return READY if not must_yield(local()) and self.take(False) else new_acquire(self, None)

    def __aexit__(self, _kind, _error, _traceback):
        self.give_checked()
        return READY

    cdef inline bint take(self, bint on_credit) noexcept:
        sync.guard(&self.lock)
        cdef bint taken = self.permits > 0 or on_credit
        self.permits -= taken
        sync.unguard(&self.lock)
        return taken

    cdef inline bint give(self) noexcept:
        """False if it is a lock that is not held."""
        sync.guard(&self.lock)
        cdef bint valid = not self.is_lock or self.permits == 0
        cdef PyObject* waker = signal_first(&self.line) if self.permits == 0 else NULL
        self.permits += valid and waker == NULL
        sync.unguard(&self.lock)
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
        sync.guard(&self.semaphore.lock)
        cdef bint ready = self.waiter.signalled or self.semaphore.permits > 0
        if not ready:
            line_up(&self.semaphore.line, &self.waiter, self)
        elif not self.waiter.signalled:
            self.semaphore.permits -= 1
        self.waiter.signalled = False
        sync.unguard(&self.semaphore.lock)
        return self.value if ready else NOT_YET

    cdef void release(self) noexcept:
        if self.pinned:
            sync.guard(&self.semaphore.lock)
            links.remove(&self.semaphore.line, &self.waiter.link)
            sync.unguard(&self.semaphore.lock)
            if self.waiter.signalled:
                self.semaphore.give()


cdef inline Acquire new_acquire(Semaphore semaphore, value):
    cdef Acquire wait = Acquire.__new__(Acquire)
    wait.semaphore = semaphore
    wait.value = value
    return wait
