# A job that waits for a future of its own pool.
#
# Programs that were written for ThreadPoolExecutor keep state in their threads, such as a database transaction, so a
# nested job gets a thread of its own. Only when all the pool's workers wait for its futures, which would deadlock the
# standard pool, does one of them run the future that it waits for.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
cimport fastq._parts.util.spin as spin
from fastq._parts.sched.worker_loop cimport Worker

cdef struct NestedWaiter:
    Waiter waiter
    PyObject* future  # borrowed

cdef WaitList nested_waiters  # of all pools
cdef spin.Lock nested_lock = 0


@cython.final
@cython.no_gc
cdef class NestedJoin(Wait):
    """Gives True once the future is done, and False if this worker is to run it."""

    cdef BaseTask future
    cdef Waiter on_future
    cdef NestedWaiter nested

    cdef object poll(self):
        if self.waker is not None and not self.pinned:
            self.pin()
            self.nested.future = <PyObject*>self.future
            watch(self.future, &self.on_future, self.waker, True)
        if is_done(self.future):
            return True
        if self.waker is None:
            return NOT_YET
        spin.lock_object(&nested_lock)
        self.wait_in(&nested_waiters, &self.nested.waiter)
        cdef Waiter* chosen = choose_runner(<RuntimeQueue>self.future.shard.queue, &self.nested.waiter)
        cdef PyObject* waker = NULL
        if chosen == &self.nested.waiter:
            remove_waiter(&nested_waiters, chosen)
        elif chosen != NULL:
            waker = new_reference(<object>chosen.waker)
        spin.unlock_object(&nested_lock)
        wake_and_drop(waker)
        return False if chosen == &self.nested.waiter else NOT_YET

    cdef void release(self) noexcept:
        if self.pinned:
            unwatch(self.future, &self.on_future)
            leave_list(&nested_lock, &nested_waiters, &self.nested.waiter)

    cdef BaseTask awaited_task(self):
        return self.future


cdef Waiter* choose_runner(RuntimeQueue queue, Waiter* preferred) noexcept:
    """Under the lock: if the queue is deadlocked, a waiter whose future has not started. Otherwise NULL."""
    cdef Waiter* chosen = NULL
    cdef Waiter* waiter = first_waiter(&nested_waiters)
    cdef Py_ssize_t waiting = 0
    cdef PyObject* future
    while waiter != NULL:
        future = (<NestedWaiter*>waiter).future
        if (<BaseTask>future).shard.queue is queue and not is_done(<BaseTask>future):
            waiting += 1
            if chosen != preferred and not has(<BaseTask>future, state.STARTED):
                chosen = waiter
        waiter = next_waiter(&nested_waiters, waiter)
    return chosen if waiting >= queue.concurrency else NULL


cdef inline int wait_for_future(BaseTask future, timeout) except -1:
    if timeout is None and is_done(future):
        return 0
    cdef Worker* worker = this_worker()
    if timeout is not None or worker == NULL or worker_loop.local_for(worker, future.shard.queue.run_queue) == NULL:
        return wait_for_task(future, timeout)
    return wait_as_worker(future, thread_local())


cdef int wait_as_worker(BaseTask future, ThreadLocal tls) except -1:
    cdef NestedJoin join
    cdef bint has_spares = tls.worker.member.group.max_threads > tls.worker.member.group.size
    check_joinable(future, tls)
    while not is_done(future):
        join = NestedJoin.__new__(NestedJoin)
        join.future = future
        if block(join, None):
            break
        if has_spares:
            return wait_for_task(future, None)  # which runs it here if it may, and else leaves it to a spare
        if stack_used(tls) > tls.stack_size // 2:
            raise RecursionError("this Executor's jobs wait for one another too deeply for the workers that it has")
        step_inline(future, tls)
    return 0
