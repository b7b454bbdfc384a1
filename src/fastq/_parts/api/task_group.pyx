# The core of TaskGroup. fastq/_api/task_group.py has the rest.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.slots as slots
cimport fastq._parts.task.state as state
cimport fastq._parts.util.links as links
cimport fastq._parts.util.spin as spin


@cython.no_gc_clear
cdef class TaskGroupCore(CancelScope):
    """A group's children, and the first failure's effect on the others."""

    cdef BaseTask owner  # the spawned task that entered it, if any
    cdef links.Link* children
    cdef Py_ssize_t unfinished
    cdef bint closing  # the body has ended
    cdef bint aborted
    cdef readonly Event _finished
    cdef readonly list _errors

    def __cinit__(self):
        self._finished = Event()
        self._errors = []

    def _enter(self, bint is_async):
        self.enter(is_async)
        self.owner = running_task(thread_local())

    def _leave(self):
        """The body has ended. Whether the group itself, and nobody else, has cancelled it."""
        alone = self.leave()
        self.count_ended(True)
        return alone

    def _cancel_again(self):
        """Keep alive a cancellation from outside, whose exception is giving way to the group's."""
        cancel_again(self.host)

    def _abort(self):
        spin.lock_object(&self.lock)
        cdef bint first = not self.aborted
        self.aborted = True
        spin.unlock_object(&self.lock)
        for task in self.tasks() if first else ():
            cancel_task(task, state.CANCEL)

    def _force(self):
        force_all(self.tasks())

    def _is_in_select(self):
        return type(self.host) is SelectItem

    def _run_inline(self):
        cdef ThreadLocal tls = thread_local()
        for task in self.tasks() if tls.worker != NULL else ():
            run_inline(task, tls)

    cdef list tasks(self):
        cdef RefVector found = new_ref_vector()
        spin.lock_object(&self.lock)
        cdef links.Link* link = self.children
        while link != NULL:
            push_ref(&found, (<ChildLink*>link).task)
            link = links.after(self.children, link)
        spin.unlock_object(&self.lock)
        return refs_to_list(&found)

    cdef void count_ended(self, bint body) noexcept:
        """The body has ended, or else one child."""
        spin.lock_object(&self.lock)
        self.closing |= body
        self.unfinished -= not body
        cdef bint ends = self.closing and not self.unfinished
        spin.unlock_object(&self.lock)
        if ends:
            self._finished.set()


cdef struct ChildLink:
    links.Link link
    PyObject* task  # borrowed from the Child


@cython.final
@cython.no_gc
cdef class Child(Wakeable):
    """Tells a group that a task is done. It owns a reference to itself until then."""

    cdef TaskGroupCore group
    cdef BaseTask task
    cdef ChildLink in_group
    cdef Waiter waiter

    cdef PyObject* waiting_task(self) noexcept:
        return <PyObject*>self.group.owner if self.group.owner is not None else NULL

    cdef void wake(self) noexcept:
        spin.lock_object(&self.group.lock)
        links.remove(&self.group.children, &self.in_group.link)
        spin.unlock_object(&self.group.lock)
        if has(self.task, state.FAILED):
            self.group._errors.append(error_of(self.task))
            self.group.wake()  # the body first, or it could see a child's cancellation as a failure
            self.group._abort()
        self.group.count_ended(False)
        capi.decref(<PyObject*>self)


cdef object spawn_child(TaskGroupCore group, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef ThreadLocal tls = thread_local()
    cdef Child child = Child.__new__(Child)
    spin.lock_object(&group.lock)
    cdef bint is_open = group.stage != UNENTERED and (group.unfinished or not group.closing)
    cdef bint aborted = group.aborted
    group.unfinished += is_open
    spin.unlock_object(&group.lock)
    if not is_open:
        if count:
            discard(<object>args[0])
        raise RuntimeError("this TaskGroup has finished" if group.closing else "this TaskGroup has not been entered")
    try:
        task = spawn_on(NULL, tls, args, count, names, LIFO | (PRE_CANCELLED if aborted else 0))
    except BaseException:
        group.count_ended(False)
        raise
    child.group, child.task, child.in_group.task = group, task, <PyObject*>task
    reference_for_task(<PyObject*>child, tls)
    spin.lock_object(&group.lock)
    links.append(&group.children, &child.in_group.link)
    aborted = group.aborted
    spin.unlock_object(&group.lock)
    if aborted:
        cancel_task(task, state.CANCEL)
    if not watch(task, &child.waiter, child, True):
        child.wake()
    return task


slots.fast_function(TaskGroupCore, "spawn", <void*>spawn_child, SPAWN_METHOD_DOC)
