# C functions as tasks. Uses task, step, threadqueue, clock and spawn.
#
# A worker takes, runs and finishes one without the GIL. What needs Python (the Failure, unpinning the data,
# waking tasks and callbacks, and the queue's reference) is left to the clock, or to a joiner who is there first.
cimport cython
from cpython.buffer cimport Py_buffer
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.search as search
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

from fastq._errors import NativeError

cdef extern from "Python.h":
    Py_buffer* PyMemoryView_GET_BUFFER(object)

ctypedef int (*Call)(void*) noexcept nogil
ctypedef int (*RangeCall)(int64_t, int64_t, void*) noexcept nogil

cdef enum:
    PIECE = 100_000  # nanoseconds: how long HIGH may have to wait, and far above the cost of claiming a piece
    NO_RANGE = -1

cdef void* finished_natives = NULL  # a stack
cdef sync.Lock popping = 0


@cython.final
@cython.no_gc_clear
cdef class NativeTask(Task):
    """Its work is the function's owner, and args[0] the memoryview that pins its data."""

    cdef void* function
    cdef void* data
    cdef word size
    cdef word cursor     # the first index that nobody has claimed
    cdef word hands      # workers in it, and helper entries; the last to leave finishes it
    cdef word code       # the first that was not 0
    cdef void* sleeper   # the parker of a thread that joins it
    cdef Local joiner    # keeps that alive
    cdef bint settled
    cdef uint32_t news   # for announce; 0 if it was cancelled before its entry came up
    cdef int64_t began, ended, thread
    cdef void* next_finished

    cdef void settle(self) noexcept:
        outcome = None
        if has(self, state.FAILED):
            outcome = new_failure(NativeError(self.code), self.label)
        with cython.critical_section(self):
            if not self.settled:
                self.settled = True
                if outcome is not None:
                    capi.PyObject_GC_Track(<void*>self)
                outcome, self.work = self.work, outcome
                drop_inputs(self)
                leave_room(self)
            elif outcome is not None:
                (<Failure>outcome).seen = True  # another thread's is the one that counts

    cdef void wake_directly(self, Local joiner) noexcept:
        """Spare one blocked thread the wait for the clock."""
        cdef void* nobody = NULL
        if atomics.cas_pointer(&self.sleeper, &nobody, &joiner.parker):
            self.joiner = joiner


cdef void run_native(word entry, crew.Worker* worker) noexcept nogil:
    cdef void* task = <void*>(entry & ~ENTRY_TAGS)
    cdef state.Next action
    atomics.add(&worker.lane.queue.natives, -1)
    if not entry & HELPER_ENTRY:
        action = state.pop(&(<NativeTask>task).state)
        if action == state.RELEASE:
            leave_to_clock(<NativeTask>task, False)
        if action != state.START:
            return
        count_theft(worker)
        if atomics.load_relaxed(&tracing):
            (<NativeTask>task).began, (<NativeTask>task).thread = system.now(), system.thread_id()
    if (<NativeTask>task).size == NO_RANGE:
        (<NativeTask>task).code = (<Call>(<NativeTask>task).function)((<NativeTask>task).data)
    elif not run_pieces(<NativeTask>task, worker):
        return
    if atomics.add(&(<NativeTask>task).hands, -1) == 1:
        finish_native(<NativeTask>task, worker)


cdef inline bint is_halted(NativeTask task) noexcept nogil:
    return atomics.load(&task.code) or has(task, state.CANCEL)


cdef bint run_pieces(NativeTask task, crew.Worker* worker) noexcept nogil:
    """False if it has stepped out for other work, and left an entry in its place."""
    cdef word helper = <word><void*>task | NATIVE_ENTRY | HELPER_ENTRY
    cdef word workers = worker.lane.queue.hands
    cdef word length, code, nothing = 0, piece = 1
    cdef word start = atomics.load(&task.cursor)
    cdef int64_t elapsed, now = system.now()
    if task.size - start > 1 and atomics.load(&task.hands) < workers and not is_halted(task):
        atomics.add(&task.hands, 1)
        if not place(worker.lane.queue, worker.lane, helper, True, False):
            atomics.add(&task.hands, -1)
    while start < task.size and not is_halted(task):
        length = max(1, min(piece, (task.size - start) // (2 * workers)))  # small at the end, so all end together
        if not atomics.cas(&task.cursor, &start, start + length):
            continue
        code = (<RangeCall>task.function)(start, start + length, task.data)
        if code:
            atomics.cas(&task.code, &nothing, code)
        elapsed = system.now() - now
        now += elapsed
        piece = <word>min(4.0 * length, <double>length * PIECE / (elapsed + 1) + 1, 1e18)
        if search.is_wanted_elsewhere(worker) and place(worker.lane.queue, worker.lane, helper, True, False):
            return False
        start = atomics.load(&task.cursor)
    return True


cdef void finish_native(NativeTask task, crew.Worker* worker) noexcept nogil:
    cdef uint32_t how = state.FAILED if task.code else state.CANCELLED if task.cursor < task.size else 0
    task.ended = system.now() if task.began else 0
    count_outcome(task, worker, how)
    task.news = state.finish(&task.state, how) | how
    cdef void* sleeper = atomics.load_pointer(&task.sleeper)
    if sleeper != NULL:
        sync.unpark(<sync.Parker*>sleeper)
    leave_to_clock(task, task.news & state.WAITED and sleeper == NULL)


cdef void leave_to_clock(NativeTask task, bint at_once) noexcept nogil:
    task.next_finished = atomics.load_pointer(&finished_natives)
    while not atomics.cas_pointer(&finished_natives, &task.next_finished, <void*>task):
        pass
    sync.ring_by(&alarm, 0 if at_once else system.now() + system.MS)


cdef void announce_natives() noexcept:
    cdef NativeTask task
    while (task := pop_finished()) is not None:  # one at a time, since a callback may block this thread
        if task.news:
            task.settle()
            if task.began:
                record_step(task, task.began, task.ended, task.thread)
        announce(task, task.news, True, BACK)


cdef NativeTask pop_finished():
    sync.guard(&popping)  # with one popper at a time, the top cannot leave and come back
    cdef void* top = atomics.load_pointer(&finished_natives)
    while top != NULL and not atomics.cas_pointer(&finished_natives, &top, (<NativeTask>top).next_finished):
        pass
    sync.unguard(&popping)
    return <NativeTask>top if top != NULL else None


def spawn_native(size_t address, size, view, owner, str name, priority, queue):
    """size is None for a single call. view is a contiguous memoryview or None."""
    cdef Local here = local()
    cdef NativeTask task = NativeTask.__new__(NativeTask)
    untrack(task)
    task.kind = NATIVE
    set_work(task, here, <PyObject*>owner)
    task.label, task.hands = name, 1
    task.function = <void*>address
    task.size = NO_RANGE if size is None else size
    if view is not None:
        task.data = PyMemoryView_GET_BUFFER(view).buf
        task.args[0] = new_reference(memoryview(view))
        capi.hand_over(task.args[0])
    launch(task, <BaseQueue>route(<Scheduler>current_scheduler(here), here, priority, queue), here, NEAR, NULL)
    return task
