# A worker's life: `run`, at the end of this file. It knows nothing of Python, so the race harness runs it as it is.
#
#                 start                 a pusher unparks it, or its timed park ends
#                   |             +--------------------------------------------+
#                   v             v                                            |
#              +-------------------+       finds nothing, even by spinning   +------+  stopped, or a spare
#     +------> |     SEARCHING     | --------------------------------------> | IDLE | ---------------------> exit
#     |        +-------------------+                                         +------+  that has been idle for long
#     |                  | finds an entry
#     |                  v                   its task begins a blocking wait
#     |        +-------------------+ --------------------------------------> +---------+
#     +------- |      RUNNING      |                                         | BLOCKED |
#  takes none, +-------------------+ <-------------------------------------- +---------+
#  or is told      |           ^             the wait ends
#  to stop         +-----------+ takes the next entry
#
# A worker is attached to the interpreter while it is RUNNING, except for a NOGIL_ENTRY. idle.pxd counts each state, and
# shows that no wake is lost. policy.pxd has the hooks that decide when.
#
# Without a GIL, an object that a worker made and another thread dropped is freed only when the worker *merges
# refcounts*, by running some bytecode. It does that after each time slice, before it goes idle, and then at intervals
# that double. Finalizers can do anything that a task can, so it is RUNNING meanwhile.
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.cpus as cpus
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.sched.time_slice as time_slice
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.deque as deque
cimport fastq._parts.util.parker as parker
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue

# Other threads touch only member and the local queues.
cdef struct Worker:
    idle.Member member
    Worker* next_in_group
    LocalQueue* locals     # one for each of the group's queues, in its order
    LocalQueue* local      # that its entry came from
    RunQueue* active_on    # the queue that counts it as active, if any
    word found             # by its search
    int64_t idle_since     # when it ran out of entries, or 0 if it has run one since
    int64_t merge_at       # when it is next to merge refcounts, if it is idle by then
    void* thread_state     # while it is detached
    bint is_attached
    bint is_initialized
    void* user_data        # for the callbacks
    spin.History spins
    time_slice.TimeSlice time_slice
    policy.State policy

# What the loop needs from above. All but run_nogil are called attached.
cdef struct Callbacks:
    void (*initialize)(Worker*) noexcept nogil            # once, before the first entry
    bint (*run)(Worker*, word entry) noexcept nogil       # False if the task has forked, and this is the child
    void (*run_nogil)(Worker*, word entry) noexcept nogil
    void (*on_clock)(Worker*, int64_t now) noexcept nogil  # between steps, when the worker has read the clock anyway
    void (*before_detach)(Worker*) noexcept nogil
    void (*merge_refcounts)(Worker*) noexcept nogil       # NULL on a build with a GIL


cdef inline void set_up(
    Worker* worker, idle.Group* group, LocalQueue* locals, policy.Scheduler* scheduler
) noexcept nogil:
    """Fill in a zeroed worker, and add its zeroed local queues to the group's queues permanently."""
    cdef int i
    worker.member.group = group
    worker.local = worker.locals = locals
    worker.time_slice.check_interval = 1
    worker.policy.scheduler = scheduler
    worker.idle_since, worker.merge_at = 0, os.FOREVER
    for i in range(group.queue_count):
        run_queue.add_local(group.queues[i], &locals[i])


cdef inline void activate(Worker* worker, RunQueue* queue) noexcept nogil:
    """Record whose entries the worker runs attached, if any."""
    if worker.active_on != queue:
        policy.on_activate(&worker.policy, worker.active_on, queue)
        if worker.active_on != NULL:
            atomics.add(&worker.active_on.active, -1)
        if queue != NULL:
            atomics.add(&queue.active, 1)
        worker.active_on = queue


cdef inline void attach(Worker* worker) noexcept nogil:
    activate(worker, worker.local.queue)
    if not worker.is_attached:
        worker.is_attached = True
        policy.attach_worker(&worker.policy, worker.thread_state, worker.local.queue)
        time_slice.start(&worker.time_slice)


cdef inline void detach(Worker* worker, const Callbacks* callbacks) noexcept nogil:
    if worker.is_attached:
        callbacks.before_detach(worker)
        activate(worker, NULL)
        worker.is_attached = False
        worker.thread_state = policy.detach(worker.policy.scheduler, False)


cdef inline word take_from(Worker* worker, LocalQueue* local) noexcept nogil:
    if not atomics.load(&local.queue.maybe_nonempty):
        return 0
    cdef word fifo_end = atomics.load_relaxed(&local.fifo.bottom)
    cdef uint32_t fetches = local.fetches
    cdef word limit = policy.fetch_limit(&worker.policy, local.queue, &worker.time_slice)
    local.fetch_limit = max(limit, 1)
    cdef word entry = run_queue.take(local, limit > 0)
    if entry:
        worker.local = local
        if atomics.load_relaxed(&local.fifo.bottom) != fifo_end:
            idle.notify(local.queue)  # case C of idle.pxd
        if local.fetches != fetches:
            policy.on_fetch(&worker.policy, local, worker.active_on == local.queue)
    return entry


cdef inline word take(Worker* worker) noexcept nogil:
    """The next entry for a running worker, or 0."""
    cdef LocalQueue* previous = worker.local
    cdef word entry = 0
    cdef int i
    if idle.is_overfull(worker.member.group):
        return 0
    for i in range(worker.member.group.queue_count):
        entry = take_from(worker, &worker.locals[i])
        # Work that it prefers, and has only backed off from, must not wait while it serves a later queue.
        if entry or not policy.fetch_limit(&worker.policy, worker.locals[i].queue, &worker.time_slice):
            break
    if worker.local != previous and run_queue.has_work(previous.queue):
        idle.notify(previous.queue)  # case B of idle.pxd
    return entry


cdef inline bint finds_entry(void* address) noexcept nogil:
    cdef Worker* worker = <Worker*>address
    cdef LocalQueue* local
    cdef int i
    for i in range(worker.member.group.queue_count):
        local = &worker.locals[i]
        if atomics.load(&local.queue.maybe_nonempty) and policy.may_take(&worker.policy, local.queue):
            worker.found = take_from(worker, local)
            if worker.found:
                return True
    return False


cdef inline word search(Worker* worker, bint may_spin) noexcept nogil:
    """An entry for a searching worker, or 0 if it is to go idle."""
    cdef cpus.Cpus* usage = &worker.policy.scheduler.cpus
    if idle.is_overfull(worker.member.group) or not policy.before_search(&worker.policy, &worker.member):
        return 0
    worker.found = 0
    if not finds_entry(worker) and may_spin and spin.pays(&worker.spins) and cpus.begin_spinning(usage):
        spin.instead_of_parking(&worker.spins, finds_entry, worker)
        cpus.end_spinning(usage)
    return worker.found


cdef inline void park(Worker* worker, int64_t deadline) noexcept nogil:
    atomics.add(&worker.policy.scheduler.cpus.awake, -1)
    parker.park(&worker.member.parker, deadline)
    atomics.add(&worker.policy.scheduler.cpus.awake, 1)


cdef inline bint go_idle(Worker* worker) noexcept nogil:
    """Stop searching. A timed parker also does its timed park here, and then gets True."""
    cdef int64_t deadline = os.now() + policy.before_park(&worker.policy, &worker.member)
    cdef bint is_timed = idle.is_timed_parker(&worker.member)
    idle.go_idle(&worker.member)
    if is_timed:
        while atomics.load(&worker.member.is_idle) and os.now() < deadline:
            park(worker, deadline)
        idle.end_timed_park(&worker.member)
    return is_timed


cdef inline bint stay_idle(Worker* worker) noexcept nogil:
    """Park until the worker is searching again. False if its thread is to exit instead."""
    cdef idle.Group* group = worker.member.group
    cdef int64_t now, deadline, expiry = worker.idle_since + tuning.KEEP_ALIVE
    while atomics.load(&worker.member.is_idle):
        now, deadline = os.now(), worker.merge_at
        if atomics.load(&group.is_stopping) and not atomics.load(&group.busy) and idle.try_to_exit(&worker.member, 0):
            return False
        if atomics.load(&group.threads) > group.min_threads:
            deadline = min(deadline, expiry)
            if now >= expiry and idle.try_to_exit(&worker.member, group.min_threads):
                return False
        if now < worker.merge_at:
            park(worker, deadline)
        elif not idle.try_to_search(&worker.member):
            put_off_merge(worker)
    return True


cdef inline void put_off_merge(Worker* worker) noexcept nogil:
    worker.merge_at = worker.idle_since + max(2 * (os.now() - worker.idle_since), tuning.FIRST_REFCOUNT_MERGE)


cdef inline bint step_ends_slice(Worker* worker) noexcept nogil:
    return time_slice.count_step(&worker.time_slice) | policy.after_step(&worker.policy, worker.local.queue)


cdef inline bint run_entries(Worker* worker, word entry, const Callbacks* callbacks) noexcept nogil:
    """RUNNING: run entry, and then others for as long as there are any. False in the child of a fork."""
    if not worker.is_initialized:
        # Not before it has an entry: a slow initializer on a searching worker would hold up the whole queue.
        worker.is_initialized = True
        attach(worker)
        callbacks.initialize(worker)
    while entry:
        if entry & run_queue.NOGIL_ENTRY:
            detach(worker, callbacks)
            atomics.add(&worker.local.queue.nogil_entries, -1)
            callbacks.run_nogil(worker, entry)
        else:
            attach(worker)
            if not callbacks.run(worker, entry):
                return False
            if step_ends_slice(worker):
                if callbacks.merge_refcounts != NULL:
                    callbacks.merge_refcounts(worker)
                worker.time_slice.extension = policy.end_slice(&worker.policy, worker.local.queue)
                time_slice.start(&worker.time_slice)
            if time_slice.has_just_checked(&worker.time_slice):
                callbacks.on_clock(worker, worker.time_slice.checked_at)
            if policy.must_stop(&worker.policy, worker.local.queue):
                break
        entry = take(worker)
    return True


cdef inline bint run(Worker* worker, const Callbacks* callbacks) noexcept nogil:
    """Serve until the thread is to exit. Call it attached and counted as searching. False in the child of a fork."""
    cdef idle.Group* group = worker.member.group
    cdef bint may_spin = True
    cdef word entry
    worker.is_attached, worker.idle_since = True, 0
    atomics.add(&worker.policy.scheduler.cpus.awake, 1)
    while True:
        # SEARCHING
        detach(worker, callbacks)
        entry = search(worker, may_spin)
        if entry:
            # RUNNING. It is active first, so that the policy holds back those whom stop_searching unparks.
            if not entry & run_queue.NOGIL_ENTRY:
                activate(worker, worker.local.queue)
            idle.stop_searching(group)
            if not run_entries(worker, entry, callbacks):
                return False
            idle.start_searching(group)
            may_spin, worker.idle_since = True, 0
            worker.merge_at = 0 if callbacks.merge_refcounts != NULL else os.FOREVER
            continue
        worker.idle_since = worker.idle_since or os.now()
        if os.now() >= worker.merge_at and not idle.is_timed_parker(&worker.member):
            # RUNNING, with no entry.
            idle.stop_searching(group)
            attach(worker)
            callbacks.merge_refcounts(worker)
            idle.start_searching(group)
            may_spin = False
            put_off_merge(worker)
            continue
        # IDLE. A timed parker comes back to a queue that others are busy with, and one that is to merge refcounts to no
        # work at all, so spinning would find nothing.
        may_spin = not go_idle(worker)
        if not stay_idle(worker):
            break
        may_spin = may_spin and os.now() < worker.merge_at
    atomics.add(&worker.policy.scheduler.cpus.awake, -1)
    worker.policy.scheduler.gil.acquire(worker.thread_state)
    if atomics.load(&group.is_stopping):
        idle.stop(group)
    return True


# For the task that a worker is running.

cdef inline void begin_blocking(Worker* worker) noexcept nogil:
    activate(worker, NULL)
    idle.begin_blocking(worker.member.group)


cdef inline void end_blocking(Worker* worker) noexcept nogil:
    idle.end_blocking(worker.member.group)
    activate(worker, worker.local.queue)


cdef inline LocalQueue* local_for(Worker* worker, RunQueue* queue) noexcept nogil:
    """The worker's local queue of a queue, or NULL if it does not serve that."""
    cdef int i
    for i in range(worker.member.group.queue_count):
        if worker.locals[i].queue == queue:
            return &worker.locals[i]
    return NULL


cdef inline void count_if_stolen(Worker* worker) noexcept nogil:
    if worker.local != worker.locals:
        atomics.bump(&worker.local.metrics.stolen)


cdef inline bint is_wanted_elsewhere(Worker* worker) noexcept nogil:
    """Whether a queue that the worker prefers to its present one may have work."""
    cdef LocalQueue* local = worker.locals
    while local != worker.local:
        if atomics.load_relaxed(&local.queue.maybe_nonempty):
            return True
        local += 1
    return False


cdef inline bint consume_budget(Worker* worker) noexcept nogil:
    """For a task that is many small pieces, after each of them. False if it is to yield now."""
    if step_ends_slice(worker):
        time_slice.check_at_next_step(&worker.time_slice)  # so that the loop sees it too
        return False
    return not is_wanted_elsewhere(worker)


cdef inline void drop_newest_while(LocalQueue* local, bint (*drops)(word entry) noexcept nogil) noexcept nogil:
    """Pop entries from the LIFO deque for as long as drops accepts them."""
    cdef word entry = deque.pop(&local.lifo)
    while entry and drops(entry):
        entry = deque.pop(&local.lifo)
    if entry:
        deque.push(&local.lifo, entry)
        idle.notify(local.queue)  # case C of idle.pxd
