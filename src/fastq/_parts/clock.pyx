# Timers, and chores for those who cannot take the GIL. Uses local and wait; the chores lead on to worker and native.
#
# One thread serves the whole process. It lives while a runtime is running or a timer is pending.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.gil as gil
cimport fastq._parts.heap as heap
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

import _thread

cdef enum:  # nanoseconds
    CLOCK_LINGER = 100_000_000
    THREAD_RETRY = 20_000_000
    DEFERENCE = 1_000_000  # how long the clock leaves timers to workers that have been firing them

cdef struct Timers:
    heap.Heap heap
    word earliest  # a copy of the first deadline, or 0 if there is none, to read without the guard
    sync.Lock lock
    char[64] padding

cdef struct Timer:
    int32_t place  # first, so that the heap's pointer to it is a pointer to the timer
    int32_t shard
    PyObject* waker  # borrowed: the timer leaves its heap before this is freed

cdef Timers[SHARDS] timers
cdef sync.Alarm alarm
cdef word clock_runs = False
cdef word skew = 0
cdef word workers_fire = False
cdef word retry_at = 0
cdef list running_crews = []


cdef inline int64_t timer_now() noexcept:
    return system.now() + atomics.load_relaxed(&skew)


cdef inline void unguard_timers(Timers* own) noexcept:
    atomics.store_relaxed(&own.earliest, own.heap.entries[0].deadline if own.heap.length else 0)
    sync.unguard(&own.lock)


cdef int add_timer(Timer* timer, int64_t deadline, Wakeable waker) except -1:
    timer.shard = local().shard
    cdef Timers* own = &timers[timer.shard]
    sync.guard(&own.lock)
    timer.waker = <PyObject*>waker
    timer.place = heap.ABSENT
    cdef bint added = heap.add(&own.heap, deadline, &timer.place)
    unguard_timers(own)
    if not added:
        raise MemoryError
    sync.ring_by(&alarm, deadline - atomics.load(&skew))
    return start_clock()


cdef inline void remove_timer(Timer* timer) noexcept:
    cdef Timers* own = &timers[timer.shard]
    if timer.waker != NULL:
        sync.guard(&own.lock)
        heap.remove(&own.heap, &timer.place)
        unguard_timers(own)


cdef int64_t fire_timers(int64_t now) noexcept:
    """Wake those whose time has come, and return the next deadline."""
    cdef int64_t earliest = system.FOREVER
    for shard in range(1 if capi.GIL else SHARDS):
        earliest = min(earliest, fire_shard(&timers[shard], now))
    return earliest


cdef int64_t fire_shard(Timers* own, int64_t now) noexcept:
    cdef int64_t deadline
    cdef PyObject* waker
    while True:
        sync.guard(&own.lock)
        deadline = own.heap.entries[0].deadline if own.heap.length else system.FOREVER
        if deadline > now:
            sync.unguard(&own.lock)
            return deadline
        waker = (<Timer*>own.heap.entries[0].place).waker
        if not capi.try_incref(waker):
            waker = NULL
        heap.remove(&own.heap, own.heap.entries[0].place)
        unguard_timers(own)
        wake_and_drop(waker)


cdef inline void fire_own_timers(Local here, int64_t now) noexcept:
    """A busy worker does this between tasks, which keeps them on its core and spares the clock a turn at the GIL."""
    cdef Timers* own = &timers[here.shard]
    now += atomics.load_relaxed(&skew)
    if 0 < atomics.load_relaxed(&own.earliest) <= now:
        if not atomics.load_relaxed(&workers_fire):
            atomics.store_relaxed(&workers_fire, True)
        fire_shard(own, now)


cdef inline void hand_back_timers(Local here) noexcept:
    cdef int64_t earliest = atomics.load_relaxed(&timers[here.shard].earliest)
    if earliest:
        sync.ring_by(&alarm, earliest - atomics.load_relaxed(&skew))


cdef inline int start_clock() except -1:
    if not atomics.load(&clock_runs) and not atomics.swap(&clock_runs, True):
        try:
            _thread.start_new_thread(run_clock, ())
        except BaseException:
            atomics.store(&clock_runs, False)
            raise
    return 0


def run_clock():
    cdef Local here = local()
    cdef capi.PyThreadState* thread
    cdef int64_t deadline, leave_at = 0
    here.is_clock = True
    while here.is_clock:
        start_wanted_threads()
        announce_natives()
        deadline = fire_timers(timer_now())
        run_bytecode()
        if not here.is_clock:
            break
        if deadline != system.FOREVER or running_crews:
            leave_at = system.now() + CLOCK_LINGER
        if deadline != system.FOREVER:
            deadline -= atomics.load(&skew)
            if atomics.swap(&workers_fire, False):
                deadline = max(deadline, system.now() + DEFERENCE)
            sync.ring_by(&alarm, deadline)
        elif not running_crews:
            if system.now() < leave_at:
                sync.ring_by(&alarm, leave_at)
            else:
                # Whoever needs the clock publishes why and then reads the flag; this clears it and then looks.
                atomics.store(&clock_runs, False)
                if not running_crews and fire_timers(0) == system.FOREVER or atomics.swap(&clock_runs, True):
                    break
                continue
        thread = capi.PyEval_SaveThread()
        sync.wait_for_ring(&alarm)
        gil.attach(&machine, thread, False)


cdef int replace_clock(Local here) except -1:
    """A callback is about to block this thread."""
    _thread.start_new_thread(run_clock, ())
    here.is_clock = False
    return 0


cdef void forget_clock(Local here) noexcept:
    global clock_runs
    clock_runs = here.is_clock = False
    alarm.parker = 0
    running_crews.clear()


cdef void start_wanted_threads() noexcept:
    cdef word retry = atomics.load(&retry_at)
    cdef bint retries = retry and system.now() >= retry and atomics.swap(&retry_at, 0)
    cdef crew.Crew* shared
    if retry and not retries:
        sync.ring_by(&alarm, retry)
    for member in running_crews[:]:
        shared = &(<Crew>member).shared
        if retries:
            crew.pass_on(shared)
        while atomics.load(&shared.wanted):
            atomics.add(&shared.wanted, -1)
            try:
                member.start_thread()
            except Exception:
                pass  # it has called retry_soon, and the work waits for that or for another worker


cdef void retry_soon() noexcept:
    cdef int64_t time = system.now() + THREAD_RETRY
    atomics.store(&retry_at, time)
    sync.ring_by(&alarm, time)


def enrol(Crew member not None):
    """Have the clock start the crew's threads when they are wanted."""
    running_crews.append(member)
    sync.ring_by(&alarm, 0)  # it may have rung for this crew already, in vain
    start_clock()


def discharge(Crew member not None):
    announce_natives()
    try:
        running_crews.remove(member)
    except ValueError:
        pass
    sync.ring_by(&alarm, 0)


def advance_clock(double seconds):
    """Move the timers' clock forward. For tests."""
    atomics.add(&skew, <word>(seconds * 1e9))
    sync.ring_by(&alarm, 0)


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
        elif self.deadline != system.FOREVER:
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
