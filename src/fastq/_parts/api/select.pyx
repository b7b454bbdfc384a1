# select.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.tuning as tuning

from asyncio import CancelledError, current_task as current_asyncio_task, isfuture

from fastq._errors import log_error


@cython.final
@cython.no_gc_clear
cdef class Select(Wait):
    """Polls its items in turn until one ends. It then cancels the other coroutines, and polls them to their end.

    Each item arranges for the same task to be woken.
    """

    cdef list items    # as they were given
    cdef list begun    # for each that has been polled: a Wait, or a SelectItem
    cdef object value  # (index, value) of the winner,
    cdef object error  # or else what the select raises
    cdef bint was_cancelled  # after an item had won

    cdef object poll(self):
        if self.waker is None:
            return NOT_YET
        cdef ThreadLocal tls = thread_local()
        cdef int budget = tls.budget
        try:
            if self.value is None and self.error is None and not self.race(tls):
                return NOT_YET
            return self.outcome() if self.unwind(tls) else NOT_YET
        finally:
            tls.budget = budget

    cdef bint race(self, ThreadLocal tls) except -1:
        """Returns whether an item has ended."""
        for index in range(len(self.items)):
            tls.budget = tuning.AWAIT_BUDGET  # or a ready item could lose to a later one
            try:
                if index == len(self.begun):
                    self.begun.append(self.begin(self.items[index]))
                result = self.poll_item(self.begun[index])
            except BaseException as error:
                self.error = error
            else:
                if result is NOT_YET:
                    continue
                self.value = index, result
            self.cancel_items(None)
            return True
        return False

    cdef object begin(self, work):
        iterator = await_iterator(work)
        if isinstance(iterator, Wait):
            return iterator
        cdef SelectItem item = SelectItem.__new__(SelectItem)
        item.iterator, item.waker, item.calls = iterator, self.waker, []
        if type(self.waker) is LoopWaker:
            item._caller = current_asyncio_task()
        return item

    cdef object poll_item(self, item):
        return (<SelectItem>item).step() if type(item) is SelectItem else poll_with(item, self.waker)

    cdef int cancel_items(self, message) except -1:
        """Coroutines that have begun are left for unwind. fastq's own waits, and bare futures, need none."""
        for index, work in enumerate(self.items):
            item = self.begun[index] if index < len(self.begun) else None
            if type(item) is not SelectItem:
                close_logged(work if item is None else item)
            elif not capi.PyCoro_CheckExact(<PyObject*>work) and isfuture(work):
                (<SelectItem>item).close()
            else:
                (<SelectItem>item).cancel_requests += 1
                (<SelectItem>item).interrupt(message)
        del self.items[len(self.begun):]
        return 0

    cdef bint unwind(self, ThreadLocal tls) except -1:
        """Returns whether all the items have ended."""
        cdef bint have_ended = True
        for item in self.begun:
            if type(item) is SelectItem and (<SelectItem>item).iterator is not None:
                tls.budget = tuning.AWAIT_BUDGET
                try:
                    have_ended &= (<SelectItem>item).step() is not NOT_YET
                except CancelledError:
                    pass
                except Exception as error:
                    log_error("an item that select had cancelled failed", error=error)
        return have_ended

    cdef object outcome(self):
        if self.was_cancelled:  # the winner may have taken something, so the cancellation waits for the next await
            cancel_again(current_host())
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            self.error = None

    def throw(self, error, value=None, traceback=None):
        error = exception_from(error, value)
        if self.waker is None or not isinstance(error, CancelledError):
            return Wait.throw(self, error)
        begin_poll(self)
        try:
            if self.value is None and self.error is None:
                self.error = error
            elif not isinstance(self.error, CancelledError):
                self.was_cancelled = True
            self.cancel_items(error.args[0] if error.args else None)
        finally:
            end_poll(self)
        error = value = None  # the traceback will keep this frame
        return send_to(self)

    cdef void release(self) noexcept:
        for index, work in enumerate(self.items):
            item = self.begun[index] if index < len(self.begun) else work
            if type(item) is SelectItem:
                (<SelectItem>item).close()
            else:
                close_logged(item)
        self.items = self.begun = []
        self.value = self.error = None


cdef object poll_with(Wait wait, Wakeable waker):
    """Poll a wait that belongs to another, and so has that one's waker."""
    begin_poll(wait)
    result = None
    try:
        if wait.phase == ENDED:
            raise RuntimeError("this fastq awaitable has been awaited already")
        if wait.phase == FRESH:
            wait.phase = BEGUN
            result = wait.poll()
            if result is not NOT_YET:
                return result
            wait.waker, result = waker, None
        result = wait.poll()
        return result
    finally:
        if result is NOT_YET:
            end_poll(wait)
        else:
            end_wait(wait)


def select(*items):
    """Await it for (index, value) of the first item that is ready. Losing tasks run on; other losers are cancelled."""
    if not items:
        raise ValueError("select() needs at least one item")
    check_items(items, "select")
    cdef Select wait = Select.__new__(Select)
    wait.items = [shield(item) if as_task(item) is not None else item for item in items]
    wait.begun = []
    return wait
