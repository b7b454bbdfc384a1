# Waiting for several tasks: gather, join and their try_ forms.
cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.deque as deque

from fastq._values import Err, Ok

cdef struct Item:
    Waiter waiter
    PyObject* task  # owned if it is our own, else borrowed from the items
    bint own        # the gather spawned it


@cython.final
@cython.no_gc
cdef class Gather(Wait):
    """It is woken by any failure, and otherwise only by the last item that is not done.

    So the items share no counter, and as they mostly end in order, it is woken about once.
    """

    cdef tuple items
    cdef Item* slots
    cdef Py_ssize_t count
    cdef Py_ssize_t left  # the items from here on need no more waiting for
    cdef void* awaited    # stored before its state is read; a finisher sets the state and then reads this
    cdef void* first_failed
    cdef bint is_tolerant  # it gives each outcome, and raises none
    cdef bint is_failing   # it has cancelled its own tasks, and waits only for them

    def __dealloc__(self):
        if self.phase == FRESH:
            self.release()

    cdef PyObject* filter_wake(self, BaseTask task) noexcept:
        if self.note_failure(task) or atomics.load_pointer(&self.awaited) == <void*>task:
            return <PyObject*>self.waker
        return NULL

    cdef PyObject* waiting_task(self) noexcept:
        return self.waker.waiting_task()

    cdef inline bint note_failure(self, BaseTask task) noexcept:
        """Returns whether this task, which is done, is the first to fail the gather."""
        cdef void* nobody = NULL
        if self.is_tolerant or not has(task, state.FAILED | state.CANCELLED):
            return False
        return atomics.cas_pointer(&self.first_failed, &nobody, <void*>task)

    cdef int begin(self, ThreadLocal tls) except -1:
        cdef PyObject* queue = NULL
        cdef Py_ssize_t count = len(self.items)
        self.slots = <Item*>PyMem_Calloc(count, sizeof(Item))
        if self.slots == NULL:
            raise MemoryError
        self.count = self.left = count
        self.pin()
        # If they fit, the items go on this worker's LIFO deque, last first, so that they come off it in order.
        cdef StepFrame* frame = current_step(tls)
        cdef bint lifo = tls.worker != NULL and frame != NULL and count <= deque.room(&tls.worker.local.lifo)
        if lifo:
            parent = <BaseTask>frame.task
            lifo = parent.lifo_polls < tuning.MAX_LIFO_POLLS and parent.flags & QUEUE_OWNED
            lifo = lifo and (<RuntimeQueue>parent.shard.queue).is_inherited
        tls.shares_references, shared_references = not lifo, tls.shares_references
        try:
            for i in range(count):
                self.add(count - 1 - i if lifo else i, tls, &queue, LIFO if lifo else INJECT)
        finally:
            tls.shares_references = shared_references
        return 0

    cdef inline int add(self, Py_ssize_t index, ThreadLocal tls, PyObject** queue, int where) except -1:
        cdef Item* slot = &self.slots[index]
        item = self.items[index]
        cdef Task task = None if capi.PyCoro_CheckExact(<PyObject*>item) else as_task(item)
        if task is None:
            if queue[0] == NULL:
                queue[0] = default_queue(tls)
            slot.waiter.waker = <PyObject*>self
            slot.task = new_reference(spawn_item(item, tls, queue[0], &slot.waiter, where))
            slot.own = True
            return 0
        slot.task = <PyObject*>task
        if not is_done(task):
            check_joinable(task, tls)
        if is_done(task) or not watch(task, &slot.waiter, self, True):
            self.note_failure(task)
        return 0

    cdef object poll(self):
        cdef Item* slot
        if self.waker is None:
            return NOT_YET if self.items else []
        if self.slots == NULL:
            self.begin(thread_local())
        if not self.is_failing and atomics.load_pointer(&self.first_failed) != NULL:
            self.is_failing = True
            self.cancel_own()
        while self.left:
            slot = &self.slots[self.left - 1]
            if (slot.own or not self.is_failing) and not is_done(<BaseTask>slot.task):
                atomics.store_pointer(&self.awaited, slot.task)
                if not is_done(<BaseTask>slot.task):
                    return NOT_YET
            self.left -= 1
        if self.is_failing:
            raise error_of(<BaseTask>atomics.load_pointer(&self.first_failed))
        if self.is_tolerant:
            return [outcome_of(<BaseTask>self.slots[i].task) for i in range(self.count)]
        return [unwrap(<BaseTask>self.slots[i].task) for i in range(self.count)]

    cdef void cancel_own(self) noexcept:
        for i in range(self.left):
            if self.slots[i].own:
                cancel_task(<BaseTask>self.slots[i].task, state.CANCEL)

    cdef void on_cancel(self) noexcept:
        for item in self.items:
            if as_task(item) is not None:
                cancel_task(as_task(item), state.CANCEL)

    cdef void release(self) noexcept:
        cdef Item* slot
        self.cancel_own()
        for i, item in enumerate(self.items):
            slot = &self.slots[i] if self.slots != NULL else NULL
            if slot == NULL or slot.task == NULL:
                discard(item)
            elif slot.waiter.waker != NULL:
                unwatch(<BaseTask>slot.task, &slot.waiter)
                if slot.own:
                    capi.decref(slot.task)
        PyMem_Free(self.slots)
        self.slots = NULL
        self.left = self.count = 0
        self.items = ()

    cdef int run_inline(self, ThreadLocal tls) except -1:
        for i in range(self.count):
            if atomics.load_pointer(&self.first_failed) == NULL:
                run_inline(<BaseTask>self.slots[i].task, tls)
        return 0

    cdef BaseTask awaited_task(self):
        return <BaseTask>atomics.load_pointer(&self.awaited)

    cdef bint is_brief(self) noexcept:
        return self.left <= tuning.MAX_BRIEF_GATHER


cdef object outcome_of(BaseTask task):
    if has(task, state.CANCELLED):
        return Err(cancellation_of(task))
    return Err(error_of(task)) if has(task, state.FAILED) else Ok(unwrap(task))


cdef inline Gather new_gather(tuple items, str function, bint is_tolerant):
    check_items(items, function)
    cdef Gather wait = Gather.__new__(Gather)
    wait.items = items
    wait.is_tolerant = is_tolerant
    return wait


def gather(*items):
    """Await it for the items' values, in order. Awaitables that are not tasks are spawned. Raises the first failure."""
    return new_gather(items, "gather", False)


def try_gather(*items):
    """Await it for an Ok or an Err for each item, once all are done."""
    return new_gather(items, "try_gather", True)


def join(*items):
    """Block for the items' values, in order. Awaitables that are not tasks are spawned. Raises the first failure."""
    return block(new_gather(items, "join", False), None)


def try_join(*items):
    """Block until all items are done, and return an Ok or an Err for each."""
    return block(new_gather(items, "try_join", True), None)
