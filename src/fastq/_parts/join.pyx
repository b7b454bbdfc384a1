# Waiting for one task. Uses local, queue, task, step, wait and loop.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.gil as gil
cimport fastq._parts.injector as injector
cimport fastq._parts.links as links
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.runqueue cimport RunQueue

cdef enum:
    TRAILING_NAP = 1_000_000  # nanoseconds
    TRAILING_STEP = 8         # entries taken between two joins


cdef bint watch(BaseTask task, Waiter* waiter, Wakeable waker, bint ahead) noexcept:
    """Have waker told when the task is done: ahead of callbacks, which may be slow. False if it is done already."""
    sync.guard(&task.lock)
    cdef bint in_time = not state.mark(&task.state, state.WAITED) & state.DONE
    if in_time:
        waiter.waker = <PyObject*>waker
        links.append(&task.waiters, &waiter.link)
        if ahead:
            task.waiters = &waiter.link
    sync.unguard(&task.lock)
    return in_time


cdef bint unwatch(BaseTask task, Waiter* waiter) noexcept:
    """False if the waker has been told already."""
    sync.guard(&task.lock)
    cdef bint removed = links.remove(&task.waiters, &waiter.link)
    sync.unguard(&task.lock)
    return removed


cdef int check_joinable(BaseTask task, Local here) except -1:
    cdef Step* frame = here.step
    if is_orphan(task):
        raise RuntimeError(f"task {label_text(task.label)!r} belongs to the process that this one was forked from")
    while frame != NULL and frame.task != <PyObject*>task:
        frame = frame.outer
    if frame != NULL or here.guest is not None and here.guest() is task:
        raise RuntimeError(f"task {label_text(task.label)!r} cannot wait for itself")
    return 0


@cython.final
@cython.no_gc_clear
cdef class Join(Wait):
    cdef BaseTask task
    cdef object handle  # kept alive for the wait
    cdef bint unwraps
    cdef Waiter waiter

    cdef object poll(self):
        if not is_done(self.task):
            if self.waker is None or self.pinned:
                return NOT_YET
            check_joinable(self.task, local())
            self.pin()
            if watch(self.task, &self.waiter, self.waker, True):
                if type(self.task) is NativeTask and type(self.waker) is Local:
                    (<NativeTask>self.task).wake_directly(<Local>self.waker)
                if not is_done(self.task):
                    return NOT_YET
        return unwrap(self.task) if self.unwraps else None

    cdef void release(self) noexcept:
        if self.pinned:
            unwatch(self.task, &self.waiter)

    cdef void on_cancel(self) noexcept:
        if not self.waiter.shielded:
            cancel_task(self.task, state.CANCEL)

    cdef int assist(self, Local here) except -1:
        run_inline(self.task, here)
        return 0

    cdef int patience(self, Local here) except -1:
        return 1 if is_stranded(self.task) else Wait.patience(self, here)

    cdef bint is_brief(self) noexcept:
        return self.task.shard.queue.run != NULL

    def __dealloc__(self):
        self.phase = ENDED  # its task runs anyway, so not awaiting it is no mistake


cdef inline Join new_join(BaseTask task, bint shielded):
    cdef Join join = Join.__new__(Join)
    join.task = task
    join.unwraps = True
    join.waiter.shielded = shielded
    return join


cdef inline bint is_trailing(BaseTask task, Local here) noexcept:
    """Whether this thread joins a backlog's tasks one by one, and each wake would take a CPU from a worker."""
    cdef RunQueue* queue = task.shard.queue.run
    if queue == NULL or queue.urgent or gil.has_spare_cpu(&machine, False) or here.guest is not None:
        return False
    cdef int64_t elapsed = system.now() - here.joined_at
    cdef int64_t taken = atomics.load_relaxed(&queue.injector.head.index) - here.taken_by_then
    here.joined_at += elapsed
    here.taken_by_then += taken
    if elapsed > TRAILING_NAP or not 0 < taken <= TRAILING_STEP:
        return False
    return injector.length(&queue.injector) * elapsed // taken > 8 * TRAILING_NAP  # how long the backlog will last


cdef inline int wait_for_task(BaseTask task, timeout) except -1:
    if timeout is None and is_done(task):
        return 0
    cdef Local here = local()
    if timeout is None and here.worker != NULL and run_inline(task, here) and is_done(task):
        return 0
    if timeout is None and here.worker == NULL and is_trailing(task, here):
        park(here, system.now() + TRAILING_NAP)
    cdef Join join = new_join(task, True)
    join.unwraps = False
    if block(join, timeout) is NOT_YET:
        check_joinable(task, here)
        raise TimeoutError(f"task {label_text(task.label)!r} is not done after {timeout} s")
    return 0


def shield(task):
    """Await it for the task's value, without passing on a cancellation. Another awaitable is spawned first."""
    cdef Task target = as_task(task)
    if target is None:
        check_items((task,), "shield")
        target = spawn_item(task, local(), default_queue(local()), NULL, NEAR)
    cdef Join join = new_join(target, True)
    join.handle = task
    capi.PyObject_GC_Track(<void*>join)  # unlike other joins, it may be kept in a variable
    return join


@cython.final
@cython.no_gc_clear
cdef class Callback(Wakeable):
    """Calls fn(argument) when a task is done. It owns a reference to itself while it is in the task's list."""

    cdef BaseTask task
    cdef object fn
    cdef object argument
    cdef LoopWaker on_loop
    cdef Waiter waiter

    cdef void wake(self) noexcept:
        if self.on_loop is not None:
            self.on_loop.wake()
        else:
            call_logged(self.fn, self.argument)
        capi.decref(<PyObject*>self)

    def remove(self):
        """False if it is too late."""
        if not unwatch(self.task, &self.waiter):
            return False
        capi.decref(<PyObject*>self)
        return True


cdef Callback add_callback(BaseTask task, fn, argument, loop, bint ahead=False):
    if not callable(fn):
        raise TypeError(f"a done callback must be callable, not {type(fn).__name__}")
    cdef Callback callback = Callback.__new__(Callback)
    capi.allow_try_incref(<PyObject*>callback)
    callback.task = task
    callback.fn = fn
    callback.argument = argument
    if loop is not None:
        callback.on_loop = new_loop_call(loop, call_as_callback, (fn, argument))
    capi.share(<PyObject*>callback)
    if not watch(task, &callback.waiter, callback, ahead):
        callback.wake()
    return callback


def call_as_callback(call):
    call_logged(call[0], call[1])


cdef Py_ssize_t remove_callback(BaseTask task, fn) except -1:
    cdef Catch caught = Catch(NULL, 0, 0, False)
    sync.guard(&task.lock)
    cdef links.Link* link = task.waiters
    while link != NULL:
        if type(<object>(<Waiter*>link).waker) is Callback:
            catch(&caught, (<Waiter*>link).waker)
        link = links.after(task.waiters, link)
    sync.unguard(&task.lock)
    return sum([callback.remove() for callback in land(&caught) if (<Callback>callback).fn == fn])


def when_done(handle, fn):
    """Call fn(handle) on the thread that finishes its task. Returns something with remove()."""
    cdef BaseTask task = handle if isinstance(handle, BaseTask) else as_task(handle)
    if task is None:
        raise TypeError(f"expected a fastq task, not {type(handle).__name__}")
    if not is_done(task):
        check_joinable(task, local())
    return add_callback(task, fn, handle, None, True)
