# The core of map: a chunk of items on the workers, and handing out results. fastq/_api/map.py has the rest.
cimport cython
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport free

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.platform.slots as slots
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.worker_loop cimport Worker

from asyncio import CancelledError
from functools import partial

from fastq._errors import TaskCancelled

cdef enum:
    TAKEN = 1     # in a slot of results
    ANY = -1      # in wanted
    NOBODY = -2


@cython.final
cdef class ItemError:
    """Stands in for the result of an item that raised."""

    cdef object error


@cython.final
@cython.no_gc_clear
cdef class Chunk:
    """Some items of a map, and their results. Workers claim one item at a time, so slow ones are shared."""

    cdef readonly object fn
    cdef readonly list items
    cdef readonly bint star
    cdef Event ready         # set when the result that is wanted comes
    cdef RuntimeQueue queue
    cdef list tasks          # that work on it
    cdef PyObject** results  # each owned, NULL until it comes, and then set once by CAS
    cdef word size
    cdef word wanted         # stored before the slot is read; a worker stores the slot and then reads this
    cdef word cancelled
    cdef word runners        # tasks that have been spawned to claim items
    cdef os.Padding padding
    cdef word cursor         # the next item to claim
    cdef os.Padding more_padding
    cdef word first          # the consumer's: all before it are taken

    def __cinit__(self, fn, list items not None, bint star, Event ready not None):
        self.fn, self.items, self.star, self.ready = fn, items, star, ready
        self.results = <PyObject**>allocate((len(items) + 1) * sizeof(PyObject*))
        self.size = len(items)
        self.wanted = NOBODY
        self.tasks = []

    def __dealloc__(self):
        for i in range(self.first, self.size):
            if <size_t>self.results[i] > TAKEN:
                capi.decref(self.results[i])
        free(self.results)

    def run_on(self, RuntimeQueue queue not None):
        """Start the items on a queue in this process: on its workers if it has them, and else as a task each."""
        self.queue = queue
        if queue.run_queue != NULL:
            self.add_runner()
        else:
            for index, item in enumerate(self.items):
                self.spawn_item(index, self.fn, item if self.star else (item,))

    def adopt(self, Task task not None):
        """Have a task cancelled with the chunk."""
        self.tasks.append(task)
        if atomics.load(&self.cancelled):
            cancel_task(task, state.CANCEL)

    def cancel(self):
        atomics.store(&self.cancelled, True)
        atomics.store(&self.cursor, self.size)
        for task in self.tasks[:]:
            cancel_task(task, state.CANCEL)
        self.tasks.clear()

    def deliver(self, Py_ssize_t start, values):
        for index, value in enumerate(values, start):
            self.put(self.checked(index), new_reference(value))

    def fail(self, Py_ssize_t index, error):
        cdef ItemError failed = ItemError.__new__(ItemError)
        failed.error = TaskCancelled("the map was cancelled") if isinstance(error, CancelledError) else raisable(error)
        self.put(self.checked(index), new_reference(failed))

    @property
    def is_spent(self):
        return self.first == self.size

    def take(self, list values not None, Py_ssize_t count, bint ordered):
        """Move the results that have come to values, from count on, and return the new count.

        It stops at a failure, and raises it if there are no values before it.
        """
        cdef PyObject* result
        cdef word first = self.first
        for i in range(first, self.size):
            result = <PyObject*>atomics.load_pointer(&self.results[i])
            if result == NULL and ordered:
                break
            if <size_t>result > TAKEN:
                if count >= PyList_GET_SIZE(values):
                    break
                if type(<object>result) is ItemError:
                    if count:
                        break
                    self.first = first
                    atomics.store_relaxed(<word*>&self.results[i], TAKEN)  # the GC cannot see a cycle through here
                    failed = capi.steal(result)
                    raise (<ItemError>failed).error
                capi.decref(exchange_item(values, count, result))
                atomics.store_relaxed(<word*>&self.results[i], TAKEN)
                count += 1
            first += i == first and result != NULL  # it moves on as long as there is no gap
        self.first = first
        return count

    def want(self, bint ordered):
        """Have the event set when there is something to take. True if there is already."""
        atomics.store(&self.wanted, self.first if ordered else ANY)
        for i in range(self.first, self.first + 1 if ordered else self.size):
            if <size_t>atomics.load_pointer(&self.results[i]) > TAKEN:
                return True
        return False

    cdef inline Py_ssize_t checked(self, Py_ssize_t index) except -1:
        if not 0 <= index < self.size:
            raise IndexError(index)
        return index

    cdef inline void put(self, Py_ssize_t index, PyObject* result) noexcept:
        """Steals result."""
        cdef word wanted
        capi.disown(result)
        if not spin.fill_attached(<void**>&self.results[index], result):
            capi.decref(result)
        wanted = atomics.load(&self.wanted)
        if (wanted == index or wanted == ANY) and atomics.cas(&self.wanted, &wanted, NOBODY):
            self.ready.set()

    cdef int add_runner(self) except -1:
        cdef ChunkRunner runner = ChunkRunner.__new__(ChunkRunner)
        runner.chunk = self
        atomics.add(&self.runners, 1)
        cdef ThreadLocal tls = thread_local()
        cdef Task task = new_task(tls, <PyObject*>runner, NULL, 0)
        untrack(task)
        task.label = label_of(<PyObject*>self.fn)
        launch(task, self.queue, tls, INJECT | OVER_CAPACITY, NULL)
        self.adopt(task)
        return 0

    cdef int spawn_item(self, index, work, tuple args) except -1:
        """Give an item a task of its own."""
        task = spawn_call(self.queue, work, args, False, OVER_CAPACITY)
        add_callback(task, partial(self._on_item_done, index), task, None)
        self.adopt(task)
        return 0

    def _on_item_done(self, index, task):
        try:
            self.deliver(index, (unwrap(task),))
        except BaseException as error:
            self.fail(index, error)

    cdef inline int run_item(self, Py_ssize_t index) except -1:
        cdef PyObject* item = PyList_GET_ITEM(self.items, index)
        cdef PyObject* result
        if self.star:
            result = capi.PyObject_Call(<PyObject*>self.fn, item, NULL)
        else:
            result = capi.PyObject_Vectorcall(<PyObject*>self.fn, &item, 1, NULL)
        if result == NULL:
            self.fail(index, capi.take_error())
        elif capi.has_await(result) and is_coroutine(<object>result):
            try:
                self.spawn_item(index, capi.steal(result), ())
            except Exception as error:
                self.fail(index, error)
        else:
            self.put(index, result)
        return 0


@cython.final
@cython.no_gc
cdef class ChunkRunner(Wait):
    """The work of a task that runs a chunk's items, and yields when its worker is needed elsewhere."""

    cdef Chunk chunk

    cdef object poll(self):
        cdef ThreadLocal tls = thread_local()
        cdef Worker* worker = tls.worker
        cdef word index, size = self.chunk.size
        if self.waker is None:
            return NOT_YET
        cdef bint has_more = atomics.load(&self.chunk.cursor) + 1 < size
        if has_more and atomics.load(&self.chunk.runners) < worker.local.queue.worker_count:
            try:
                self.chunk.add_runner()  # now, since the next item may be the slow one
            except RuntimeError:
                pass  # the runtime is stopping
        while not has(<BaseTask>self.waker, state.CANCEL):
            index = spin.add_attached(&self.chunk.cursor, 1)
            if index >= size or tls.worker == NULL:
                return None
            self.chunk.run_item(index)
            if not worker_loop.consume_budget(worker):
                break
        self.waker.wake()
        return NOT_YET

    cdef void release(self) noexcept:
        # If items are left, shutdown has cancelled it, and the consumer must hear of that.
        cdef word index = atomics.swap(&self.chunk.cursor, self.chunk.size)
        if index < self.chunk.size:
            self.chunk.fail(index, CancelledError())


def pull(iterator, list items not None):
    """Fill items from the input, and cut it short if they come slowly, or fail. False at the end of the input."""
    cdef int64_t start = os.now()
    cdef Py_ssize_t count = 0
    try:
        for item in iterator:
            capi.decref(exchange_item(items, count, new_reference(item)))
            count += 1
            if count == PyList_GET_SIZE(items):
                return True
            # The clock is read after 1, 2, 4, ... 64, 128, 192, ... items.
            if (count & (count - 1) == 0 or count % 64 == 0) and os.now() - start > tuning.THREAD_CYCLE:
                return True
        return False
    finally:
        del items[count:]


cdef class MapCore:
    """Hands out values from a list, at the speed of C."""

    cdef spin.Lock lock
    cdef list values
    cdef Py_ssize_t position
    cdef object __weakref__

    def __cinit__(self):
        self.values = []

    def _refill(self):
        """Hook, called by next() when the list is used up. It calls _offer with more, or raises."""
        raise NotImplementedError

    def _next_async(self):
        """Hook, called by anext() when the list is used up. It returns an awaitable of the next value."""
        raise NotImplementedError

    def _offer(self, list values not None):
        spin.lock_object(&self.lock)
        self.values, values = values, self.values
        self.position = 0
        spin.unlock_object(&self.lock)

    cdef inline object pop(self):
        cdef PyObject* value = NULL
        spin.lock_object(&self.lock)
        if self.position < PyList_GET_SIZE(self.values):
            value = exchange_item(self.values, self.position, new_reference(None))
            self.position += 1
        spin.unlock_object(&self.lock)
        return capi.steal(value) if value != NULL else NOT_YET

    def _pop(self):
        """A list of the next value, or an empty one."""
        value = self.pop()
        return [] if value is NOT_YET else [value]

    def __iter__(self):
        return self

    def __next__(self):
        value = self.pop()
        while value is NOT_YET:
            self._refill()
            value = self.pop()
        return value

    def __aiter__(self):
        return self

    def __anext__(self):
        cdef NextValue wait
        spin.lock_object(&self.lock)
        cdef bint is_empty = self.position >= PyList_GET_SIZE(self.values)
        spin.unlock_object(&self.lock)
        if is_empty:
            return self._next_async()
        wait = NextValue.__new__(NextValue)
        wait.results = self
        return wait


def keeps_fast_next(type cls not None):
    """A decorator for the subclasses of MapCore."""
    slots.inherit_next(cls)
    return cls


@cython.final
@cython.no_gc
cdef class NextValue(Wait):
    cdef MapCore results

    cdef object poll(self):
        value = self.results.pop()
        if value is NOT_YET:
            raise RuntimeError("a map has one consumer at a time")
        return value
