# The items of a map on their way through a queue, some at a time.
#
# The consumer's thread adds items to a chunk as it reads them, and *runners* claim them. On a thread queue a runner is
# a task that claims one item at a time, so slow items are shared. The consumer publishes an item and then looks whether
# the chunk has its runners; a runner that finds none left counts itself out and then looks again. So none is missed.
cimport cython
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport free

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

from asyncio import CancelledError
from functools import partial

from fastq._errors import TaskCancelled

cdef enum:
    TAKEN = 1     # in a slot of results
    ANY = -1      # in wanted
    NOBODY = -2

# Reading from these cannot block, so their items need not be published one by one.
cdef tuple prompt_iterators = tuple([type(iter(each)) for each in ([], (), range(0), {}, set(), b"")])


@cython.final
cdef class ItemError:
    """Stands in for the result of an item that raised."""

    cdef readonly object error
    cdef bint ends_map


@cython.final
@cython.no_gc_clear
cdef class Chunk:
    """Room for some consecutive items of a map, and for their results."""

    cdef readonly MapJob job
    cdef readonly list items  # never resized
    cdef object variables     # of the consumer's context
    cdef set tasks            # that work on it
    cdef PyObject** results   # each owned, NULL until it comes, and then set once by CAS
    cdef word* sizes          # of each, in bytes, written before it
    cdef char* is_sent        # of each, on a remote queue, where the cursor goes back for items that are given back
    cdef word offset          # of its first item in the map
    cdef word size            # the items that have been published
    cdef word wanted          # stored before the slot is read; a worker stores the slot and then reads this
    cdef word cancelled
    cdef word runners
    cdef word is_offered      # a runner has been spawned, and has not yet claimed anything
    cdef os.Padding padding
    cdef word cursor          # the next item to claim
    cdef os.Padding more_padding
    cdef word first           # the consumer's: all before it are taken

    def __cinit__(self, MapJob job not None, Py_ssize_t capacity):
        self.job, self.items, self.tasks = job, [None] * capacity, set()
        self.results = <PyObject**>allocate((capacity + 1) * (sizeof(PyObject*) + sizeof(word) + 1))
        self.sizes = <word*>(self.results + capacity + 1)
        self.is_sent = <char*>(self.sizes + capacity + 1)
        self.variables = private_copy(current_variables(thread_local()))
        self.offset, self.wanted = job.items_read, NOBODY

    def __dealloc__(self):
        for i in range(self.first, self.size):
            if <size_t>self.results[i] > TAKEN:
                capi.decref(self.results[i])
        free(self.results)

    # For the consumer

    @property
    def room(self):
        return len(self.items) - self.size

    @property
    def is_spent(self):
        return self.first == self.size

    def append(self, item):
        self.items[self.size] = item
        self.publish(self.size + 1)

    def read(self, iterator, Py_ssize_t count):
        """Add count items from the input, or fewer if they come slowly. False at the end of the input."""
        cdef int64_t start = os.now()
        cdef bint may_block = type(iterator) not in prompt_iterators
        cdef word done = 0, before = self.size
        count = min(count, len(self.items) - before)
        try:
            for item in iterator:
                capi.decref(exchange_item(self.items, before + done, new_reference(item)))
                done += 1
                if done == count or atomics.load_relaxed(&self.cancelled):
                    return True
                if may_block:
                    self.publish(before + done)
                    # The clock is read after 1, 2, 4, ... 64, 128, 192, ... items.
                    if (done & (done - 1) == 0 or done % 64 == 0) and os.now() - start > tuning.THREAD_CYCLE:
                        return True
            return False
        finally:
            self.publish(before + done)

    def cancel(self, bint force):
        atomics.store(&self.cancelled, True)
        self.claim_all()
        for task in self.tasks.copy():
            if force:
                force_task(task, state.CANCEL)
            else:
                cancel_task(task, state.CANCEL)
        self.tasks.clear()

    def take(self, list values not None, Py_ssize_t count):
        """Move the results that have come to values, from count on, and return the new count.

        It stops at a failure that ends the map, and raises it if there are no values before it. It takes only a part
        of what memory allows, so that workers can go on while the consumer works through that.
        """
        cdef PyObject* result
        cdef word first = self.first, before = count
        for i in range(first, self.size):
            result = <PyObject*>atomics.load_pointer(&self.results[i])
            if result == NULL and self.job.ordered:
                break
            if <size_t>result > TAKEN:
                if count >= PyList_GET_SIZE(values) or self.job.bytes_taken > tuning.MAX_RESULT_BYTES // 4:
                    break
                if type(<object>result) is ItemError and (<ItemError>result).ends_map:
                    if count:
                        break
                    self.first = first
                    atomics.store_relaxed(<word*>&self.results[i], TAKEN)  # the GC cannot see a cycle through here
                    failed = capi.steal(result)
                    raise (<ItemError>failed).error
                capi.decref(exchange_item(values, count, result))
                atomics.store_relaxed(<word*>&self.results[i], TAKEN)
                if self.sizes[i]:
                    self.job.bytes_taken += self.sizes[i]
                    atomics.add(&self.job.large_results, -1)
                count += 1
            first += i == first and result != NULL  # it moves on as long as there is no gap
        self.first = first
        atomics.add(&self.job.items_taken, count - before)
        return count

    def want(self):
        """Have the event set when there is something to take. True if there is already."""
        atomics.store(&self.wanted, self.first if self.job.ordered else ANY)
        for i in range(self.first, self.first + 1 if self.job.ordered else self.size):
            if <size_t>atomics.load_pointer(&self.results[i]) > TAKEN:
                return True
        return False

    cdef int publish(self, word size) except -1:
        atomics.store_relaxed(&self.job.items_read, self.job.items_read + size - self.size)
        atomics.store(&self.size, size)
        return self.offer()

    # For a remote queue

    @property
    def unclaimed(self):
        return atomics.load(&self.size) - atomics.load(&self.cursor)

    @property
    def context(self):
        return as_context(<PyObject*>self.variables)

    def claim_unsent(self, Py_ssize_t most):
        """The indices of some items to send. With none, call withdraw."""
        cdef list indices = []
        while len(indices) < most and (index := self.claim_to_send()) >= 0:
            indices.append(index)
        return indices

    cdef inline word claim_to_send(self) noexcept:
        """Like give_back, it is for one thread at a time."""
        cdef word index = self.claim()
        while index >= 0 and self.is_sent[index]:
            index = self.claim()
        if index >= 0:
            self.is_sent[index] = True
        return index

    cpdef void give_back(self, Py_ssize_t index) noexcept:
        """An item that was sent has not run. Call resume or withdraw afterwards."""
        self.is_sent[index] = False
        if index < atomics.load(&self.cursor):
            atomics.store(&self.cursor, index)

    def resume(self):
        self.offer()

    cpdef withdraw(self):
        """A runner sends no more items. Those that come later get another."""
        atomics.store(&self.is_offered, False)
        self.offer()

    def adopt(self, Task task not None):
        """Have a task cancelled with the chunk."""
        self.tasks.add(task)
        if atomics.load(&self.cancelled):
            cancel_task(task, state.CANCEL)

    def deliver(self, Py_ssize_t index, value, Py_ssize_t size):
        """It takes at least size bytes."""
        self.put(self.checked(index), new_reference(value), NULL, size)

    def fail(self, Py_ssize_t index, error, bint ends_map=False, Py_ssize_t size=0):
        cdef ItemError failed = ItemError.__new__(ItemError)
        failed.error = TaskCancelled("the map was cancelled") if isinstance(error, CancelledError) else raisable(error)
        failed.ends_map = ends_map or not self.job.goes_on
        self.put(self.checked(index), new_reference(failed), NULL, size)

    def fail_rest(self, error):
        """No runner will come for the items that are left, and the consumer must hear of that."""
        atomics.store(&self.is_offered, False)
        for index in self.claim_all():
            if not self.is_sent[<word>index]:
                return self.fail(index, error, True)

    # For runners

    cdef inline Py_ssize_t checked(self, Py_ssize_t index) except -1:
        if not 0 <= index < atomics.load(&self.size):
            raise IndexError(index)
        return index

    cdef object claim_all(self):
        cdef word start = atomics.load(&self.cursor)
        cdef word stop = atomics.load(&self.size)
        while start < stop and not atomics.cas(&self.cursor, &start, stop):
            pass
        return range(start, stop)

    cdef inline bint may_run(self, word index) noexcept:
        if index >= atomics.load(&self.size) or atomics.load_relaxed(&self.cancelled):
            return False
        return self.job.may_start(self.offset + index)

    cdef inline word claim(self) noexcept:
        """The index of an item for the caller to run, or -1."""
        cdef word index = atomics.load_relaxed(&self.cursor)
        while self.may_run(index):
            if spin.cas_attached(&self.cursor, &index, index + 1):
                return index
        return -1

    cdef inline int offer(self) except -1:
        """See to it that somebody will claim the items that are left."""
        if atomics.load(&self.is_offered) or atomics.load(&self.runners) >= self.job.queue.concurrency:
            return 0
        if self.may_run(atomics.load(&self.cursor)) and not atomics.swap(&self.is_offered, True):
            self.add_runner()
        return 0

    cdef int add_runner(self) except -1:
        try:
            if self.job.submit is not None:
                self.job.submit(self)
            elif self.job.queue.run_queue != NULL and not self.job.time_limit:
                spawn_runner(self)
            else:
                self.spawn_each()
        except Exception as error:
            atomics.store(&self.is_offered, False)
            if not atomics.load(&self.runners):  # if it has another, that one goes on
                self.fail_rest(error)
        return 0

    cdef int spawn_each(self) except -1:
        self.context.run(self._spawn_each)
        return 0

    def _spawn_each(self):
        atomics.store(&self.is_offered, False)
        while (index := self.claim()) >= 0:
            self.spawn_item(index, self.job.fn, self.items[index] if self.job.star else (self.items[index],))

    cdef int spawn_item(self, index, work, tuple args) except -1:
        """Give an item a task of its own."""
        try:
            task = spawn_call(self.job.queue, work, args, self.job.is_high, OVER_CAPACITY, self.job.time_limit)
        except Exception as error:
            self.fail(index, error, True)
        else:
            atomics.add(&self.job.item_tasks, 1)
            self.adopt(task)
            add_callback(task, partial(self._on_item_done, index), task, None)
        return 0

    def _on_item_done(self, Py_ssize_t index, Task task not None):
        if has(task, state.FAILED | state.CANCELLED):
            self.fail(index, cancellation_of(task) if has(task, state.CANCELLED) else error_of(task))
        else:
            self.note_size(index, <PyObject*>task.work, NULL)
            self.fill(index, new_reference(task.work))
        self.tasks.discard(task)
        if atomics.add(&self.job.item_tasks, -1) == tuning.MAX_ITEM_TASKS * 3 // 4:
            self.job.resume()

    cdef inline void put(self, Py_ssize_t index, PyObject* result, int64_t* since, word least=0) noexcept:
        """Steals result."""
        self.note_size(index, result, since, least)
        self.fill(index, result)

    cdef inline void note_size(self, Py_ssize_t index, PyObject* result, int64_t* since, word least=0) noexcept:
        cdef word size = max(size_of_result(result, since), least) if self.job.max_bytes else 0
        if size >= tuning.MIN_COUNTED_BYTES:
            self.sizes[index] = size
            atomics.add(&self.job.bytes_held, size)
            atomics.add(&self.job.large_results, 1)

    cdef inline void fill(self, Py_ssize_t index, PyObject* result) noexcept:
        capi.disown(result)
        if not spin.fill_attached(<void**>&self.results[index], result):
            capi.decref(result)
        cdef word wanted = atomics.load(&self.wanted)
        if (wanted == index or wanted == ANY) and atomics.cas(&self.wanted, &wanted, NOBODY):
            self.job.ready.set()

    cdef inline int run_item(self, Py_ssize_t index, int64_t* since) except -1:
        cdef PyObject* item = PyList_GET_ITEM(self.items, index)
        cdef PyObject* result
        if self.job.star:
            result = capi.PyObject_Call(<PyObject*>self.job.fn, item, NULL)
        else:
            result = capi.PyObject_Vectorcall(<PyObject*>self.job.fn, &item, 1, NULL)
        if result == NULL:
            self.fail(index, capi.take_error())
        elif capi.has_await(result) and is_coroutine(<object>result):
            self.spawn_item(index, capi.steal(result), ())
        else:
            self.put(index, result, since)
        return 0
