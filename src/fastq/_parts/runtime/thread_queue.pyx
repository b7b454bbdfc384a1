# A queue that worker threads serve.
cimport cython
from libc.stdlib cimport free

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.injector as injector
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue
from fastq._parts.sched.worker_loop cimport Worker


@cython.final
@cython.no_gc_clear
cdef class ThreadQueue(RuntimeQueue):
    cdef bint is_lazy  # its threads start when there is work
    cdef list groups   # that serve it, its own first

    def __init__(self, RuntimeCore runtime, name, workers, *, capacity, block, is_high, is_inherited, is_lazy):
        self.run_queue = <RunQueue*>allocate(sizeof(policy.Queue))
        if not injector.create(&self.run_queue.injector):
            raise MemoryError
        self.run_queue.is_high = is_high
        self.runtime, self.name, self.workers = runtime, name, workers
        self.is_inherited, self.is_lazy = is_inherited, is_lazy
        self.capacity = None if capacity is None else Semaphore(capacity)
        self.blocks_when_full = block

    def __dealloc__(self):
        if self.run_queue != NULL:
            injector.destroy(&self.run_queue.injector)
            free(self.run_queue.groups)
            free(self.run_queue)

    def serve_with(self, list groups):
        """Call once, before any thread starts."""
        self.run_queue.groups = <void**>allocate((len(groups) + 1) * sizeof(void*))
        self.groups = groups
        for index, group in enumerate(groups):
            self.run_queue.groups[index] = &(<WorkerGroupCore?>group).shared
            self.concurrency += (<WorkerGroupCore>group).shared.size
        self.run_queue.worker_count = self.concurrency

    cdef inline bint has_threads(self) noexcept:
        return atomics.load(&(<idle.Group*>self.run_queue.groups[0]).threads)

    cdef int accept(self, BaseTask task) except -1:
        # The first thread is started here, so that a failure refuses the spawn.
        if self.is_lazy and not self.has_threads():
            self.groups[0].grow(1)
        return 0

    cdef bint push_new(self, BaseTask task, int where, work) noexcept:
        return self.push(task, where)

    cdef bint push(self, BaseTask task, int where) noexcept:
        cdef word entry = <word><void*>task
        cdef Worker* worker = NULL if where & INJECT else this_worker()
        cdef LocalQueue* local = worker.local if worker != NULL and worker.local.queue == self.run_queue else NULL
        cdef bint lifo = local != NULL and where & LIFO and task.lifo_polls < tuning.MAX_LIFO_POLLS
        if self.generation != generation:
            return True  # it is the parent process's, and its workers are gone
        if task.kind == NOGIL_WORK:
            entry |= run_queue.NOGIL_ENTRY
        elif local == NULL and self.run_queue.is_high:
            policy.on_high_wake(&scheduler)
        task.lifo_polls = task.lifo_polls + 1 if lifo else 0
        return idle.push(self.run_queue, local, entry, lifo, where & TAIL)
