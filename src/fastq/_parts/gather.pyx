# Waiting for several tasks. Uses task, step, wait, join, threadqueue and spawn.
cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.ring as ring
cimport fastq._parts.state as state
from fastq._parts.runqueue cimport Lane

from fastq._values import Err, Ok

cdef struct Item:
    Waiter waiter
    PyObject* task  # owned if it is our own, else borrowed from the items
    bint own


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
    cdef void* culprit    # the first that failed
    cdef bint tolerant
    cdef bint giving_up

    def __dealloc__(self):
        if self.phase == FRESH:
            self.release()

    cdef PyObject* heed(self, BaseTask task) noexcept:
        if self.blame(task) or atomics.load_pointer(&self.awaited) == <void*>task:
            return <PyObject*>self.waker
        return NULL

    cdef PyObject* waiting_task(self) noexcept:
        return self.waker.waiting_task()

    cdef inline bint blame(self, BaseTask task) noexcept:
        cdef void* nobody = NULL
        if self.tolerant or not has(task, state.FAILED | state.CANCELLED):
            return False
        return atomics.cas_pointer(&self.culprit, &nobody, <void*>task)

    cdef int begin(self, Local here) except -1:
        cdef PyObject* queue = NULL
        cdef Py_ssize_t count = len(self.items)
        self.slots = <Item*>PyMem_Calloc(count, sizeof(Item))
        if self.slots == NULL:
            raise MemoryError
        self.count = self.left = count
        self.pin()
        # Pushed last first, they come off this worker's stack in order.
        cdef Lane* lane = here.worker.lane if here.worker != NULL and here.step != NULL else NULL
        cdef bint near = lane != NULL and count <= ring.room(&lane.stack)
        if near:
            near = (<BaseTask>here.step.task).streak < MOST_STREAK and (<BaseTask>here.step.task).shard.queue.inherited
        here.spawns_far, was_far = not near, here.spawns_far
        try:
            for i in range(count):
                self.add(count - 1 - i if near else i, here, &queue, NEAR if near else OUTSIDE)
        finally:
            here.spawns_far = was_far
        return 0

    cdef inline int add(self, Py_ssize_t index, Local here, PyObject** queue, int where) except -1:
        cdef Item* slot = &self.slots[index]
        item = self.items[index]
        cdef Task task = None if capi.PyCoro_CheckExact(<PyObject*>item) else as_task(item)
        if task is None:
            if queue[0] == NULL:
                queue[0] = default_queue(here)
            slot.waiter.waker = <PyObject*>self
            slot.task = new_reference(spawn_item(item, here, queue[0], &slot.waiter, where))
            slot.own = True
            return 0
        slot.task = <PyObject*>task
        if not is_done(task):
            check_joinable(task, here)
        if is_done(task) or not watch(task, &slot.waiter, self, True):
            self.blame(task)
        return 0

    cdef object poll(self):
        cdef Item* slot
        if self.waker is None:
            return NOT_YET if self.items else []
        if self.slots == NULL:
            self.begin(local())
        if not self.giving_up and atomics.load_pointer(&self.culprit) != NULL:
            self.giving_up = True
            self.cancel_own()
        while self.left:
            slot = &self.slots[self.left - 1]
            if (slot.own or not self.giving_up) and not is_done(<BaseTask>slot.task):
                atomics.store_pointer(&self.awaited, slot.task)
                if not is_done(<BaseTask>slot.task):
                    return NOT_YET
            self.left -= 1
        if self.giving_up:
            raise error_of(<BaseTask>atomics.load_pointer(&self.culprit))
        if self.tolerant:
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

    cdef int assist(self, Local here) except -1:
        for i in range(self.count):
            if atomics.load_pointer(&self.culprit) == NULL:
                run_inline(<BaseTask>self.slots[i].task, here)
        return 0

    cdef int patience(self, Local here) except -1:
        return 1 if is_stranded(<BaseTask>atomics.load_pointer(&self.awaited)) else Wait.patience(self, here)

    cdef bint is_brief(self) noexcept:
        return self.left <= 8


cdef object outcome_of(BaseTask task):
    if has(task, state.CANCELLED):
        return Err(cancellation_of(task))
    return Err(error_of(task)) if has(task, state.FAILED) else Ok(unwrap(task))


cdef inline Gather new_gather(tuple items, str function, bint tolerant):
    check_items(items, function)
    cdef Gather wait = Gather.__new__(Gather)
    wait.items = items
    wait.tolerant = tolerant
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
