# Channel.
#
# An item stays in the buffer until a receiver's poll returns it, and with its sender until the sender's poll
# puts it there. A signal only says "try again", and a wait that ends without using its signal passes it on.
# That is why no cancellation can lose an item.
cimport cython
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.sched.worker_loop cimport Worker

import operator
from types import GenericAlias

from fastq._errors import ChannelClosed, ChannelEmpty, ChannelFull

cdef object CLOSED_ERROR = ChannelClosed  # spares each recv a global lookup


@cython.final
@cython.no_gc_clear
cdef class Channel:
    """A first-in, first-out channel between any number of coroutines, threads and asyncio tasks.

    With a capacity of 0, a send waits until a receiver is waiting.
    """

    cdef spin.Lock lock
    cdef bint closed
    cdef list buffer  # a circular buffer whose size is a power of two; None fills the gaps
    cdef Py_ssize_t head
    cdef Py_ssize_t length
    cdef Py_ssize_t capacity
    cdef Py_ssize_t receiving  # receivers that are waiting, which is the room of a channel with no capacity
    cdef WaitList senders
    cdef WaitList receivers
    cdef void* last_user  # for the policy, which backs off workers that contend for the channel
    cdef object __weakref__

    def __cinit__(self, capacity=None):
        self.capacity = PY_SSIZE_T_MAX if capacity is None else operator.index(capacity)
        if self.capacity < 0:
            raise ValueError(f"a Channel's capacity cannot be negative, got {capacity}")
        self.buffer = [None] * tuning.MIN_CHANNEL_BUFFER

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)

    def __len__(self):
        spin.lock_object(&self.lock)
        cdef Py_ssize_t length = self.length
        spin.unlock_object(&self.lock)
        return length

    def __bool__(self):
        return True

    def send(self, item):
        """Await it to put item in, waiting for room."""
        return new_send(self, item)

    def send_nowait(self, item):
        """Put item in, or raise ChannelFull."""
        if not self.put(item, None):
            raise ChannelFull("the channel is full")

    def send_blocking(self, item, timeout=None):
        """Put item in, blocking for room. TimeoutError means that it was not sent."""
        if not (timeout is None and self.put(item, None)) and block(new_send(self, item), timeout) is NOT_YET:
            raise TimeoutError(f"the channel is still full after {timeout} s")

    def recv(self):
        """Await it for the oldest item."""
        return new_recv(self, CLOSED_ERROR)

    def recv_nowait(self):
        """The oldest item, or ChannelEmpty."""
        item = self.get(None, CLOSED_ERROR)
        if item is NOT_YET:
            raise ChannelEmpty("the channel is empty")
        return item

    def recv_blocking(self, timeout=None):
        """Block for the oldest item. TimeoutError means that none was taken."""
        return self.get_blocking(timeout, CLOSED_ERROR)

    def close(self):
        """Refuse further sends. Receivers get what is left, and then ChannelClosed."""
        spin.lock_object(&self.lock)
        self.closed = True
        spin.unlock_object(&self.lock)
        signal_all(&self.lock, &self.senders)
        signal_all(&self.lock, &self.receivers)

    def __iter__(self):
        return self

    def __next__(self):
        return self.get_blocking(None, StopIteration)

    def __aiter__(self):
        return self

    def __anext__(self):
        return new_recv(self, StopAsyncIteration)

    cdef inline void note_use(self) noexcept:
        cdef Worker* worker
        if capi.FREE_THREADED:
            worker = this_worker()
            policy.on_use(&worker.policy if worker != NULL else NULL, &self.last_user)

    cdef inline bint has_room(self) noexcept:
        return self.length < (self.capacity or self.receiving)

    cdef inline Py_ssize_t slot(self, Py_ssize_t position) noexcept:
        return (self.head + position) & (PyList_GET_SIZE(self.buffer) - 1)

    cdef int resize(self, Py_ssize_t size) except -1:
        cdef list other = [None] * size
        spin.lock_object(&self.lock)
        if self.length < size:
            for i in range(self.length):
                swap_items(self.buffer, self.slot(i), other, i)
            self.buffer, other = other, self.buffer
            self.head = 0
        spin.unlock_object(&self.lock)
        return 0

    cdef inline bint put(self, item, Send wait) except -1:
        cdef PyObject* waker = NULL
        cdef Py_ssize_t size
        spin.lock_object(&self.lock)
        while self.length == PyList_GET_SIZE(self.buffer) and self.has_room():
            size = 2 * self.length
            spin.unlock_object(&self.lock)
            self.resize(size)
            spin.lock_object(&self.lock)
        cdef bint closed = self.closed
        self.note_use()
        cdef bint sent = self.has_room() and not closed
        if sent:
            capi.incref_shared(<PyObject*>item)
            capi.decref(exchange_item(self.buffer, self.slot(self.length), <PyObject*>item))
            self.length += 1
            waker = signal_first(&self.receivers)
        if wait is not None:
            wait_or_leave(&self.senders, &wait.waiter, wait, sent or closed)
        spin.unlock_object(&self.lock)
        wake_and_drop(waker)
        if closed:
            raise ChannelClosed("the channel is closed")
        return sent

    cdef inline object get(self, Recv wait, when_closed):
        cdef PyObject* item = NULL
        cdef PyObject* waker = NULL
        spin.lock_object(&self.lock)
        cdef bint closed = self.closed
        self.note_use()
        if self.length:
            item = exchange_item(self.buffer, self.head, new_reference(None))
            self.head = self.slot(1)
            self.length -= 1
        if wait is not None:
            wait_or_leave(&self.receivers, &wait.waiter, wait, item != NULL or closed)
            self.receiving += is_listed(&wait.waiter) - wait.counted
            wait.counted = is_listed(&wait.waiter)
        if self.has_room() and (item != NULL or not self.capacity):
            waker = signal_first(&self.senders)
        cdef bint oversized = not self.length and PyList_GET_SIZE(self.buffer) > tuning.KEPT_CHANNEL_BUFFER
        spin.unlock_object(&self.lock)
        wake_and_drop(waker)
        if item != NULL:
            return capi.steal(item)
        if oversized:
            self.resize(tuning.MIN_CHANNEL_BUFFER)
        if closed:
            raise when_closed("the channel is closed")
        return NOT_YET

    cdef object get_blocking(self, timeout, when_closed):
        item = self.get(None, when_closed) if timeout is None else NOT_YET
        if item is NOT_YET:
            item = block(new_recv(self, when_closed), timeout)
        if item is NOT_YET:
            raise TimeoutError(f"the channel is still empty after {timeout} s")
        return item

    cdef void leave(self, WaitList* waiters, Waiter* waiter, bint counted) noexcept:
        """For a wait that ends. If it has a signal that it did not use, the next waiter gets that."""
        spin.lock_object(&self.lock)
        remove_waiter(waiters, waiter)
        self.receiving -= counted
        cdef PyObject* waker = signal_first(waiters) if waiter.signalled else NULL
        spin.unlock_object(&self.lock)
        wake_and_drop(waker)


cdef inline void swap_items(list a, Py_ssize_t i, list b, Py_ssize_t j) noexcept:
    exchange_item(a, i, exchange_item(b, j, PyList_GET_ITEM(a, i)))


cdef inline void wait_or_leave(WaitList* waiters, Waiter* waiter, Wait wait, bint ends) noexcept:
    """After an attempt, under the lock: a wait that ends has used up its signal, and any other joins the list."""
    if ends:
        remove_waiter(waiters, waiter)
        waiter.signalled = False
    else:
        wait.wait_in(waiters, waiter)


@cython.final
@cython.no_gc
cdef class Send(Wait):
    cdef Channel channel
    cdef object item
    cdef Waiter waiter

    cdef object poll(self):
        return None if self.channel.put(self.item, self) else NOT_YET

    cdef void release(self) noexcept:
        if self.pinned:
            self.channel.leave(&self.channel.senders, &self.waiter, False)


@cython.final
@cython.no_gc
cdef class Recv(Wait):
    cdef Channel channel
    cdef PyObject* when_closed  # borrowed: an exception class
    cdef bint counted           # in the channel's receiving
    cdef Waiter waiter

    cdef object poll(self):
        return self.channel.get(self, <object>self.when_closed)

    cdef void release(self) noexcept:
        if self.pinned:
            self.channel.leave(&self.channel.receivers, &self.waiter, self.counted)


cdef inline Send new_send(Channel channel, item):
    cdef Send wait = Send.__new__(Send)
    wait.channel = channel
    wait.item = item
    return wait


cdef inline Recv new_recv(Channel channel, when_closed):
    cdef Recv wait = Recv.__new__(Recv)
    wait.channel = channel
    wait.when_closed = <PyObject*>when_closed
    return wait
