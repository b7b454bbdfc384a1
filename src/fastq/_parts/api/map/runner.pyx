# Running a chunk's items on a thread queue.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
from fastq._parts.platform.atomics cimport word

from asyncio import CancelledError


@cython.final
@cython.no_gc
cdef class ChunkRunner(Wait):
    """The work of a task that runs a chunk's items, and yields when its worker is needed elsewhere."""

    cdef Chunk chunk  # None once the runner no longer counts among its runners
    cdef bint has_begun

    cdef object poll(self):
        if self.waker is None:
            return NOT_YET
        cdef Chunk chunk = self.chunk
        cdef ThreadLocal tls = thread_local()
        cdef bint copies = has_decimal(<PyObject*>chunk.variables), is_first = True
        cdef int64_t since = os.now()
        cdef word index
        if not self.has_begun:
            self.has_begun = True
            atomics.store(&chunk.is_offered, False)
        while not has(<BaseTask>self.waker, state.CANCEL):
            index = chunk.claim() if tls.worker != NULL else -1  # which it is in the child of a fork
            if index < 0:
                self.chunk = None
                atomics.add(&chunk.runners, -1)
                if tls.worker != NULL:
                    chunk.offer()
                return None
            if is_first:
                is_first = False
                chunk.offer()  # now, since this item may be the slow one
            # Each item starts from the consumer's variables, whatever the last one did to them.
            if copies:
                use_variables(tls, with_own_decimal(<PyObject*>chunk.variables))
            elif current_variables(tls) != <PyObject*>chunk.variables:
                use_variables(tls, chunk.variables)
            chunk.run_item(index, &since)
            if tls.worker != NULL and not worker_loop.consume_budget(tls.worker):
                break
        self.waker.wake()
        return NOT_YET

    cdef void release(self) noexcept:
        chunk, self.chunk = self.chunk, None
        if chunk is not None:  # it has been cancelled: with the map, or else by shutdown
            atomics.add(&chunk.runners, -1)
            chunk.fail_rest(CancelledError())


cdef int spawn_runner(Chunk chunk) except -1:
    cdef ThreadLocal tls = thread_local()
    cdef ChunkRunner runner = ChunkRunner.__new__(ChunkRunner)
    cdef Task task = new_task(tls, <PyObject*>runner, NULL, 0)
    untrack(task)
    task.label = label_of(<PyObject*>chunk.job.fn)
    runner.chunk = chunk
    atomics.add(&chunk.runners, 1)
    try:
        launch(task, chunk.job.queue, tls, INJECT | OVER_CAPACITY, NULL)
    except BaseException:
        if runner.chunk is not None:  # a runner that was refused has claimed nothing, and must fail nothing
            runner.chunk = None
            atomics.add(&chunk.runners, -1)
        raise
    chunk.adopt(task)
    return 0
