# The core of Executor. Uses task, step, join, scheduler and spawn.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.state as state
from fastq._parts.atomics cimport word

cdef word submitters_made = 0


@cython.no_gc_clear
cdef class FutureCore(BaseTask):
    """A task with the methods of concurrent.futures.Future."""

    def cancel(self):
        """Cancel it, unless it is running or has finished."""
        return cancel_unstarted(self) or has(self, state.CANCELLED)

    def cancelled(self):
        return has(self, state.CANCELLED)

    def done(self):
        return has(self, state.DONE | state.CANCELLED)

    def running(self):
        return state.read(&self.state) & (state.RUNNING | state.DONE | state.CANCELLED) == state.RUNNING

    def add_done_callback(self, fn):
        """Call fn(future) on the thread that finishes it, or now if it is done."""
        add_callback(self, fn, self, None)

    def _failed(self):
        return has(self, state.FAILED)

    def _preempt(self, value, error):
        """Give it an outcome in place of running it. False if it is too late."""
        if not state.claim_unstarted(&self.state, False):
            return False
        leave_room(self)
        if error is None:
            finish(self, local(), new_reference(value), 0, BACK)
        else:
            finish_with_error(self, local(), error)
        return True


ctypedef object (*Constructor)(type, tuple, PyObject*)
cdef Constructor new_future = <Constructor>capi.seal(FutureCore)


@cython.no_gc_clear
cdef class Submitter:
    """Executor's submit. The subclass defines _refuse(), which may raise a better error once it is closed."""

    cdef Scheduler scheduler
    cdef object priority
    cdef object queue
    cdef type future_type
    cdef uintptr_t token  # in the spawner of its futures; odd, and so no task's address
    cdef word closed

    def _bind(self, Scheduler scheduler not None, priority, queue, type future_type not None):
        if self.scheduler is not None or not issubclass(future_type, FutureCore):
            raise RuntimeError("an Executor can be initialized only once")
        self.priority, self.queue, self.future_type = priority, queue, future_type
        self.token = 2 * atomics.add(&submitters_made, 1) + 1
        self.scheduler = scheduler

    def _close(self):
        atomics.store(&self.closed, True)

    def _unfinished(self):
        return [task for task in unfinished(self.scheduler) if (<BaseTask>task).spawner == self.token]


cdef object submit_method(Submitter self, PyObject** args, Py_ssize_t count, PyObject* names):
    if count == 0:
        raise TypeError("submit() needs its function as the first, positional argument")
    if self.scheduler is None:
        raise RuntimeError("this Executor has not been initialized")
    if atomics.load_relaxed(&self.closed) or atomics.load_relaxed(&self.scheduler.phase) > DRAINING:
        self._refuse()
    cdef Local here = local()
    cdef FutureCore future = <FutureCore>new_future(self.future_type, (), NULL)
    untrack(future)
    future.traits |= VERBATIM | (URGENT if self.priority is high_priority else 0)
    future.spawner = self.token
    if names == NULL:
        set_call(future, here, args[0], args + 1, count - 1)
    else:
        future.kind = CALL_TUPLE
        future.args[0] = pack(here, args + 1, count - 1)
        future.args[1] = new_reference({name: <object>args[count + i] for i, name in enumerate(<tuple>names)})
        capi.hand_over(future.args[1])
        set_work(future, here, args[0])
    launch(future, <BaseQueue>route(self.scheduler, here, self.priority, self.queue), here, OUTSIDE, &self.closed)
    return future


capi.fast_function(Submitter, "submit", <void*>submit_method, b"""submit($self, fn, /, *args, **kwargs)
--

Schedule fn(*args, **kwargs), and return its Future.""")
