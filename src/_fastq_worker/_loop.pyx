# cython: language_level=3, freethreading_compatible=True, binding=False, auto_pickle=False, autotestdict=False
# cython: boundscheck=False, wraparound=False, cdivision=True, annotation_typing=False, infer_types=True
"""A worker process's loop: claim a call, run it, and publish its result. main.py has the rest."""

from cpython.exc cimport PyErr_SetFromErrno
from cpython.object cimport PyObject

cimport fastq._parts.ipc.plain as plain
cimport fastq._parts.ipc.rings as rings
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

from _contextvars import copy_context
from _thread import RLock
from os import _exit, fstat

from _fastq_worker._memory import MemoryFile


def die_with_parent():
    """End this process when the thread that started it ends, even in the middle of a call that holds the GIL."""
    os.die_with_parent()


cdef class WorkerCore:
    cdef rings.Rings shared
    cdef rings.Worker worker
    cdef word slot            # of the call that it has claimed, or NO_SLOT
    cdef bint is_in_call      # the call's own code is running, and has not had a CancelledError
    cdef public bint is_forked
    cdef public bint wears_out  # is_worn_out is to be asked after each call
    cdef word environment     # the newest that it has followed
    cdef word snapshot        # of the last call,
    cdef object cell          # and what holds that one's function
    cdef object context
    cdef list changes         # in what it has mapped of the parent's file, that the parent has not been told
    # Any thread may log, so these are under the lock.
    cdef object lock
    cdef object file
    cdef word file_end
    cdef word backed          # the file has memory up to here
    cdef word pickles_written
    cdef word known_head

    def __init__(self, int memory_file, word index, int file, list changes not None):
        cdef void* memory = os.map_shared(memory_file, fstat(memory_file).st_size)
        if memory == NULL:
            PyErr_SetFromErrno(OSError)
        self.file, self.lock, self.slot, self.changes = MemoryFile(file), RLock(), rings.NO_SLOT, changes
        rings.attach(&self.shared, memory)
        self.worker.rings, self.worker.index = &self.shared, index
        self.known_head = atomics.load(&self.shared.mailboxes[index].head)

    def follow(self, environment):
        """Hook: take on the parent's environment."""
        raise NotImplementedError

    def load(self, snapshot):
        """Hook: bring the program up to date, and return the cell that holds the function."""
        raise NotImplementedError

    def load_call(self, location):
        """Hook: (function or None, args, keywords, decimal's settings, setters of its context) of a pickled call."""
        raise NotImplementedError

    def call(self, fn, args, keywords, settings):
        """Hook: make a call that has more than positional arguments."""
        raise NotImplementedError

    def finish(self, value):
        """Hook: the result of a call that returned an awaitable."""
        raise NotImplementedError

    def dump_outcome(self, value, error):
        """Hook: the parts of its pickle. It does not raise."""
        raise NotImplementedError

    def dump_mappings(self):
        """Hook: empty the list of changes, and return a message about them, or None."""
        raise NotImplementedError

    def require_memory(self, size):
        """Hook: raise MemoryError unless there is that much."""
        raise NotImplementedError

    def sweep(self, location, is_idle):
        """Hook: drop what the parent has dropped. Returns whether the file's memory is still in use."""
        raise NotImplementedError

    def cancellation(self):
        """Hook: a CancelledError."""
        raise NotImplementedError

    def is_worn_out(self):
        """Hook, whether the process is to be replaced."""
        raise NotImplementedError

    def is_cancelled(self):
        cdef word slot = self.slot
        return slot != rings.NO_SLOT and not self.is_forked and atomics.load32(&self.shared.slots[slot].cancel) != 0

    cpdef int raise_if_forced(self) except -1:
        if self.is_in_call and atomics.load32(&self.shared.slots[self.slot].cancel) == rings.FORCED:
            self.is_in_call = False
            raise self.cancellation()
        return 0

    def send_log(self, data):
        """False in the child of a fork, for which the file and the mailbox have no room."""
        if not self.is_forked:
            self.post(rings.LOG_EVENT, [data], True)
            self.recycle_file()
        return not self.is_forked

    def send_failure(self, parts):
        self.post(rings.FAILED_EVENT, parts, True)

    def serve(self, word environment):
        """Run calls until the queue stops, or the process is to be replaced."""
        cdef word index
        self.environment, self.context = environment, copy_context()
        self.tell_mappings()
        self.post(rings.READY_EVENT, None, True)
        while True:
            if rings.sweep_of(&self.worker):
                self.do_sweep()
            index = rings.claim(&self.worker)
            if index < 0:
                with nogil:
                    index = rings.wait_and_claim(&self.worker)
            if index < 0 and atomics.load(&self.shared.header.is_stopping):
                return
            if index >= 0:
                self.slot = index
                self.run(&self.shared.slots[index])
                self.slot = rings.NO_SLOT
                self.tell_mappings()  # the result may have been a view of an argument
                self.recycle_file()
                if self.wears_out and self.is_worn_out():
                    return

    cdef int do_sweep(self) except -1:
        rings.set_status(&self.worker, rings.BUSY)
        self.snapshot, self.cell = 0, None
        keeps_file = self.sweep(rings.sweep_of(&self.worker), not rings.has_calls(&self.worker))
        self.tell_mappings()
        if not keeps_file:
            with self.lock:
                self.empty_file()
                self.file.discard(0, self.backed + 1)
                self.backed = 0
        rings.end_sweep(&self.worker)
        return 0

    cdef inline int tell_mappings(self) except -1:
        if self.changes and (message := self.dump_mappings()) is not None:
            self.post(rings.MAPPED_EVENT, [message], False)
        return 0

    cdef int run(self, rings.Slot* slot) except -1:
        cdef plain.Writer writer
        value = error = data = None
        try:
            value = self.perform(slot)
        except BaseException as failure:
            error = failure
        if self.is_forked:  # the call has returned in a child of its own
            _exit(error is not None)
        slot.ended_at = os.now()
        plain.begin(&writer, slot.payload)
        if error is not None or not plain.write(&writer, value):
            data = self.dump_outcome(value, error)
        value = error = None
        self.tell_mappings()  # before the result, with which the parent drops the arguments
        flush(b"stdout")
        flush(b"stderr")
        if not rings.end(&self.worker, self.slot):
            _exit(1)
        cdef bint is_last = not rings.has_calls(&self.worker)
        if is_last and data is None and not self.wears_out:  # now, since the next call may follow the result at once
            rings.set_status(&self.worker, rings.SEARCHING)
        cdef bint is_urgent = is_last or slot.flags & rings.IS_HIGH
        try:
            if data is not None:
                self.require_memory(self.file_end + sum([len(part) for part in data]) - self.backed)
            return self.post(rings.VALUE_EVENT if data is None else rings.OUTCOME_EVENT, data, is_urgent)
        except (OSError, MemoryError) as failure:
            return self.post(rings.OUTCOME_EVENT, self.dump_outcome(None, failure), True)

    cdef object perform(self, rings.Slot* slot):
        fn = keywords = settings = None
        setters = ()
        if slot.environment > self.environment:
            self.snapshot, self.cell = 0, None
            self.follow(slot.environment)
            self.environment = slot.environment
        if slot.snapshot != self.snapshot:
            self.cell = self.load(slot.snapshot)
            self.snapshot = slot.snapshot
        args = plain.value_in(slot.payload)
        if slot.flags & rings.STORED:
            fn, args, keywords, settings, setters = self.load_call(args)
        elif not slot.flags & rings.ARGUMENTS:
            args, keywords, settings = args
        if fn is None:
            fn = self.cell.cell_contents
        atomics.store_relaxed(&slot.started_at, os.now())
        if slot.flags & rings.TELLS_START:
            self.post(rings.STARTED_EVENT, None, True)
        context = self.context.copy()
        capi.PyContext_Enter(<PyObject*>context)
        try:
            for setter in setters:
                setter()
            self.is_in_call = True
            self.raise_if_forced()
            if keywords is None and settings is None:
                value = fn(*<tuple>args)
            else:
                value = self.call(fn, args, keywords, settings)
            return self.finish(value) if capi.has_await(<PyObject*>value) else value
        finally:
            self.is_in_call = False
            capi.PyContext_Exit(<PyObject*>context)

    cdef int post(self, int kind, data, bint is_urgent) except -1:
        cdef word offset
        with self.lock:
            offset = self.file_end
            if data is not None:
                self.file_end = self.file.write(offset, data, self.backed)
                self.backed = max(self.backed, self.file_end)
                self.pickles_written += 1
            while not rings.can_post(&self.worker, &self.known_head):
                self.wait_for_parent(tuning.SPIN)
            rings.post(&self.worker, kind, self.slot, offset, is_urgent)
        return 0

    cdef inline int recycle_file(self) except -1:
        """This also bounds the results that wait in the file."""
        return self.empty_file() if self.file_end >= tuning.MAX_UNREAD_BYTES else 0

    cdef int empty_file(self) except -1:
        """Wait until the parent has read it all."""
        cdef word* pickles_read = &self.shared.mailboxes[self.worker.index].pickles_read
        cdef word since = os.now()
        with self.lock:
            while atomics.load(pickles_read) < self.pickles_written:
                self.wait_for_parent((os.now() - since) // 8)
            self.file_end = 0
        return 0

    cdef void wait_for_parent(self, word length) noexcept:
        with nogil:
            rings.notify(&self.worker, True)
            os.sleep(min(max(length, tuning.SPIN), tuning.MAX_COLLECT_DELAY))


cdef inline void flush(const char* name) noexcept:
    cdef PyObject* stream = capi.PySys_GetObject(name)
    try:
        if stream != NULL:
            (<object>stream).flush()
    except Exception:
        pass  # it is closed or None, and the call itself has not failed
