# The core of map. Uses task, step, wait, join, locks, threadqueue and spawn.
cimport cython
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport free

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.gil as gil
cimport fastq._parts.search as search
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

from asyncio import CancelledError
from functools import partial

from fastq._errors import TaskCancelled

cdef enum:
    TAKEN = 1     # in a slot of results
    ANY = -1      # in wanted
    NOBODY = -2


@cython.final
cdef class Thrown:
    cdef object error


@cython.final
@cython.no_gc_clear
cdef class Batch:
    """Some items of a map, and their results. Workers claim one item at a time, so slow ones are shared."""

    cdef readonly object fn
    cdef readonly list items
    cdef readonly bint star
    cdef Event ready         # set when the result that is wanted comes
    cdef BaseQueue queue
    cdef list tasks          # that work on it
    cdef PyObject** results  # each owned, NULL until it comes, and then set once by CAS
    cdef word size
    cdef word wanted         # stored before the slot is read; a worker stores the slot and then reads this
    cdef word cancelled
    cdef word hands
    cdef char[64] padding
    cdef word cursor         # the next item to claim
    cdef char[64] more_padding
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

    def launch(self, BaseQueue queue not None, bint urgent):
        self.queue = queue
        if queue.run != NULL:
            self.add_helper()
        elif queue.takes_priority:
            (<object>queue).map_batch(self, urgent)
        else:
            for index, item in enumerate(self.items):
                self.follow(index, self.fn, item if self.star else (item,))

    def adopt(self, Task task not None):
        """Have a task cancelled with the batch."""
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
        cdef Thrown thrown = Thrown.__new__(Thrown)
        thrown.error = TaskCancelled("the map was cancelled") if isinstance(error, CancelledError) else raisable(error)
        self.put(self.checked(index), new_reference(thrown))

    @property
    def spent(self):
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
                if type(<object>result) is Thrown:
                    if count:
                        break
                    self.first = first
                    atomics.store_relaxed(<word*>&self.results[i], TAKEN)  # the GC cannot see a cycle through here
                    thrown = capi.steal(result)
                    raise (<Thrown>thrown).error
                capi.decref(exchange_item(values, count, result))
                atomics.store_relaxed(<word*>&self.results[i], TAKEN)
                count += 1
            first += i == first and result != NULL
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
        capi.hand_over(result)
        if not sync.guarded_fill(<void**>&self.results[index], result):
            capi.decref(result)
        wanted = atomics.load(&self.wanted)
        if (wanted == index or wanted == ANY) and atomics.cas(&self.wanted, &wanted, NOBODY):
            self.ready.set()

    cdef int add_helper(self) except -1:
        cdef Helper helper = Helper.__new__(Helper)
        helper.batch = self
        atomics.add(&self.hands, 1)
        cdef Local here = local()
        cdef Task task = new_task(here, <PyObject*>helper, NULL, 0)
        untrack(task)
        task.label = label_of(<PyObject*>self.fn)
        launch(task, self.queue, here, OUTSIDE | EXEMPT, NULL)
        self.adopt(task)
        return 0

    cdef int follow(self, index, work, tuple args) except -1:
        """Give an item a task of its own."""
        task = spawn_call(self.queue, work, args, False, EXEMPT)
        add_callback(task, partial(self._settle, index), task, None)
        self.adopt(task)
        return 0

    def _settle(self, index, task):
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
                self.follow(index, capi.steal(result), ())
            except Exception as error:
                self.fail(index, error)
        else:
            self.put(index, result)
        return 0


@cython.final
@cython.no_gc
cdef class Helper(Wait):
    """The work of a task that runs a batch's items."""

    cdef Batch batch

    cdef object poll(self):
        cdef Local here = local()
        cdef crew.Worker* worker = here.worker
        cdef word index, size = self.batch.size
        if self.waker is None:
            return NOT_YET
        if atomics.load(&self.batch.cursor) + 1 < size and atomics.load(&self.batch.hands) < worker.lane.queue.hands:
            try:
                self.batch.add_helper()  # now, since the next item may be the slow one
            except RuntimeError:
                pass  # the runtime is stopping
        while not has(<BaseTask>self.waker, state.CANCEL):
            index = sync.guarded_add(&self.batch.cursor, 1)
            if index >= size or here.worker == NULL:
                return None
            self.batch.run_item(index)
            gil.count_step(worker)
            if search.should_yield(&machine, worker):
                break
        self.waker.wake()
        return NOT_YET

    cdef void release(self) noexcept:
        # If items are left, shutdown has cancelled it, and the consumer must hear of that.
        cdef word index = atomics.swap(&self.batch.cursor, self.batch.size)
        if index < self.batch.size:
            self.batch.fail(index, CancelledError())


def pull(iterator, list items not None):
    """Fill items from the input, and cut it short if they come slowly, or fail. False at the end of the input."""
    cdef int64_t start = system.now()
    cdef Py_ssize_t count = 0
    try:
        for item in iterator:
            capi.decref(exchange_item(items, count, new_reference(item)))
            count += 1
            if count == PyList_GET_SIZE(items):
                return True
            if (count & (count - 1) == 0 or count % 64 == 0) and system.now() - start > system.MS:
                return True
        return False
    finally:
        del items[count:]


cdef class Stream:
    """Hands out values from a list. The subclass's _refill(), or its _next_async(), gives the next to _offer."""

    cdef sync.Lock lock
    cdef list values
    cdef Py_ssize_t position
    cdef object __weakref__

    def __cinit__(self):
        self.values = []

    def _offer(self, list values not None):
        sync.guard(&self.lock)
        self.values, values = values, self.values
        self.position = 0
        sync.unguard(&self.lock)

    cdef inline object pop(self):
        cdef PyObject* value = NULL
        sync.guard(&self.lock)
        if self.position < PyList_GET_SIZE(self.values):
            value = exchange_item(self.values, self.position, new_reference(None))
            self.position += 1
        sync.unguard(&self.lock)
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
        sync.guard(&self.lock)
        cdef bint is_empty = self.position >= PyList_GET_SIZE(self.values)
        sync.unguard(&self.lock)
        if is_empty:
            return self._next_async()
        wait = NextValue.__new__(NextValue)
        wait.stream = self
        return wait


def keeps_fast_next(type cls not None):
    """A decorator for the subclasses of Stream."""
    capi.inherit_next(cls)
    return cls


@cython.final
@cython.no_gc
cdef class NextValue(Wait):
    cdef Stream stream

    cdef object poll(self):
        value = self.stream.pop()
        if value is NOT_YET:
            raise RuntimeError("a map has one consumer at a time")
        return value
