# Blocks that can be cancelled: timeout, and the core of TaskGroup. Uses task, step, wait, join, locks, clock and spawn.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.capi as capi
cimport fastq._parts.links as links
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system

from asyncio import CancelledError
from asyncio import current_task as current_asyncio_task

cdef enum:
    UNENTERED
    INSIDE
    FIRED
    DELIVERED  # the cancellation has been requested of the task
    LEFT


@cython.no_gc_clear
cdef class Scope(Wakeable):
    """Cancels the block that one fastq or asyncio task is in, and can tell that from any other cancellation."""

    cdef sync.Lock lock
    cdef int stage
    cdef BaseTask task
    cdef object host      # or the asyncio task
    cdef Select select    # or the select, of whose items it is in the one at index
    cdef Wakeable waker   # of that select
    cdef Py_ssize_t index
    cdef uint32_t before  # the task's state, or the host's count of cancellations

    cdef int enter(self, bint is_async) except -1:
        cdef Local here = local()
        cdef Select select = polling_select(here) if is_async else None
        is_async = is_async and select is None
        loop = driving_loop(here) if is_async else None
        host = current_asyncio_task(loop) if loop is not None else None
        cdef BaseTask task = <BaseTask>here.step.task if is_async and loop is None else None
        cdef uint32_t before = host.cancelling() if host is not None else 0
        sync.guard(&self.lock)
        cdef bint fresh = self.stage == UNENTERED
        if fresh:
            self.stage, self.task, self.host = INSIDE, task, host
            self.before = state.read(&self.task.state) if task is not None else before
            if select is not None:
                self.select, self.waker, self.index = select, select.waker, select.index
        sync.unguard(&self.lock)
        if not fresh:
            raise RuntimeError(f"a {type(self).__name__} can be entered only once")
        return 0

    cdef void wake(self) noexcept:
        sync.guard(&self.lock)
        cdef bint fires = self.stage == INSIDE
        task, host = self.task, self.host
        if fires:
            self.stage = DELIVERED if task is not None and state.request_throw(&self.task.state, 0, 0) else FIRED
        sync.unguard(&self.lock)
        if fires and task is not None:
            wake_task(task, BACK)
        elif fires and self.select is not None:
            self.select.fired.append(self)
            self.waker.wake()
        elif fires and host is not None:
            try:
                host.get_loop().call_soon_threadsafe(self._cancel_host)
            except RuntimeError:
                pass  # the loop is closed

    cdef bint deliver(self) noexcept:
        """On the block's own thread. False if the block has ended."""
        sync.guard(&self.lock)
        cdef bint delivers = self.stage == FIRED
        if delivers:
            self.stage = DELIVERED
        sync.unguard(&self.lock)
        return delivers

    def _cancel_host(self):
        if self.deliver():
            self.host.cancel()

    cdef bint leave(self) except -1:
        """Whether this scope has cancelled the task, and nobody else has."""
        sync.guard(&self.lock)
        cdef bint delivered = self.stage == DELIVERED
        self.stage = LEFT
        sync.unguard(&self.lock)
        if not delivered:
            return False
        if self.task is not None:
            return state.withdraw(&self.task.state, self.before)
        if self.select is not None:
            return not self.select.cancelling
        return self.host.uncancel() <= self.before


@cython.final
@cython.no_gc_clear
cdef class Timeout(Scope):
    cdef int64_t length
    cdef Timer timer

    def __dealloc__(self):
        remove_timer(&self.timer)

    def __aenter__(self):
        self.enter(True)
        if self.length == 0:
            self.wake()
        elif self.length != system.FOREVER:
            add_timer(&self.timer, timer_now() + self.length, self)
        return READY

    def __aexit__(self, _kind, error, _traceback):
        remove_timer(&self.timer)
        if self.leave() and isinstance(error, CancelledError):
            raise TimeoutError from error
        return READY


def timeout(seconds):
    """Use with async with: after seconds the block is cancelled, and raises TimeoutError. None is no limit."""
    cdef Timeout block = Timeout.__new__(Timeout)
    capi.allow_try_incref(<PyObject*>block)
    block.length = system.FOREVER if seconds is None else nanoseconds(seconds)
    return block


@cython.no_gc_clear
cdef class Group(Scope):
    """The core of TaskGroup: its members, and the first failure's effect on the others."""

    cdef BaseTask owner  # the spawned task that entered it, if any
    cdef links.Link* members
    cdef Py_ssize_t unfinished
    cdef bint closing
    cdef bint aborted
    cdef readonly Event _finished
    cdef readonly list _errors

    def __cinit__(self):
        self._finished = Event()
        self._errors = []

    def _enter(self, bint is_async):
        self.enter(is_async)
        self.owner = running_task(local())

    def _leave(self):
        """The body has ended. Whether the group itself, and nobody else, has cancelled it."""
        alone = self.leave()
        self.count_out(True)
        return alone

    def _cancel_again(self):
        """Keep alive a cancellation from outside, whose exception is giving way to the group's."""
        if self.task is not None:
            state.rethrow(&self.task.state)
        elif self.host is not None:
            self.host.uncancel()
            self.host.cancel()

    def _abort(self):
        sync.guard(&self.lock)
        cdef bint first = not self.aborted
        self.aborted = True
        sync.unguard(&self.lock)
        for task in self.tasks() if first else ():
            cancel_task(task, state.CANCEL)

    def _is_in_select(self):
        return self.select is not None

    def _assist(self):
        cdef Local here = local()
        for task in self.tasks() if here.worker != NULL else ():
            run_inline(task, here)

    cdef list tasks(self):
        cdef Catch caught = Catch(NULL, 0, 0, False)
        sync.guard(&self.lock)
        cdef links.Link* link = self.members
        while link != NULL:
            catch(&caught, (<Membership*>link).task)
            link = links.after(self.members, link)
        sync.unguard(&self.lock)
        return land(&caught)

    cdef void count_out(self, bint body) noexcept:
        sync.guard(&self.lock)
        self.closing |= body
        self.unfinished -= not body
        cdef bint ends = self.closing and not self.unfinished
        sync.unguard(&self.lock)
        if ends:
            self._finished.set()


cdef struct Membership:
    links.Link link
    PyObject* task  # borrowed from the Member


@cython.final
@cython.no_gc
cdef class Member(Wakeable):
    """Tells a group that a task is done. It owns a reference to itself until then."""

    cdef Group group
    cdef BaseTask task
    cdef Membership membership
    cdef Waiter waiter

    cdef PyObject* waiting_task(self) noexcept:
        return <PyObject*>self.group.owner if self.group.owner is not None else NULL

    cdef void wake(self) noexcept:
        sync.guard(&self.group.lock)
        links.remove(&self.group.members, &self.membership.link)
        sync.unguard(&self.group.lock)
        if has(self.task, state.FAILED):
            self.group._errors.append(error_of(self.task))
            self.group.wake()  # the body first, lest it see a member's cancellation as a failure
            self.group._abort()
        self.group.count_out(False)
        capi.decref(<PyObject*>self)


cdef object spawn_member(Group group, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef Local here = local()
    cdef Member member = Member.__new__(Member)
    sync.guard(&group.lock)
    cdef bint is_open = group.stage != UNENTERED and (group.unfinished or not group.closing)
    cdef bint aborted = group.aborted
    group.unfinished += is_open
    sync.unguard(&group.lock)
    if not is_open:
        if count:
            discard(<object>args[0])
        raise RuntimeError("this TaskGroup has finished" if group.closing else "this TaskGroup has not been entered")
    try:
        task = spawn_on(NULL, here, args, count, names, NEAR | (STILLBORN if aborted else 0))
    except BaseException:
        group.count_out(False)
        raise
    member.group, member.task, member.membership.task = group, task, <PyObject*>task
    keep(<PyObject*>member, here)
    sync.guard(&group.lock)
    links.append(&group.members, &member.membership.link)
    aborted = group.aborted
    sync.unguard(&group.lock)
    if aborted:
        cancel_task(task, state.CANCEL)
    if not watch(task, &member.waiter, member, True):
        member.wake()
    return task


capi.fast_function(Group, "spawn", <void*>spawn_member, SPAWN_METHOD_DOC)
