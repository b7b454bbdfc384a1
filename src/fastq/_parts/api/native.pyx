# C functions as tasks.
#
# A worker takes, runs and, unless it fails, finishes one without the GIL. What needs Python (unpinning the data,
# waking tasks, and the queue's reference) is deferred to the timer driver, or left to a joiner who is there first.
cimport cython
from cpython.buffer cimport Py_buffer
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.parker as parker
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.worker_loop cimport Worker

from fastq._errors import NativeError

cdef extern from "Python.h":
    Py_buffer* PyMemoryView_GET_BUFFER(object)

ctypedef int (*Call)(void*) noexcept nogil
ctypedef int (*RangeCall)(int64_t, int64_t, void*) noexcept nogil

cdef enum:
    NO_RANGE = -1


@cython.final
@cython.no_gc_clear
cdef class NativeTask(Task):
    """Its work is the function's owner, and args[0] the memoryview that pins its data."""

    cdef void* function
    cdef void* data
    cdef word size
    cdef word cursor           # the first index that nobody has claimed
    cdef word participants     # workers in it, and extra entries; the last to leave finishes it
    cdef word code             # the first that was not 0
    cdef object error          # that the function left raised, as one written in Cython can
    cdef void* joiner_parker   # of a thread that joins it
    cdef ThreadLocal joiner    # keeps that alive
    cdef bint needs_outcome    # set before it is DONE, if a worker finishes it
    cdef uint32_t final_state  # for complete; 0 if it was cancelled before its entry came up
    cdef int64_t began, ended, thread
    cdef Deferred completion

    cdef void run_nogil(self, Worker* worker, word entry) noexcept nogil:
        cdef state.Next action
        if not entry & run_queue.EXTRA_ENTRY:
            action = state.pop(&self.state)
            if action == state.RELEASE:
                defer(&self.completion, False)
            if action != state.START:
                return
            worker_loop.count_if_stolen(worker)
            self.began = trace_start()
            self.thread = os.thread_id() if self.began else 0
        if self.size == NO_RANGE:
            note_return(self, worker, (<Call>self.function)(self.data))
        elif not run_pieces(self, worker):
            return
        if atomics.add(&self.participants, -1) == 1:
            finish_native(self, worker)

    cdef void make_outcome(self) noexcept:
        with cython.critical_section(self):
            if self.needs_outcome:
                self.needs_outcome = False
                self.work = None
                drop_inputs(self)
                release_capacity(self)

    cdef void wake_directly(self, ThreadLocal joiner) noexcept:
        """Spare one blocked thread the wait for the timer driver."""
        cdef void* nobody = NULL
        if atomics.cas_pointer(&self.joiner_parker, &nobody, &joiner.parker):
            self.joiner = joiner


cdef inline void note_return(NativeTask task, Worker* worker, word code) noexcept nogil:
    cdef bint has_raised = capi.has_error(worker.thread_state)
    cdef word nothing = 0
    cdef bint is_first = (code or has_raised) and atomics.cas(&task.code, &nothing, code or -1)
    if has_raised:
        keep_error(task, is_first)


cdef void keep_error(NativeTask task, bint is_first) noexcept with gil:
    error = capi.take_error()
    if is_first:
        task.error = error


cdef inline bint is_halted(NativeTask task) noexcept nogil:
    return atomics.load(&task.code) or has(task, state.CANCEL)


cdef bint run_pieces(NativeTask task, Worker* worker) noexcept nogil:
    """Claim and run pieces of the range. False if the worker leaves for other work, with an entry in its place."""
    cdef word extra = <word><void*>task | run_queue.NOGIL_ENTRY | run_queue.EXTRA_ENTRY
    cdef word workers = worker.local.queue.worker_count
    cdef word length, piece = 1
    cdef word start = atomics.load(&task.cursor)
    cdef int64_t elapsed, now = os.now()
    if task.size - start > 1 and atomics.load(&task.participants) < workers and not is_halted(task):
        atomics.add(&task.participants, 1)
        if not idle.push(worker.local.queue, worker.local, extra, True, False):
            atomics.add(&task.participants, -1)
    while start < task.size and not is_halted(task):
        length = max(1, min(piece, (task.size - start) // (2 * workers)))  # small at the end, so all end together
        if not atomics.cas(&task.cursor, &start, start + length):
            continue
        note_return(task, worker, (<RangeCall>task.function)(start, start + length, task.data))
        elapsed = os.now() - now
        now += elapsed
        # The next piece is sized to take NATIVE_PIECE at this rate, but grows at most fourfold.
        piece = <word>min(4.0 * length, <double>length * tuning.NATIVE_PIECE / (elapsed + 1) + 1, 1e18)
        if worker_loop.is_wanted_elsewhere(worker) and idle.push(worker.local.queue, worker.local, extra, True, False):
            return False
        start = atomics.load(&task.cursor)
    return True


cdef void finish_native(NativeTask task, Worker* worker) noexcept nogil:
    cdef uint32_t how = state.FAILED if task.code else state.CANCELLED if task.cursor < task.size else 0
    task.ended = os.now() if task.began else 0
    if how == state.FAILED:
        # Log handlers and callbacks are users' code, so they run on this worker, as they do for any other task.
        worker_loop.attach(worker)
        (<void (*)(void*) noexcept nogil><void*>fail_native)(<void*>task)
        return
    task.needs_outcome = True
    count_outcome(task, worker, how)
    task.final_state = state.finish(&task.state, how) | how
    cdef void* joiner = atomics.load_pointer(&task.joiner_parker)
    if joiner != NULL:
        parker.unpark(<parker.Parker*>joiner)
    if task.final_state & state.HAS_CALLBACK:
        worker_loop.attach(worker)
        (<void (*)(void*) noexcept nogil><void*>complete_native)(<void*>task)
    else:
        defer(&task.completion, task.final_state & state.WAITED and joiner == NULL)


cdef void fail_native(void* address) noexcept:
    cdef NativeTask task = <NativeTask>address
    if task.began:
        record_step(task, task.began, task.ended, task.thread)
    error, task.error = task.error, None
    end_claimed(task, None, NativeError(task.code) if error is None else error)


cdef void complete_native(void* address) noexcept:
    cdef NativeTask task = <NativeTask>address
    if task.final_state:
        task.make_outcome()
        if task.began:
            record_step(task, task.began, task.ended, task.thread)
    complete(task, task.final_state, True, BACK)


def spawn_native(size_t address, size, view, owner, str name, priority, queue):
    """size is None for a single call. view is a contiguous memoryview or None."""
    cdef ThreadLocal tls = thread_local()
    cdef NativeTask task = NativeTask.__new__(NativeTask)
    untrack(task)
    task.kind = NOGIL_WORK
    set_work(task, tls, <PyObject*>owner)
    task.label, task.participants = name, 1
    task.function = <void*>address
    task.completion = Deferred(NULL, <void*>task, complete_native)
    task.size = NO_RANGE if size is None else size
    if view is not None:
        task.data = PyMemoryView_GET_BUFFER(view).buf
        task.args[0] = new_reference(memoryview(view))
        capi.disown(task.args[0])
    launch(task, <RuntimeQueue>route(<RuntimeCore>runtime_for(tls), tls, priority, queue), tls, LIFO, NULL)
    return task
