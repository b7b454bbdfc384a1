# The parent's side of a process queue's slots: whose call each holds, and taking a call back or stopping it.
#
# The queue's own thread is its *manager*. Any other thread that spawns or waits also feeds calls and collects results,
# but only those that need no Python code. So no signal handler can interrupt it halfway, and no event loop pickles.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport free

cimport fastq._parts.ipc.rings as rings
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

from asyncio import CancelledError

# What the parent knows of a slot that is in use.
cdef struct SentCall:
    PyObject* task         # owned, as are the next three. For an item of a map, its chunk's feed
    PyObject* snapshot     # these keep what the call needs in the file
    PyObject* environment
    PyObject* arguments
    word item              # its index in its chunk, or -1
    word spawn             # the queue's count of spawns when it came
    word sent_bytes
    int64_t time_limit     # or 0
    int64_t kill_at        # or 0
    int priority
    bint is_published
    bint has_timed_out


@cython.final
@cython.no_gc_clear
cdef class ChunkFeed:
    """The argument of a task that sends a chunk's items, and ends with the last of their results."""

    cdef Chunk chunk
    cdef word unfinished  # its calls, plus one while it is in the backlog; under the queue's lock
    cdef bint is_sending

    def on_done(self, task):
        self.chunk.tasks.discard(task)
        if self.is_sending:  # so it has been cancelled
            self.chunk.fail_rest(CancelledError())


cdef inline ChunkFeed feed_of(BaseTask task):
    """Of a task that has been claimed, and has not ended. None for an ordinary one."""
    return <ChunkFeed>task.args[0] if task.kind == CALL_1 and type(<object>task.args[0]) is ChunkFeed else None


@cython.no_gc_clear
cdef class ProcessCalls(Backend):
    cdef rings.Rings shared
    cdef word is_open
    cdef word is_summoned  # the manager has something to do
    cdef word enforce_at   # when it is to look at time limits and kills
    # These are under the lock.
    cdef spin.Lock lock
    cdef SentCall* calls       # by slot
    cdef word* free_slots  # a stack
    cdef word free_count
    cdef word in_flight[2]
    cdef word sent_bytes

    def __dealloc__(self):
        free(self.calls)
        free(self.free_slots)

    cdef inline bint is_live(self) noexcept:
        """The child of a fork maps the same memory, and must leave it alone."""
        return atomics.load(&self.is_open) and self.generation == generation

    cdef inline word total_in_flight(self) noexcept:
        return atomics.load_relaxed(&self.in_flight[rings.HIGH]) + atomics.load_relaxed(&self.in_flight[rings.LOW])

    cdef inline void summon(self) noexcept:
        if not atomics.load(&self.is_summoned) and not atomics.swap(&self.is_summoned, True):
            rings.ring_bell(&self.shared)

    cdef inline SentCall release_slot(self, word index) noexcept:
        """Under the lock. The caller gets the call's references, for end_call."""
        cdef SentCall call = self.calls[index]
        self.calls[index].task, self.calls[index].is_published = NULL, False
        self.free_slots[self.free_count] = index
        self.free_count += 1
        atomics.store_relaxed(&self.in_flight[call.priority], self.in_flight[call.priority] - 1)
        self.sent_bytes -= call.sent_bytes
        return call

    cdef void end_slot(self, word index, value, error, word size) noexcept:
        """For a call that nobody else can end."""
        spin.lock_object(&self.lock)
        cdef SentCall call = self.release_slot(index)
        spin.unlock_object(&self.lock)
        self.end_call(&call, value, error, size)

    cdef void end_call(self, SentCall* call, value, error, word size) noexcept:
        """With error, or with value if that is None. Either takes at least size bytes."""
        cdef BaseTask task = <BaseTask>call.task
        drop_references(call)
        if call.has_timed_out and isinstance(error, CancelledError):
            error = timed_out(task, call.time_limit, error)
        if call.item < 0:
            end_claimed(task, value, error)
            return
        cdef Chunk chunk = feed_of(task).chunk
        if error is None:
            chunk.put(call.item, new_reference(value), NULL, size)
        else:
            chunk.fail(call.item, error, isinstance(error, CancelledError) and has(task, state.CANCEL), size)
        if chunk.job.is_full():
            self.hold_back(chunk.job, call.priority)
        self.count_finished(task)

    cdef void count_finished(self, BaseTask task) noexcept:
        cdef ChunkFeed feed = feed_of(task)
        spin.lock_object(&self.lock)
        feed.unfinished -= 1
        cdef bint is_last = not feed.unfinished
        spin.unlock_object(&self.lock)
        if is_last:
            end_claimed(task, None, CancelledError() if has(task, state.CANCEL) else None)

    cdef void hold_back(self, MapJob job, int priority) noexcept:
        """A map's results have filled their memory, so the items that may no longer start go back to their chunks."""
        cdef SentCall call
        cdef word index, position = atomics.load(&self.shared.header.rings[priority].head)
        cdef word stop = atomics.load(&self.shared.header.rings[priority].tail)
        cdef list returned = []
        while position < stop:
            call.task = NULL
            spin.lock_object(&self.lock)
            index = rings.slot_of(&self.shared, self.shared.entries[priority][position & self.shared.mask])
            if self.calls[index].is_published and self.calls[index].item >= 0:
                chunk = feed_of(<BaseTask>self.calls[index].task).chunk
                if chunk.job is job and not job.may_start(chunk.offset + self.calls[index].item):
                    if rings.revoke(&self.shared, index, rings.WAITING):
                        call = self.release_slot(index)
                        chunk.give_back(call.item)
            spin.unlock_object(&self.lock)
            chunk = None
            if call.task != NULL:
                returned.append(<object>call.task)
                drop_references(&call)
            position += 1
        for task in returned:
            feed_of(task).chunk.offer()  # the consumer may have made room meanwhile
            self.count_finished(task)

    cdef inline word find(self, BaseTask task, word start) noexcept:
        """Under the lock: the first slot from start on with a published call of the task, or -1."""
        cdef word index
        for index in range(start, self.shared.mask + 1):
            if self.calls[index].task == <PyObject*>task and self.calls[index].is_published:
                return index
        return -1

    cdef bint take_back(self, BaseTask task) noexcept:
        cdef SentCall call
        if not self.is_live() or is_done(task):
            return False
        spin.lock_object(&self.lock)
        cdef word index = self.find(task, 0)
        cdef bint is_taken = index >= 0 and self.calls[index].item < 0
        is_taken = is_taken and rings.revoke(&self.shared, index, rings.WAITING)
        if is_taken:
            call = self.release_slot(index)
        spin.unlock_object(&self.lock)
        if is_taken:
            drop_references(&call)
            self.summon()  # to fill the slot
        return is_taken

    cdef void on_cancel(self, BaseTask task) noexcept:
        """The task has its CANCEL flag by now, so a call of it that is not yet published never will be."""
        cdef SentCall call
        cdef word index = -1
        cdef bint is_forced = has(task, state.FORCE)
        while self.is_live():
            call.task = NULL
            spin.lock_object(&self.lock)
            index = self.find(task, index + 1)
            if index >= 0 and rings.revoke(&self.shared, index, rings.WAITING):
                call = self.release_slot(index)
            elif index >= 0:
                self.interrupt_slot(index, rings.FORCED if is_forced else rings.ASKED)
            spin.unlock_object(&self.lock)
            if call.task != NULL:
                self.end_call(&call, None, CancelledError(), 0)
            if index < 0:
                self.summon()
                return

    cdef void on_force(self, BaseTask task) noexcept:
        if not is_done(task):
            self.on_cancel(task)

    cdef inline void interrupt_slot(self, word index, unsigned int how) noexcept:
        """Under the lock."""
        if atomics.load32(&self.shared.slots[index].cancel) < how:
            atomics.swap32(&self.shared.slots[index].cancel, how)
        if how == rings.FORCED:
            atomics.store(&self.enforce_at, 0)

    cdef bint is_waiting(self, BaseTask task) noexcept:
        if not self.is_live():
            return False
        spin.lock_object(&self.lock)
        cdef word index = self.find(task, 0)
        while index >= 0 and rings.worker_of(&self.shared, index) < 0:
            index = self.find(task, index + 1)
        spin.unlock_object(&self.lock)
        return index < 0

    def claimed_calls(self):
        """(worker, slot, task, seconds since it started, whether it has ended) of each call that a worker has."""
        cdef list found = []
        cdef word index, worker, started_at = 0
        for index in range(self.shared.mask + 1 if self.is_live() else 0):
            spin.lock_object(&self.lock)
            worker = rings.worker_of(&self.shared, index) if self.calls[index].is_published else -1
            if worker >= 0:
                task, started_at = <object>self.calls[index].task, atomics.load(&self.shared.slots[index].started_at)
            has_ended = atomics.load(&self.shared.slots[index].state) & rings.PHASE == rings.ENDED
            spin.unlock_object(&self.lock)
            if worker >= 0:
                found.append((worker, index, task, (os.now() - started_at) / 1e9 if started_at else 0.0, has_ended))
                task = None
        return found

    cdef word count_waiting(self) noexcept:
        cdef set published = set()
        cdef word index
        for index in range(self.shared.mask + 1 if self.is_live() else 0):
            if self.calls[index].task != NULL:
                published.add(<size_t>self.calls[index].task)
        return len(published - {<size_t><void*>task for _, _, task, _, _ in self.claimed_calls()})

    def enforce_limits(self):
        """For the manager: the workers to interrupt, and those to kill."""
        cdef list interrupted = [], killed = []
        cdef int64_t due, now = os.now(), earliest = os.FOREVER
        cdef word index, worker
        cdef bint is_live, interrupts, kills
        cdef SentCall* call
        if now < atomics.load(&self.enforce_at):
            return interrupted, killed
        atomics.store(&self.enforce_at, os.FOREVER)
        for index in range(self.shared.mask + 1):
            call, due, interrupts, kills = &self.calls[index], os.FOREVER, False, False
            spin.lock_object(&self.lock)
            worker = rings.worker_of(&self.shared, index)
            is_live = call.is_published and atomics.load(&self.shared.slots[index].state) & rings.PHASE != rings.ENDED
            if is_live and call.time_limit and self.shared.slots[index].cancel != rings.FORCED:
                # One that has not started cannot be due before a whole limit has passed.
                due = (atomics.load(&self.shared.slots[index].started_at) or now) + call.time_limit
                if due <= now:
                    call.has_timed_out = not atomics.swap32(&self.shared.slots[index].cancel, rings.FORCED)
            if is_live and self.shared.slots[index].cancel == rings.FORCED:
                interrupts = not call.kill_at
                call.kill_at = call.kill_at or now + tuning.KILL_GRACE
                kills = call.kill_at <= now and rings.revoke(&self.shared, index, rings.RUNNING)
                due = call.kill_at if call.kill_at > now else os.FOREVER
            spin.unlock_object(&self.lock)
            earliest = min(earliest, due)
            if interrupts or kills:
                (killed if kills else interrupted).append(worker)
        self.enforce_by(max(earliest, now + tuning.MIN_COLLECT_DELAY))
        return interrupted, killed

    cdef inline bint enforce_by(self, int64_t time) noexcept:
        """True if that is sooner than the manager would have looked."""
        cdef word planned = atomics.load(&self.enforce_at)
        while time < planned:
            if atomics.cas(&self.enforce_at, &planned, time):
                return True
        return False


cdef inline void drop_references(SentCall* call) noexcept:
    capi.xdecref(call.snapshot)
    capi.xdecref(call.environment)
    capi.xdecref(call.arguments)
    capi.decref(call.task)
