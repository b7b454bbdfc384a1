# A task's state word. Once another thread can see the task, every change to it is made here, by one sequentially
# consistent operation, so each owner of a task sees all that the previous owner wrote.
#
# 1. Whoever sets RUNNING owns the task's work, arguments and context until it clears it.
# 2. Whoever sets QUEUED must push one entry. Whoever pops it clears QUEUED. So a task has at most one entry.
# 3. A task that is NOTIFIED, and neither RUNNING nor DONE, is QUEUED. A QUEUED task need not be NOTIFIED:
#    a joiner or canceller may have claimed it, and left a stale entry.
# 4. The outcome is written before DONE is set, and not after.
# 5. A thread queue keeps one reference to each task. It is dropped by whoever makes it DONE and not QUEUED.
from libc.stdint cimport uint32_t

cimport fastq._parts.platform.atomics as atomics

cdef enum:
    NOTIFIED = 1 << 0         # wants a step
    QUEUED = 1 << 1           # has an entry in a queue
    RUNNING = 1 << 2
    STARTED = 1 << 3          # has been claimed for a step
    DONE = 1 << 4
    FAILED = 1 << 5           # set with DONE
    CANCELLED = 1 << 6        # set with DONE, or just before it if the task never started
    CANCEL = 1 << 7           # somebody has asked it to cancel; never cleared
    THROW = 1 << 8            # a CancelledError is to be thrown in
    WAITED = 1 << 9           # has had a waiter, so finishing must look at the list
    DETACHED = 1 << 10
    CANCEL_ON_DROP = 1 << 11  # has such a handle
    SPAWNED_LATE = 1 << 12    # during shutdown, by a background task or from outside
    BACKGROUND = 1 << 13      # as shutdown last saw it
    HAS_CALLBACK = 1 << 14    # its end runs a user's code
    FORCE = 1 << 15           # its cancellation is to interrupt a running call, where that can be done
    # The upper bits count the requests that stand, so that a timeout can tell its own from another's.
    REQUEST = 1 << 16
    MAX_REQUESTS = (1 << 15) - 1

    NEW = NOTIFIED | QUEUED

cdef enum Next:
    NOTHING
    START    # the caller now owns the task, for its first step
    RUN      # the same, for a later one
    PUSH     # the caller must push an entry
    RELEASE  # the caller must drop the queue's reference


cdef inline uint32_t read(uint32_t* state) noexcept nogil:
    return atomics.load32(state)


cdef inline uint32_t mark(uint32_t* state, uint32_t flag) noexcept nogil:
    """Set one of the flags from WAITED up, which bind nobody to anything. Returns the old state."""
    return atomics.or32(state, flag)


cdef inline void unmark(uint32_t* state, uint32_t flag) noexcept nogil:
    atomics.and32(state, ~flag)


cdef inline bint is_runnable(uint32_t state) noexcept nogil:
    return state & (NOTIFIED | RUNNING | DONE) == NOTIFIED


cdef inline uint32_t queued_if_runnable(uint32_t state) noexcept nogil:
    return state | QUEUED if is_runnable(state) else state


cdef inline Next push_if_queued(uint32_t old, uint32_t new) noexcept nogil:
    return PUSH if new & ~old & QUEUED else NOTHING


cdef inline uint32_t claimed(uint32_t state) noexcept nogil:
    return state & ~NOTIFIED | RUNNING | STARTED


cdef inline Next wake(uint32_t* state) noexcept nogil:
    cdef uint32_t new, old = read(state)
    while True:
        # Written even when unchanged, so that the step it merges into sees what the waker wrote.
        new = queued_if_runnable(old | NOTIFIED)
        if atomics.cas32(state, &old, new):
            return push_if_queued(old, new)


cdef inline Next pop(uint32_t* state) noexcept nogil:
    """The task's entry has left its queue."""
    cdef uint32_t old = read(state)
    while not atomics.cas32(state, &old, (claimed(old) if is_runnable(old) else old) & ~QUEUED):
        pass
    if is_runnable(old):
        return RUN if old & STARTED else START
    return RELEASE if old & DONE else NOTHING


cdef inline bint claim_unstarted(uint32_t* state, bint to_cancel) noexcept nogil:
    """Take a task that has had no step, leaving its entry stale."""
    cdef uint32_t old = read(state)
    while not old & (STARTED | RUNNING | DONE):
        if atomics.cas32(state, &old, claimed(old) | (CANCEL | CANCELLED if to_cancel else 0)):
            return True
    return False


cdef inline bint hold(uint32_t* state) noexcept nogil:
    """Own a suspended task, to look at it. End with suspend."""
    cdef uint32_t old = read(state)
    while old & (STARTED | RUNNING | DONE) == STARTED:
        if atomics.cas32(state, &old, old | RUNNING):
            return True
    return False


cdef inline Next suspend(uint32_t* state, bint yielded) noexcept nogil:
    cdef uint32_t new, old = read(state)
    while True:
        new = queued_if_runnable(old & ~RUNNING | (NOTIFIED if yielded or old & THROW else 0))
        if atomics.cas32(state, &old, new):
            return push_if_queued(old, new)


cdef inline uint32_t finish(uint32_t* state, uint32_t how) noexcept nogil:
    """how is 0, FAILED or CANCELLED. RUNNING stays set, so nobody can claim it again. Returns the old state."""
    return atomics.or32(state, DONE | how)


cdef inline bint request_throw(uint32_t* state, uint32_t cause, uint32_t unless) noexcept nogil:
    """Ask for a CancelledError, unless DONE or a flag in unless is set. The caller must then wake the task."""
    cdef uint32_t old = read(state)
    while not old & (DONE | unless):
        if atomics.cas32(state, &old, (old | THROW | cause) + (REQUEST if requests(old) < MAX_REQUESTS else 0)):
            return True
    return False


cdef inline void rethrow(uint32_t* state) noexcept nogil:
    """For the running task: a request that stands was delivered, and then lost to another exception."""
    atomics.or32(state, THROW)


cdef inline bint take_throw(uint32_t* state) noexcept nogil:
    return read(state) & THROW and atomics.and32(state, ~THROW) & THROW


cdef inline uint32_t requests(uint32_t state) noexcept nogil:
    return state // REQUEST


cdef inline bint uncancel(uint32_t* state, uint32_t before) noexcept nogil:
    """Take back one request, made since the state was before. True if no other has come since then."""
    cdef bint alone
    cdef uint32_t old = read(state)
    while True:
        alone = requests(old) <= requests(before) + 1 and not before & THROW
        if atomics.cas32(state, &old, (old & ~THROW if alone else old) - (REQUEST if requests(old) else 0)):
            return alone
