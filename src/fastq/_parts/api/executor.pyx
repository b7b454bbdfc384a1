# The core of Executor and its futures. fastq/_api/executor.py has the rest.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.platform.slots as slots
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
from fastq._parts.platform.atomics cimport word

import threading
from contextvars import copy_context

cdef word executors_made = 0
cdef object pool_thread = threading.local()  # its context is what the initializer left on that thread


@cython.no_gc_clear
cdef class FutureCore(JoinHandle):
    """A task with the methods of concurrent.futures.Future. Whatever the call returns or raises is its outcome."""

    cdef bint has_initializer

    cdef void on_start(self) noexcept:
        context = getattr(pool_thread, "context", None) if self.has_initializer else None
        if context is not None:
            set_variables(self, private_copy(capi.context_vars(<PyObject*>context)[0]))

    cdef bint goes_on_with(self, result) except -1:
        return False

    cdef object failure_for(self, error):
        return new_failure(error, self)

    def result(self, timeout=None):
        """Block for the value, or raise the call's exception."""
        wait_for_future(self, timeout)
        return unwrap(self)

    def exception(self, timeout=None):
        """Block until it is done. Its exception, or None."""
        wait_for_future(self, timeout)
        return error_of(self)

    def cancel(self):
        """Cancel it, unless it is running or has finished."""
        return cancel_unstarted(self) or has(self, state.CANCELLED)

    def cancelled(self):
        return has(self, state.CANCELLED)

    def done(self):
        return has(self, state.DONE | state.CANCELLED)

    def running(self):
        return not has(self, state.CANCELLED) and describe_state(self) == "running"

    def add_done_callback(self, fn):
        """Call fn(future) on the thread that finishes it, or now if it is done."""
        add_callback(self, fn, self, None)

    def _failed(self):
        return has(self, state.FAILED)

    def _end_unstarted(self, value, error):
        """Give it an outcome in place of running it. False if it is too late."""
        if not state.claim_unstarted(&self.state, False):
            return False
        end_claimed(self, value, error)
        return True


ctypedef object (*Constructor)(type, tuple, PyObject*)
cdef Constructor new_future = <Constructor>slots.seal(FutureCore)


@cython.no_gc_clear
cdef class ExecutorCore:
    """Executor's submit."""

    cdef RuntimeCore runtime
    cdef object priority
    cdef object queue
    cdef type future_type
    cdef uintptr_t token  # in the spawner of its futures; odd, and so no task's address
    cdef word closed
    cdef bint has_initializer

    def _refuse(self):
        """Hook, called by submit once the executor or its runtime is closed. It raises, unless the call is allowed."""
        raise NotImplementedError

    def _bind(self, RuntimeCore runtime not None, priority, queue, type future_type not None, bint has_initializer):
        if self.runtime is not None or not issubclass(future_type, FutureCore):
            raise RuntimeError("an Executor can be initialized only once")
        self.priority, self.queue, self.future_type = priority, queue, future_type
        self.has_initializer = has_initializer
        self.token = 2 * atomics.add(&executors_made, 1) + 1
        self.runtime = runtime

    def _close(self):
        atomics.store(&self.closed, True)

    def _unfinished(self):
        return [task for task in unfinished(self.runtime) if (<BaseTask>task).spawner == self.token]


def keep_initializer_context():
    """Call on a pool's thread, after its initializer. Each future that runs there gets a copy of this context."""
    pool_thread.context = copy_context()


cdef void wait_until_started(BaseTask task) noexcept:
    """The standard pool's first job is running by the time that submit returns, and programs count on that."""
    cdef int64_t deadline = os.now() + tuning.FIRST_JOB_WAIT
    with nogil:
        while not has(task, state.STARTED) and os.now() < deadline:
            os.sleep(tuning.SPIN_BEFORE_YIELD)


cdef object submit_method(ExecutorCore self, PyObject** args, Py_ssize_t count, PyObject* names):
    if count == 0:
        raise TypeError("submit() needs its function as the first, positional argument")
    if self.runtime is None:
        raise RuntimeError("this Executor has not been initialized")
    if atomics.load_relaxed(&self.closed) or atomics.load_relaxed(&self.runtime.phase) > DRAINING:
        self._refuse()
    cdef ThreadLocal tls = thread_local()
    cdef FutureCore future = <FutureCore>new_future(self.future_type, (), NULL)
    untrack(future)
    future.flags |= TRACK_WHEN_DONE | (HIGH_PRIORITY if self.priority is high_priority else 0)
    future.spawner, future.has_initializer = self.token, self.has_initializer
    if names == NULL:
        set_call(future, tls, args[0], args + 1, count - 1)
    else:
        future.kind = CALL_TUPLE
        future.args[0] = pack(tls, args + 1, count - 1)
        future.args[1] = new_reference({name: <object>args[count + i] for i, name in enumerate(<tuple>names)})
        capi.disown(future.args[1])
        set_work(future, tls, args[0])
    cdef PyObject* queue = route(self.runtime, tls, self.priority, self.queue)
    cdef bint is_first = self.runtime._is_private and (<RuntimeQueue>queue).run_queue != NULL
    is_first = is_first and not (<ThreadQueue>queue).has_threads()
    launch(future, <RuntimeQueue>queue, tls, INJECT, &self.closed)
    if is_first and not self.has_initializer:
        wait_until_started(future)
    return future


slots.fast_function(ExecutorCore, "submit", <void*>submit_method, b"""submit($self, fn, /, *args, **kwargs)
--

Schedule fn(*args, **kwargs), and return its Future.""")
