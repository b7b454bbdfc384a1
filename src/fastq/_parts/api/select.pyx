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
    cdef object leader  # the index of an item that is a select and has a winner; it must win too, or lose that
    cdef object shield  # from anyio, while the items clean up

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
        for index in range(len(self.items)) if self.leader is None else (self.leader,):
            tls.budget = tuning.AWAIT_BUDGET  # or a ready item could lose to a later one
            try:
                if index == len(self.begun):
                    self.begun.append(self.begin(self.items[index]))
                result = self.poll_item(self.begun[index])
            except BaseException as error:
                self.error = error
            else:
                if result is NOT_YET and is_unwinding(self.items[index]):
                    self.leader = index
                    return False
                if result is NOT_YET:
                    continue
                self.value = index, result
                if type(self.begun[index]) is SelectItem:
                    (<SelectItem>self.begun[index]).win()
            self.cancel_items(None)
            return True
        return False

    cdef object begin(self, work):
        iterator = await_iterator(work)
        if isinstance(iterator, Wait) and type(iterator) is not Select:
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
        shield, self.shield = self.shield, None
        if shield is not None:
            shield.__exit__(None, None, None)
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
            self.on_cancelled(error)
        finally:
            end_poll(self)
        error = value = None  # the traceback will keep this frame
        return send_to(self)

    cdef int on_cancelled(self, error) except -1:
        cdef bint is_racing = self.value is None and self.error is None and self.leader is None
        if is_racing:
            self.error = error
        elif not isinstance(self.error, CancelledError):
            self.was_cancelled = True
        shield = shield_from_anyio()
        if shield is not None and self.shield is None:
            self.shield = shield.__enter__()
        message = error.args[0] if error.args else None
        if is_racing:
            self.cancel_items(message)
        elif shield is None:  # a further request interrupts the clean-up, as in asyncio
            for item in self.begun:
                if type(item) is SelectItem and (self.leader is None or item is self.begun[self.leader]):
                    (<SelectItem>item).interrupt(message)
        return 0

    cdef void release(self) noexcept:
        for index, work in enumerate(self.items):
            item = self.begun[index] if index < len(self.begun) else work
            if type(item) is SelectItem:
                (<SelectItem>item).close()
            else:
                close_logged(item)
        self.items = self.begun = []
        self.value = self.error = None


cdef inline bint is_unwinding(work) noexcept:
    return type(work) is Select and ((<Select>work).value is not None or (<Select>work).leader is not None)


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
