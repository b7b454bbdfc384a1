# One coroutine inside a select. It is polled in the caller, but has its own context and is cancelled apart from it, as
# if it were a task.
#
# Under asyncio it stands in as the current task while it runs, through asyncio's interface for other implementations of
# Task. So an asyncio.timeout or a TaskGroup inside it cancels this item, and not the caller.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi

from asyncio import CancelledError, _enter_task, _leave_task, isfuture
from weakref import getweakrefs

from fastq._errors import needs_a_loop

cdef extern from "compiler.h":
    """
    static FQ_THREAD_LOCAL PyObject *fq_running_item;
    """
    PyObject* running_item "fq_running_item"  # owned: the SelectItem that is being stepped on this thread


@cython.final
@cython.no_gc_clear
cdef class SelectItem:
    cdef object iterator          # None once it has ended
    cdef Wakeable waker           # of the select
    cdef readonly object _caller  # the asyncio task that awaits the select, if one does
    cdef PyObject* context        # that it is being stepped in; only ever compared
    cdef object variables         # of its own context,
    cdef object first_variables   # and as they began
    cdef bint has_won
    cdef list calls               # to make before its next step; any thread appends
    cdef object message
    cdef Py_ssize_t cancel_requests
    # anyio reads these two, as it does on asyncio's tasks.
    cdef readonly object _fut_waiter
    cdef readonly bint _must_cancel
    cdef object __weakref__

    def __getattr__(self, name):
        return getattr(self._caller, name)

    def __hash__(self):
        return hash(self._caller)

    def __eq__(self, other):
        # What the winner owned as the current task, such as a lock of anyio's, is the caller's from then on.
        return self is other or self.has_won and self._caller is not None and self._caller == other

    def done(self):
        return self.iterator is None

    def cancel(self, msg=None):
        """As asyncio.Task.cancel, on the caller's thread."""
        if self.iterator is None:
            return False
        self.cancel_requests += 1
        self.interrupt(msg)
        self.waker.wake()
        return True

    def cancelling(self):
        return self.cancel_requests

    def uncancel(self):
        self.cancel_requests = max(0, self.cancel_requests - 1)
        self._must_cancel &= self.cancel_requests > 0
        return self.cancel_requests

    def _on_future_done(self, future):
        if self._fut_waiter is future:
            self._fut_waiter = None
            self.waker.wake()

    cdef int interrupt(self, message) except -1:
        """Have its next step raise CancelledError. As in asyncio, the future that it awaits is cancelled first."""
        future = self._fut_waiter
        if type(future) is LoopWaker or future is None or not future.cancel(message):
            self._must_cancel, self.message = True, message
        if type(future) is LoopWaker or future is not None and future.done():
            self.unfollow()
        return 0

    cdef int call_soon(self, call) except -1:
        """From any thread, have call(self) made on the caller's."""
        self.calls.append(call)
        self.waker.wake()
        return 0

    cdef object step(self):
        """Its value, or NOT_YET."""
        while self.calls:
            self.calls.pop(0)(self)
        if self._fut_waiter is not None:
            return NOT_YET
        global running_item
        cdef PyObject* outer = running_item
        running_item, self.context = new_reference(self), capi.current_context()
        cdef ThreadLocal tls = thread_local()
        callers = <object>current_variables(tls)
        if self.variables is None:
            self.variables = self.first_variables = private_copy(<PyObject*>callers)
        use_variables(tls, self.variables)
        loop = running_loop() if self._caller is not None else None
        if loop is not None:
            _leave_task(loop, self._caller)
            _enter_task(loop, self)
        try:
            return self.resume()
        except BaseException:
            self.iterator = None
            raise
        finally:
            running_item, outer, self.context = outer, running_item, NULL
            capi.xdecref(outer)
            self.variables = <object>current_variables(tls)
            use_variables(tls, callers)
            if loop is not None:
                _leave_task(loop, self)
                _enter_task(loop, self._caller)

    cdef object resume(self):
        cdef PyObject* out
        cdef int how
        if self._must_cancel:
            self._must_cancel = False
            error = CancelledError() if self.message is None else CancelledError(self.message)
            how = throw_in(self.iterator, error, &out)
        else:
            how = capi.PyIter_Send(<PyObject*>self.iterator, <PyObject*>None, &out)
        while how == capi.PYGEN_NEXT:
            yielded = capi.steal(out)
            if yielded is None or self._must_cancel and yielded is NOT_YET:
                self.waker.wake()
            if yielded is None or yielded is NOT_YET:
                return NOT_YET
            if type(self.waker) is LoopWaker and isfuture(yielded):
                self.follow(yielded)
                return NOT_YET
            how = throw_in(self.iterator, needs_a_loop(yielded), &out)
        self.iterator = None
        return capi.steal(out)

    cdef int win(self) except -1:
        """It ends as if it had run in the caller, who gets its context variables and takes its place as a task."""
        if self.variables is not self.first_variables:
            use_variables(thread_local(), self.variables)
        for reference in getweakrefs(self):  # its entries in tables of tasks must not pass for the caller's
            if reference.__callback__ is not None:
                reference.__callback__(reference)
        self.has_won = True
        return 0

    cdef int follow(self, future) except -1:
        future._asyncio_future_blocking = False
        future.add_done_callback(self._on_future_done)
        self._fut_waiter = future
        if self._must_cancel:  # it has cancelled itself
            self._must_cancel = False
            self.interrupt(self.message)
            self.waker.wake()
        return 0

    cdef int unfollow(self) except -1:
        future, self._fut_waiter = self._fut_waiter, None
        if future is not None:
            future.remove_done_callback(self._on_future_done)
        return 0

    cdef void close(self) noexcept:
        self.unfollow()
        iterator, self.iterator = self.iterator, None
        close_logged(iterator)


cdef inline SelectItem current_item():
    """The item whose code is running, if any. A task on top of it has another context."""
    if running_item != NULL and (<SelectItem>running_item).context == capi.current_context():
        return <SelectItem>running_item
    return None
