# select, which also delivers the cancellations of the cancel scopes inside its items.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.tuning as tuning

from asyncio import CancelledError, isfuture

from fastq._errors import needs_a_loop

cdef extern from "compiler.h":
    """
    static FQ_THREAD_LOCAL PyObject *fq_current_select;
    """
    PyObject* current_select "fq_current_select"  # borrowed: the Select that is polling an item on this thread


@cython.final
@cython.no_gc_clear
cdef class Select(Wait):
    """Sends to its items in turn. Each arranges for the same task to be woken, or yields a future to follow."""

    cdef list items    # each becomes its iterator when first polled
    cdef dict blocked  # by index, each future that is not done, and our callback on it
    cdef list fired    # cancel scopes inside items that ask to cancel their item; any thread appends
    cdef Py_ssize_t begun
    cdef Py_ssize_t index   # of the item that is being polled,
    cdef PyObject* context  # and the context that it runs in
    cdef bint cancelling

    cdef object poll(self):
        global current_select
        if self.waker is None:
            return NOT_YET
        cdef ThreadLocal tls = thread_local()
        cdef PyObject* outer = current_select
        cdef int budget = tls.budget
        current_select, self.context = <PyObject*>self, capi.current_context()
        try:
            for index in range(len(self.items)):
                self.index = index
                tls.budget = tuning.AWAIT_BUDGET  # or a ready item could lose to a later one
                result = self.poll_item(index)
                if result is not NOT_YET:
                    return index, result
            return NOT_YET
        finally:
            current_select, tls.budget = outer, budget

    cdef object poll_item(self, Py_ssize_t index):
        cdef PyObject* out
        cdef int how
        if index == self.begun:
            self.items[index] = await_iterator(self.items[index])
            self.begun += 1
        item = self.items[index]
        if self.fired and self.take_fired(index):
            if index in self.blocked:
                self.unfollow(index).cancel()
            how = throw_in(item, CancelledError(), &out)
        elif index in self.blocked:
            return NOT_YET
        else:
            how = capi.PyIter_Send(<PyObject*>item, <PyObject*>None, &out)
        result = capi.steal(out)
        if how == capi.PYGEN_RETURN:
            return result
        if result is None:
            self.waker.wake()
        elif result is not NOT_YET:
            self.follow(index, result)
        return NOT_YET

    cdef bint take_fired(self, Py_ssize_t index) except -1:
        for scope in self.fired[:]:
            if (<CancelScope>scope).index == index:
                self.fired.remove(scope)
                if (<CancelScope>scope).deliver():
                    self.waker.wake()  # for any other
                    return True
        return False

    cdef int follow(self, index, future) except -1:
        if type(self.waker) is not LoopWaker or not isfuture(future):
            raise needs_a_loop(future)

        def unblock(_future):
            if self.blocked.get(index, (None,))[0] is future:
                del self.blocked[index]
                self.waker.wake()

        self.blocked[index] = future, unblock
        future._asyncio_future_blocking = False
        future.add_done_callback(unblock)
        return 0

    cdef object unfollow(self, index):
        future, callback = self.blocked.pop(index)
        future.remove_done_callback(callback)
        return future

    def throw(self, error, value=None, traceback=None):
        # The cause may be an asyncio.timeout inside one of the items, which that item turns into its outcome.
        self.cancelling = True
        try:
            for index, item in enumerate(self.items[:self.begun] if self.phase != ENDED else ()):
                if capi.PyCoro_CheckExact(<PyObject*>item) and isinstance(error, BaseException):
                    try:
                        item.throw(error)
                    except StopIteration as stop:
                        raise StopIteration((index, stop.value)) from None
                    except BaseException as raised:
                        if raised is not error:
                            raise
            Wait.throw(self, error, value, traceback)
        finally:
            self.close()

    cdef void release(self) noexcept:
        for index in list(self.blocked):
            self.unfollow(index)
        for item in self.items:
            close_logged(item)
        self.items = []
        self.fired.clear()


cdef inline Select polling_select():
    """The select whose item is running, if any. Another task on top of it has another context."""
    if current_select != NULL and (<Select>current_select).context == capi.current_context():
        return <Select>current_select
    return None


def select(*items):
    """Await it for (index, value) of the first item that is ready. Losing tasks run on; other losers are closed."""
    if not items:
        raise ValueError("select() needs at least one item")
    check_items(items, "select")
    cdef Select wait = Select.__new__(Select)
    wait.items = [shield(item) if as_task(item) is not None else item for item in items]
    wait.blocked, wait.fired = {}, []
    return wait
