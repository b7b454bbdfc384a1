# select. Uses task, wait, loop and join.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.capi as capi

from asyncio import isfuture

from fastq._errors import needs_a_loop


@cython.final
@cython.no_gc_clear
cdef class Select(Wait):
    """Sends to its items in turn. Each arranges for the same task to be woken, or yields a future to follow."""

    cdef list items   # each becomes its iterator when first polled
    cdef set blocked  # the indices whose future is not done
    cdef Py_ssize_t begun

    cdef object poll(self):
        cdef PyObject* out
        cdef int how
        if self.waker is None:
            return NOT_YET
        for index, item in enumerate(self.items):
            if index in self.blocked:
                continue
            if index == self.begun:
                item = self.items[index] = await_iterator(item)
                self.begun += 1
            local().budget = BUDGET  # or a ready item could lose to a later one
            how = capi.PyIter_Send(<PyObject*>item, <PyObject*>None, &out)
            result = capi.steal(out)
            if how == capi.PYGEN_RETURN:
                return index, result
            if result is None:
                self.waker.wake()
            elif result is not NOT_YET:
                self.follow(index, result)
        return NOT_YET

    cdef int follow(self, index, future) except -1:
        if type(self.waker) is not LoopWaker or not isfuture(future):
            raise needs_a_loop(future)

        def unblock(_future):
            self.blocked.discard(index)
            if self.waker is not None:
                self.waker.wake()

        self.blocked.add(index)
        future._asyncio_future_blocking = False
        future.add_done_callback(unblock)
        return 0

    def throw(self, error, value=None, traceback=None):
        # The cause may be a timeout inside one of the items, which that item turns into its outcome.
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
        for item in self.items:
            close_logged(item)
        self.items = []


def select(*items):
    """Await it for (index, value) of the first item that is ready. Losing tasks run on; other losers are closed."""
    if not items:
        raise ValueError("select() needs at least one item")
    check_items(items, "select")
    cdef Select wait = Select.__new__(Select)
    wait.items = [shield(item) if as_task(item) is not None else item for item in items]
    wait.blocked = set()
    return wait
