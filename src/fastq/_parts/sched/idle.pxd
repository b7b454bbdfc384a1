# Sleep and wake. A worker group is a set of workers that serve the same queues in the same order.
#
# Terms. A worker is *idle* (parked, in its group's idle list), *blocked* (its task is in a blocking fastq wait),
# or *busy*. A busy worker with no entry is *searching*, and is counted as such by every queue that it serves.
# A searching or idle worker runs no user code. One that runs a queue's entries attached is *active* on that queue.
# A group keeps at most `size` workers busy. A worker that stops being blocked is busy at once, even beyond that,
# since it may hold a lock that the others need; the first to end a step then goes idle.
#
# A pusher    P1 publishes its entry, then
#             P2 reads `searching` and `busy`, and unparks a worker if nobody searches and a group has room.
# A worker    W1 lowers `searching` or `busy`, because it found an entry, goes idle or blocks, then
#             W2 looks at each of its queues, and does P2 for any that has work.
#
# The bad case is an entry that nobody takes: P2 counts on a worker whose W2 missed the entry. All four are
# sequentially consistent. If P2 read the count from before W1, then P1 < P2 < W1 < W2, so W2 sees the entry.
#
# These are all the other ways in which an entry can go without a wake, and why none loses it.
#
# A. A timed parker. This is an idle worker that is registered with a queue, and parks for a bounded time. P2 may count
#    on it as on a searcher. The worker clears the registration and then does W2, so the argument above holds with
#    that store as W1. P2 counts on it only while another worker is active and no entry could run without the GIL, but
#    those two conditions can only add wakes.
# B. A tail push. A worker may push one entry without P2 as a step ends, since it takes next: after at most a
#    handoff of the GIL, its timers and some finalizers. If it takes an entry of the same queue, the queue holds as
#    many as before, and they have had their P2. If it takes from another queue, it does the P2 that it left out.
#    If it takes none, or a finalizer blocks first, it reaches W1.
# C. Moving entries. A worker that fetches several, or pops one and puts it back, hides them for a moment from W2.
#    So it does P2 afterwards.
# D. A policy that says no. It can stop a worker from taking an entry, but that worker is then searching, and leaves
#    that state only through W1 and W2. If nobody is left to count on, W2 unparks the worker itself.
# E. A new thread. It counts as searching from P2 on, and the timer driver starts it, as long as the group is
#    registered. If that fails, undoing the count is W1, and the driver does W2 a little later.
# F. A group that has all the threads that it may have, none of them idle. Entries wait until one of its workers takes
#    again, which each does after its step. If the group has no spares at all, its blocked workers stay counted as busy.
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.util.parker as parker
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue

cdef struct Group:
    RunQueue** queues
    int queue_count
    word size
    word max_threads     # size, and the spares
    word extra_threads   # allowed beyond that, since every thread has been blocked for long
    word extended_at     # when that was last raised
    word min_threads     # threads beyond these exit when they have been idle for a while
    parker.DeadlineParker* driver  # of the timer driver, which starts threads because that takes the GIL
    word busy            # raised above size only by a worker that stops being blocked
    spin.Lock lock       # for writing the rest, and for raising busy otherwise
    word is_stopping     # all the threads exit once none is busy
    word start_failed    # the last thread that it tried to start did not
    word threads         # the wanted ones included
    word wanted_threads  # counted as searching, and not yet started
    Member* idle         # the most recent first, since its cache is warm

# The part of a worker that other threads touch.
cdef struct Member:
    Group* group
    parker.Parker parker
    word is_idle
    Member* next_idle


cdef inline bint has_room(Group* group) noexcept nogil:
    return atomics.load(&group.busy) < group.size


cdef inline bint is_overfull(Group* group) noexcept nogil:
    return atomics.load(&group.busy) > group.size


cdef inline bint may_grow(Group* group) noexcept nogil:
    return atomics.load(&group.threads) < group.max_threads + atomics.load(&group.extra_threads)


cdef inline bint is_exhausted(Group* group) noexcept nogil:
    """Whether every thread that the group may have is blocked."""
    cdef bint at_limit = not may_grow(group) or atomics.load(&group.start_failed)
    return at_limit and not atomics.load(&group.busy) and atomics.load_pointer(&group.idle) == NULL


cdef inline bint is_starved(RunQueue* queue) noexcept nogil:
    """Whether the queue has work, and every thread that may serve it is blocked."""
    cdef Group** group = <Group**>queue.groups
    while group[0] != NULL and is_exhausted(group[0]):
        group += 1
    return group[0] == NULL and run_queue.has_work(queue)


cdef inline void count_searching(Group* group, word change) noexcept nogil:
    cdef int i
    for i in range(group.queue_count):
        atomics.add(&group.queues[i].searching, change)


cdef inline void count_busy_searching(Group* group, word change) noexcept nogil:
    """Call under the group's lock."""
    atomics.add(&group.busy, change)
    count_searching(group, change)


cdef inline void leave_idle_list(Member* member) noexcept nogil:
    """Call under the group's lock."""
    cdef Member** link = &member.group.idle
    while link[0] != member:
        link = &link[0].next_idle
    atomics.store_pointer(link, member.next_idle)
    atomics.store(&member.is_idle, False)


# The pusher's side.

cdef inline bint unpark_one(Group* group) noexcept nogil:
    """Make one more worker search: an idle one, or else a new thread. False if the group has no room for it."""
    spin.lock(&group.lock)
    cdef Member* member = group.idle
    cdef bint found = has_room(group) and (member != NULL or may_grow(group))
    if found:
        count_busy_searching(group, 1)
        if member != NULL:
            leave_idle_list(member)
        else:
            atomics.add(&group.threads, 1)
            atomics.add(&group.wanted_threads, 1)
    spin.unlock(&group.lock)
    if found and member != NULL:
        parker.unpark(&member.parker)
    elif found:
        parker.unpark_at(group.driver, 0)
    return found


cdef inline void notify(RunQueue* queue) noexcept nogil:
    """P2."""
    cdef Group** group = <Group**>queue.groups
    run_queue.mark_nonempty(queue)
    if atomics.load(&queue.searching):
        return
    if atomics.load_pointer(&queue.timed_parker) and atomics.load(&queue.active):  # case A
        if not atomics.load(&queue.nogil_entries):
            return
    while group[0] != NULL and not (has_room(group[0]) and unpark_one(group[0])):
        group += 1


cdef inline bint push(RunQueue* queue, LocalQueue* local, word entry, bint lifo, bint is_tail) noexcept nogil:
    """P1 and P2. local is the caller's local queue of this queue, or NULL. False if memory has run out."""
    if not run_queue.publish(queue, local, entry, lifo):
        return False
    if not is_tail or local == NULL:  # case B
        notify(queue)
    return True


# The worker's side.

cdef inline void notify_if_work(Group* group) noexcept nogil:
    """W2."""
    cdef int i
    for i in range(group.queue_count):
        if run_queue.has_work(group.queues[i]):
            notify(group.queues[i])


cdef inline void start_searching(Group* group) noexcept nogil:
    count_searching(group, 1)


cdef inline void stop_searching(Group* group) noexcept nogil:
    count_searching(group, -1)
    notify_if_work(group)


cdef inline void go_idle(Member* member) noexcept nogil:
    """Go from searching to idle. Its own W2 may make the worker search again at once."""
    cdef Group* group = member.group
    spin.lock(&group.lock)
    member.next_idle = group.idle
    atomics.store_pointer(&group.idle, member)
    atomics.store(&member.is_idle, True)
    atomics.add(&group.busy, -1)
    spin.unlock(&group.lock)
    stop_searching(group)


cdef inline void offer_timed_park(Member* member, RunQueue* queue) noexcept nogil:
    """Become the queue's timed parker, if it has none. The worker must go idle next."""
    cdef void* nobody = NULL
    atomics.cas_pointer(&queue.timed_parker, &nobody, member)


cdef inline bint is_timed_parker(Member* member) noexcept nogil:
    cdef int i
    for i in range(member.group.queue_count):
        if atomics.load_pointer(&member.group.queues[i].timed_parker) == member:
            return True
    return False


cdef inline bint try_to_search(Member* member) noexcept nogil:
    """Go from idle to searching, if the group has room. False if the worker is still idle."""
    spin.lock(&member.group.lock)
    if member.is_idle and has_room(member.group):
        count_busy_searching(member.group, 1)
        leave_idle_list(member)
    cdef bint searches = not member.is_idle
    spin.unlock(&member.group.lock)
    return searches


cdef inline void end_timed_park(Member* member) noexcept nogil:
    """Search again if the group has room, and else stay idle. Either way, pushers no longer count on this worker."""
    cdef Group* group = member.group
    cdef int i
    try_to_search(member)
    for i in range(group.queue_count):
        if atomics.load_pointer(&group.queues[i].timed_parker) == member:
            atomics.store_pointer(&group.queues[i].timed_parker, NULL)
    notify_if_work(group)


cdef inline void begin_blocking(Group* group) noexcept nogil:
    """Go from running to blocked, so that another thread can stand in."""
    if group.max_threads > group.size:  # case F
        atomics.add(&group.busy, -1)
    notify_if_work(group)


cdef inline void end_blocking(Group* group) noexcept nogil:
    if group.max_threads > group.size:
        atomics.add(&group.busy, 1)


# Threads that come and go.

cdef inline bint reserve_thread(Group* group, word up_to) noexcept nogil:
    """Count a thread that the caller will start, as searching, unless the group has up_to threads already."""
    spin.lock(&group.lock)
    cdef bint reserved = group.threads < up_to
    if reserved:
        atomics.add(&group.threads, 1)
        count_busy_searching(group, 1)
    spin.unlock(&group.lock)
    return reserved


cdef inline void unreserve_thread(Group* group) noexcept nogil:
    """Undo the count of a thread that failed to start. W2 is left for later (case E): now it would only fail again."""
    spin.lock(&group.lock)
    atomics.store(&group.start_failed, True)
    atomics.add(&group.threads, -1)
    count_busy_searching(group, -1)
    spin.unlock(&group.lock)


cdef inline bint try_to_exit(Member* member, word min_threads) noexcept nogil:
    """Take an idle worker out of its group, unless that would leave fewer than min_threads."""
    cdef Group* group = member.group
    spin.lock(&group.lock)
    cdef bint exits = member.is_idle and group.threads > min_threads
    if exits:
        leave_idle_list(member)
        atomics.add(&group.threads, -1)
        atomics.store(&group.extra_threads, max(0, group.threads - group.max_threads))
    spin.unlock(&group.lock)
    return exits


cdef inline bint allow_more_threads(Group* group, word count, word now, word interval) noexcept nogil:
    """Raise the group's limit, unless that was done less than interval ago. Returns whether it did."""
    spin.lock(&group.lock)
    cdef bint allows = now - group.extended_at >= interval
    if allows:
        group.extended_at = now
        atomics.add(&group.extra_threads, count)
    spin.unlock(&group.lock)
    notify_if_work(group)
    return allows


cdef inline void stop(Group* group) noexcept nogil:
    """Have the threads exit once there is no work. This tells one idle worker, and each that exits tells the next."""
    spin.lock(&group.lock)
    atomics.store(&group.is_stopping, True)
    if group.idle != NULL:
        parker.unpark(&group.idle.parker)
    spin.unlock(&group.lock)
