# The one kind of wait list, which tasks, locks and channels all use. Its owner's object lock protects it.
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.util.links as links
cimport fastq._parts.util.spin as spin

cdef struct WaitList:
    links.Link* first

# One who waits. It lives inside the object that does the waiting, which outlives its place in the list.
cdef struct Waiter:
    links.Link link
    PyObject* waker  # borrowed from that object
    bint signalled   # the other side has chosen to wake it, and takes it off the list
    bint shielded    # it does not pass a cancellation on to the task that it waits for


# Call these under the lock.

cdef inline Waiter* first_waiter(WaitList* waiters) noexcept:
    return <Waiter*>waiters.first


cdef inline Waiter* next_waiter(WaitList* waiters, Waiter* waiter) noexcept:
    return <Waiter*>links.after(waiters.first, &waiter.link)


cdef inline bint is_listed(Waiter* waiter) noexcept:
    return links.is_linked(&waiter.link)


cdef inline void add_waiter(WaitList* waiters, Waiter* waiter, PyObject* waker, bint in_front) noexcept:
    waiter.waker = waker
    waiter.signalled = False
    links.append(&waiters.first, &waiter.link)
    if in_front:
        waiters.first = &waiter.link


cdef inline bint remove_waiter(WaitList* waiters, Waiter* waiter) noexcept:
    """False if it was not in the list."""
    return links.remove(&waiters.first, &waiter.link)


cdef inline PyObject* signal_first(WaitList* waiters, PyObject* done=NULL) noexcept:
    """Take the first waiter off the list. Returns what to pass to wake_and_drop once the lock is released.

    If the list is that of a task, which is done, the waiter may filter the wake.
    """
    cdef Waiter* waiter = first_waiter(waiters)
    if waiter == NULL:
        return NULL
    remove_waiter(waiters, waiter)
    waiter.signalled = True
    cdef PyObject* waker = waiter.waker if done == NULL else (<Wakeable>waiter.waker).filter_wake(<BaseTask>done)
    if waker != NULL:
        capi.incref(waker)
    return waker


# These take the lock themselves.

cdef inline bint leave_list(spin.Lock* lock, WaitList* waiters, Waiter* waiter) noexcept:
    """False if it was not in the list, as when it has been signalled."""
    spin.lock_object(lock)
    cdef bint removed = remove_waiter(waiters, waiter)
    spin.unlock_object(lock)
    return removed


cdef void signal_all(spin.Lock* lock, WaitList* waiters) noexcept:
    """Wake those who are in the list now, and nobody who joins it meanwhile."""
    cdef PyObject* waker
    cdef Py_ssize_t count = 0
    spin.lock_object(lock)
    cdef Waiter* waiter = first_waiter(waiters)
    while waiter != NULL:
        waiter.signalled = True
        count += 1
        waiter = next_waiter(waiters, waiter)
    spin.unlock_object(lock)
    for _ in range(count):
        spin.lock_object(lock)
        waiter = first_waiter(waiters)
        waker = signal_first(waiters) if waiter != NULL and waiter.signalled else NULL
        spin.unlock_object(lock)
        wake_and_drop(waker)
