# Moving tasks from a process queue's backlog into shared memory, in order.
#
# One thread at a time feeds each priority. If it meets a call that needs Python code, it hands that call, and with it
# the right to feed, to the manager. A thread that finds another feeding just leaves: that one goes on until it has
# seen, under the lock, that there is nothing more to send or no room.
cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memset

cimport fastq._parts.ipc.plain as plain
cimport fastq._parts.ipc.rings as rings
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

from asyncio import CancelledError
from functools import partial

cdef enum:  # in place of a slot
    NO_CALL = -1     # the backlog is empty, or there is no room
    STALE_ENTRY = -2

cdef struct Spawned:
    PyObject* task  # owned
    word spawn

# The tasks of one priority that have not been sent. It is under the queue's lock.
cdef struct Backlog:
    Spawned* tasks  # a ring
    word capacity
    word first
    word length
    word known_head
    word handed     # one more than the slot of a call that the manager is to go on with, or 0
    bint is_fed     # by some thread
    bint is_jammed  # its ring is full of calls that were taken back, and no event will tell when that ends


cdef bint add_to_backlog(Backlog* backlog, BaseTask task, word spawn) noexcept:
    cdef Spawned* grown
    cdef word capacity = max(2 * backlog.capacity, tuning.FEED_BATCH)
    if backlog.length == backlog.capacity:
        grown = <Spawned*>PyMem_RawMalloc(capacity * sizeof(Spawned))
        if grown == NULL:
            return False
        for i in range(backlog.length):
            grown[i] = backlog.tasks[backlog.first + i & backlog.capacity - 1]
        PyMem_RawFree(backlog.tasks)
        backlog.tasks, backlog.capacity, backlog.first = grown, capacity, 0
    backlog.tasks[backlog.first + backlog.length & backlog.capacity - 1] = Spawned(new_reference(task), spawn)
    backlog.length += 1
    return True


cdef inline void drop_first(Backlog* backlog) noexcept:
    backlog.first = backlog.first + 1 & backlog.capacity - 1
    backlog.length -= 1
    if not backlog.length and backlog.capacity > tuning.KEPT_BACKLOG:
        PyMem_RawFree(backlog.tasks)
        backlog.tasks, backlog.capacity, backlog.first = NULL, 0, 0


@cython.final
@cython.no_gc
cdef class Feeding:
    """What one thread remembers while it feeds."""

    cdef object fn  # of the last call
    cdef ProgramSnapshot snapshot
    cdef ProgramSnapshot environment
    # These wait until it has stopped, since ending or freeing a task can run users' code.
    cdef list left_over  # feeds that have sent their last item, and the slots of calls that were cancelled
    cdef list garbage    # tasks that were cancelled in the backlog


@cython.no_gc_clear
cdef class ProcessFeeder(ProcessCalls):
    cdef Backlog backlogs[2]
    cdef readonly word spawns  # under the lock
    cdef word tickets
    cdef word grow_at[2]       # with more calls in flight, in all or on HIGH, the manager has a worker to start
    cdef readonly dict snapshots  # by the id of their function; the environment's key is None

    def __cinit__(self):
        self.snapshots = {}

    def __dealloc__(self):
        for priority in range(2):
            PyMem_RawFree(self.backlogs[priority].tasks)

    def pack(self, fn, call, context, is_plain, is_item, spawn, given):
        """Hook, called on the manager: (snapshot or None, the pickled call's Extent or None, bytes that are new).

        call is (args, keywords, decimal's settings), which the slot holds already if is_plain. The arguments were
        given at the latest when the count of spawns was `given`.
        """
        raise NotImplementedError

    def environment(self, spawn):
        """Hook, called on the manager: its snapshot."""
        raise NotImplementedError

    cdef bint push_new(self, BaseTask task, int where, work) noexcept:
        cdef int priority = rings.HIGH if task.flags & HIGH_PRIORITY else rings.LOW
        spin.lock_object(&self.lock)
        atomics.bump(&self.spawns)
        cdef bint is_added = add_to_backlog(&self.backlogs[priority], task, self.spawns)
        # With many calls in flight, results will come and whoever collects them feeds. So this can wait for a batch.
        cdef bint feeds = (
            self.in_flight[priority] < tuning.EAGER_CALLS * self.workers
            or self.backlogs[priority].length % tuning.FEED_BATCH == 0
        )
        spin.unlock_object(&self.lock)
        if not is_added:
            if state.claim_unstarted(&task.state, False):
                abandon(task, MemoryError())
        elif feeds and self.is_live():
            self.on_backlog(priority)
        return True

    cdef void on_backlog(self, int priority) noexcept:
        self.feed(priority, False)

    def submit_chunk(self, Chunk chunk not None):
        """Have the items of a map's chunk sent: those that it has by the time that their turn comes."""
        cdef ChunkFeed feed = ChunkFeed.__new__(ChunkFeed)
        cdef ThreadLocal tls = thread_local()
        cdef PyObject* argument = <PyObject*>feed
        cdef Task task = new_task(tls, <PyObject*>chunk.job.fn, &argument, 1)
        untrack(task)
        set_variables(task, chunk.variables)
        task.flags |= HIGH_PRIORITY if chunk.job.is_high else 0
        feed.chunk, feed.unfinished, feed.is_sending = chunk, 1, True
        chunk.job.first_spawn = chunk.job.first_spawn or atomics.load(&self.spawns) + 1
        launch(task, self, tls, OVER_CAPACITY, NULL)
        chunk.adopt(task)
        add_callback(task, feed.on_done, task, None, True)

    cdef bint feed(self, int priority, bint is_manager) noexcept:
        """Returns whether the manager has stopped only to see to other things."""
        cdef Backlog* backlog = &self.backlogs[priority]
        cdef word index = NO_CALL, count = 0
        cdef bint has_more = False
        spin.lock_object(&self.lock)
        cdef bint is_empty = not backlog.length and not backlog.handed
        spin.unlock_object(&self.lock)
        if is_empty:
            return False
        cdef Feeding feeding = Feeding.__new__(Feeding)  # first, so that a lack of memory leaves nothing half done
        feeding.left_over, feeding.garbage = [], []
        spin.lock_object(&self.lock)
        if is_manager and backlog.handed:
            index, backlog.handed = backlog.handed - 1, 0
        elif backlog.is_fed or not backlog.length or not self.has_room(priority):
            spin.unlock_object(&self.lock)
            return False
        backlog.is_fed = True
        spin.unlock_object(&self.lock)
        cdef int64_t start = os.now()
        while not has_more:
            if index == NO_CALL and (index := self.take_next(priority, feeding)) == NO_CALL:
                break
            if index != STALE_ENTRY and self.send_quickly(index, feeding):
                count += 1
                if count % tuning.FEED_BATCH == 0:
                    self.flush(priority)
            elif index != STALE_ENTRY:
                if is_manager:
                    self.flush(priority)
                    self.send_slowly(index, feeding)
                    has_more = os.now() - start > tuning.FEED_SLICE
                spin.lock_object(&self.lock)
                backlog.handed, backlog.is_fed = 0 if is_manager else index + 1, not has_more
                spin.unlock_object(&self.lock)
                if not is_manager:
                    self.summon()
                    break
            index = NO_CALL
        self.flush(priority)
        for task in feeding.left_over:
            self.leave_backlog(task)
        return has_more

    cdef inline bint has_room(self, int priority) noexcept:
        """Under the lock."""
        cdef Backlog* backlog = &self.backlogs[priority]
        if self.free_count <= (0 if priority == rings.HIGH else self.shared.mask // tuning.HIGH_SLOT_SHARE):
            return False
        if self.sent_bytes > tuning.MAX_SENT_BYTES and self.in_flight[priority] >= 2 * self.workers:
            return False
        cdef bint was_jammed = backlog.is_jammed
        backlog.is_jammed = not rings.has_room(&self.shared, priority, &backlog.known_head)
        if backlog.is_jammed and not was_jammed:
            self.summon()  # to set its timer
        return not backlog.is_jammed

    cdef inline word take_next(self, int priority, Feeding feeding) noexcept:
        """Give the next call a slot. With NO_CALL, the caller no longer feeds."""
        cdef Backlog* backlog = &self.backlogs[priority]
        cdef word index = STALE_ENTRY, item = -1
        cdef SentCall* call
        spin.lock_object(&self.lock)
        if not backlog.length or not self.has_room(priority):
            backlog.is_fed = False
            spin.unlock_object(&self.lock)
            return NO_CALL
        cdef Spawned first = backlog.tasks[backlog.first]
        cdef BaseTask task = <BaseTask>first.task
        # Only a chunk's feed stays in the backlog once it has been claimed.
        cdef bint is_live = not has(task, state.QUEUED) or state.pop(&task.state) == state.START
        cdef ChunkFeed feed = feed_of(task) if is_live else None
        if feed is not None and not has(task, state.CANCEL):
            item = feed.chunk.claim_to_send()
        if item >= 0 or is_live and feed is None:
            self.free_count -= 1
            index = self.free_slots[self.free_count]
            atomics.bump(&self.in_flight[priority])
            call = &self.calls[index]
            memset(call, 0, sizeof(SentCall))
            call.task, call.item, call.spawn, call.priority = new_reference(task), item, first.spawn, priority
            if item >= 0:
                feed.unfinished += 1
                call.spawn, call.time_limit = feed.chunk.job.first_spawn, feed.chunk.job.time_limit
            elif type(task) is LimitedTask:
                call.time_limit = (<LimitedTask>task).time_limit
        if item < 0:
            drop_first(backlog)
            capi.decref(first.task)
        spin.unlock_object(&self.lock)
        if index == STALE_ENTRY:
            (feeding.left_over if is_live else feeding.garbage).append(task)
        return index

    cdef void leave_backlog(self, left) noexcept:
        if type(left) is int:
            self.end_slot(left, None, CancelledError(), 0)
        else:
            if not has(<BaseTask>left, state.CANCEL):
                feed = feed_of(<BaseTask>left)
                feed.is_sending = False
                feed.chunk.withdraw()
            self.count_finished(<BaseTask>left)

    cdef tuple write_call(self, word index):
        """Put the call in its slot if it is plain. Returns (fn, (args, keywords, decimal's settings), is_plain)."""
        cdef SentCall* call = &self.calls[index]
        cdef BaseTask task = <BaseTask>call.task
        cdef Chunk chunk
        fn, keywords, settings = work_of(task), keywords_of(task), decimal_settings(task.context)
        if call.item < 0:
            args = args_of(task)
        else:
            chunk = feed_of(task).chunk
            args = chunk.items[call.item] if chunk.job.star else (chunk.items[call.item],)
        if type(fn) is partial and call.item < 0:  # which is how a spawn gives keywords
            unwrapped = fn.args + args, {**fn.keywords, **(keywords or {})} or None, settings
            if self.write_payload(index, unwrapped):
                return fn.func, unwrapped, True
        arguments = args, keywords, settings
        return fn, arguments, self.write_payload(index, arguments)

    cdef inline bint write_simple_call(self, word index) except -1:
        """The same for the commonest kind, with no tuples made."""
        cdef BaseTask task = <BaseTask>self.calls[index].task
        cdef plain.Writer writer
        if task.kind > CALL_2 or self.calls[index].item >= 0:
            return False
        if type(work_of(task)) is partial or has_decimal(task.context):
            return False
        plain.begin(&writer, self.shared.slots[index].payload)
        self.shared.slots[index].flags = rings.ARGUMENTS
        return plain.write_array(&writer, plain.TUPLE, task.args, task.kind)

    cdef inline bint write_payload(self, word index, tuple arguments) except -1:
        cdef rings.Slot* slot = &self.shared.slots[index]
        cdef plain.Writer writer
        plain.begin(&writer, slot.payload)
        slot.flags = rings.ARGUMENTS if arguments[1] is None and arguments[2] is None else 0
        return plain.write(&writer, arguments[0] if slot.flags else arguments)

    cdef inline bint send_quickly(self, word index, Feeding feeding) noexcept:
        """False if it takes the manager."""
        cdef SentCall* call = &self.calls[index]
        cdef word now = atomics.load(&self.spawns)
        cdef PyObject* context = (<BaseTask>call.task).context
        try:
            fn = work_of(<BaseTask>call.task)
            if not self.write_simple_call(index):
                fn, _, is_plain = self.write_call(index)
                if not is_plain:
                    return False
            snapshot = feed_of(<BaseTask>call.task).chunk.job.snapshot if call.item >= 0 else None
            if snapshot is None:
                if fn is not feeding.fn:
                    feeding.fn, feeding.snapshot = fn, self.snapshots.get(<size_t><void*>fn)
                snapshot = feeding.snapshot
            if feeding.environment is None:
                feeding.environment = self.snapshots.get(None)
            if snapshot is None or not (<ProgramSnapshot>snapshot).serves_quickly(call.spawn, now, context):
                return False
            if feeding.environment is None or not feeding.environment.serves_quickly(call.spawn, now, context):
                return False
        except Exception:
            return False
        self.publish(index, <ProgramSnapshot>snapshot, feeding, 0)
        return True

    cdef void send_slowly(self, word index, Feeding feeding) noexcept:
        cdef SentCall* call = &self.calls[index]
        cdef Extent pickled
        feeding.fn = None
        try:
            fn, arguments, is_plain = self.write_call(index)
            context = as_context((<BaseTask>call.task).context)
            given = call.spawn if call.item < 0 else self.when_read(feed_of(<BaseTask>call.task).chunk, call.item)
            snapshot, pickled, new_bytes = self.pack(
                fn, arguments, context, is_plain, call.item >= 0, call.spawn, given
            )
            feeding.environment = self.environment(call.spawn)
            if pickled is not None:
                self.write_payload(index, (pickled.location, None, None))
                self.shared.slots[index].flags = rings.STORED
                call.arguments = new_reference(pickled)
            elif call.item >= 0:
                feed_of(<BaseTask>call.task).chunk.job.snapshot = snapshot
        except BaseException as error:
            self.end_slot(index, None, without_own_frames(error), 0)
        else:
            self.publish(index, snapshot, feeding, new_bytes)

    cdef word when_read(self, Chunk chunk, word item) noexcept:
        """A count of spawns that came after the map had read the item. It serves all that have been read by then."""
        cdef MapJob job = chunk.job
        if chunk.offset + item >= job.items_stamped:
            job.items_stamped = atomics.load(&job.items_read)
            spin.lock_object(&self.lock)
            atomics.bump(&self.spawns)
            job.stamp = self.spawns
            spin.unlock_object(&self.lock)
        return job.stamp

    cdef inline void publish(self, word index, ProgramSnapshot snapshot, Feeding feeding, word new_bytes) noexcept:
        cdef SentCall* call = &self.calls[index]
        cdef rings.Slot* slot = &self.shared.slots[index]
        cdef int64_t time_limit = call.time_limit
        call.snapshot, call.environment = new_reference(snapshot), new_reference(feeding.environment)
        slot.snapshot = snapshot.extent.location if snapshot is not None else 0
        slot.environment, slot.cancel, slot.started_at = feeding.environment.extent.location, 0, 0
        slot.flags |= rings.IS_HIGH if call.priority == rings.HIGH else 0
        slot.flags |= rings.TELLS_START if (<BaseTask>call.task).flags & COUNTED else 0
        spin.lock_object(&self.lock)
        cdef bint is_cancelled = has(<BaseTask>call.task, state.CANCEL)
        if not is_cancelled:
            call.is_published, call.sent_bytes = True, new_bytes
            self.sent_bytes += new_bytes
            self.tickets += 1
            rings.push(&self.shared, call.priority, index, self.tickets)
        spin.unlock_object(&self.lock)
        if is_cancelled:
            feeding.left_over.append(index)
        elif time_limit and self.enforce_by(os.now() + time_limit):
            self.summon()

    cdef inline void flush(self, int priority) noexcept:
        spin.lock_object(&self.lock)
        cdef word* tail = &self.shared.header.rings[priority].tail
        cdef bint has_new = atomics.load_relaxed(tail) != self.shared.pushed[priority]
        if has_new:
            rings.flush(&self.shared, priority)
        cdef bint needs_manager = (
            self.total_in_flight() > atomics.load(&self.grow_at[rings.LOW])
            or self.in_flight[rings.HIGH] > atomics.load(&self.grow_at[rings.HIGH])
        )
        spin.unlock_object(&self.lock)
        if has_new:
            rings.wake_workers(&self.shared)
        if has_new and needs_manager:
            self.summon()


cdef object without_own_frames(error):
    """They would keep the call's arguments and the program's objects alive for as long as the error."""
    BaseException.with_traceback(error, None)
    return error
