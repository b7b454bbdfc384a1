# A worker group's threads, and the Python side of the worker's loop in sched/worker_loop.pxd.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport free

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue
from fastq._parts.sched.worker_loop cimport Worker

from functools import partial


@cython.no_gc_clear
cdef class WorkerGroupCore:
    """Workers that serve the same queues in the same order."""

    cdef idle.Group shared
    cdef os.Padding padding
    cdef list queues
    cdef str name_prefix      # of its threads,
    cdef object numbers       # and an iterator that numbers them
    cdef void* all_workers    # every Worker that it has made, since their local queues stay in the run queues
    cdef list unused_workers  # the addresses of those that no thread has

    def __init__(self, list queues, str name_prefix, numbers, *, size, min_threads, max_threads):
        self.shared.queues = <RunQueue**>allocate(len(queues) * sizeof(RunQueue*))
        for index, queue in enumerate(queues):
            self.shared.queues[index] = (<ThreadQueue?>queue).run_queue
        self.shared.queue_count = len(queues)
        self.shared.size, self.shared.min_threads, self.shared.max_threads = size, min_threads, max_threads
        self.shared.driver = &driver
        self.queues, self.name_prefix, self.numbers, self.unused_workers = queues, name_prefix, numbers, []

    def __dealloc__(self):
        cdef Worker* worker
        free(self.shared.queues)
        while self.all_workers != NULL:
            worker = <Worker*>self.all_workers
            self.all_workers = worker.next_in_group
            free(worker)

    def on_thread_start(self):
        """Hook, called first of all on each of its threads. It sets the hooks for async generators."""
        raise NotImplementedError

    def initialize(self):
        """Hook, called on each thread before it runs a task. If it returns False, the thread fails each new task."""
        raise NotImplementedError

    def failure(self):
        """Hook: the exception for such a task."""
        raise NotImplementedError

    @property
    def threads(self):
        return atomics.load(&self.shared.threads)

    def grow(self, word up_to, bint eager=False):
        """Start threads until there are up_to, and return how many that took.

        An eager one is initialized at once, and others at their first entry.
        """
        started = 0
        while idle.reserve_thread(&self.shared, up_to):
            self.start_reserved(eager)
            started += 1
        return started

    def stop(self):
        """Have the threads exit once there is no work."""
        idle.stop(&self.shared)

    def lower_priority(self, int by):
        """Of the calling thread."""
        thread_local().is_niced = True
        os.lower_priority(by)

    cdef int start_reserved(self, bint eager) except -1:
        # Others count on this thread already, so no signal handler may run here. Formatting a Python int lets one.
        try:
            name, main = f"{self.name_prefix}{<long>next(self.numbers)}", partial(self._serve, eager)
            on_failure = self._unreserve
        except MemoryError:
            self._unreserve()
            raise
        start_thread(name, main, on_failure)
        return 0

    def _unreserve(self):
        idle.unreserve_thread(&self.shared)
        retry_threads_soon()

    def _serve(self, bint eager):
        self.on_thread_start()
        cdef ThreadLocal tls = thread_local()
        cdef Worker* worker = self.take_worker()
        atomics.store(&self.shared.start_failed, False)
        tls.worker, tls.shares_references = worker, False
        tls.runtime = <PyObject*>(<ThreadQueue>self.queues[0]).runtime
        tls.stack_base, tls.stack_size, tls.base_depth = os.stack_position(), os.stack_size(), capi.depth()
        tls.asyncgen_hook = <object>capi.asyncgen_hook()
        worker.is_initialized = eager
        if eager:
            idle.stop_searching(&self.shared)  # so that no pusher counts on it meanwhile
            initialize_worker(worker)
            idle.start_searching(&self.shared)
        if tls.worker != NULL and worker_loop.run(worker, &worker_callbacks):  # neither holds in the child of a fork
            tls.worker = tls.runtime = NULL
            self.unused_workers.append(<size_t>worker)

    cdef Worker* take_worker(self) except NULL:
        try:
            return <Worker*><size_t>self.unused_workers.pop()
        except IndexError:
            pass
        cdef size_t locals_at = sizeof(Worker) + sizeof(os.Padding)
        cdef Worker* worker = <Worker*>allocate(locals_at + self.shared.queue_count * sizeof(LocalQueue))
        worker.user_data = <void*>self
        worker.next_in_group = <Worker*>atomics.swap_pointer(&self.all_workers, worker)
        worker_loop.set_up(worker, &self.shared, <LocalQueue*>(<char*>worker + locals_at), &scheduler)
        return worker


cdef void initialize_worker(Worker* worker) noexcept:
    thread_local().initializer_failed = not (<WorkerGroupCore>worker.user_data).initialize()


cdef bint run_entry(Worker* worker, word entry) noexcept:
    cdef void* tls = thread_slot
    cdef void* task = <void*>entry
    cdef state.Next action = state.pop(&(<BaseTask>task).state)
    if action == state.RELEASE:
        capi.decref(<PyObject*>task)
    elif action == state.START and (<ThreadLocal>tls).initializer_failed:
        fail_uninitialized(<BaseTask>task, <WorkerGroupCore>worker.user_data)
    elif action != state.NOTHING:
        worker_loop.count_if_stolen(worker)
        step(<BaseTask>task, <ThreadLocal>tls, action == state.START, TAIL)
    return (<ThreadLocal>tls).worker != NULL


cdef void fail_uninitialized(BaseTask task, WorkerGroupCore group) noexcept:
    abandon(task, group.failure())


cdef void run_nogil_entry(Worker* worker, word entry) noexcept nogil:
    (<BaseTask><void*>(entry & ~run_queue.ENTRY_TAGS)).run_nogil(worker, entry)


cdef void merge_refcounts(Worker* worker) noexcept:
    """Running bytecode also lets a collection start. This is as good a moment as any to see whether the GIL is on."""
    run_bytecode()
    cdef bint enabled = is_gil_enabled()
    if enabled != policy.has_gil(&scheduler):
        atomics.store_relaxed(&scheduler.gil_enabled, enabled)


cdef void fire_timers_as_worker(Worker* worker, int64_t now) noexcept:
    fire_own_timers((<ThreadLocal>thread_slot).shard, now)


cdef void stop_firing_timers(Worker* worker) noexcept:
    leave_timers_to_driver((<ThreadLocal>thread_slot).shard)


# The loop is declared nogil, and calls these while it is attached.
cdef worker_loop.Callbacks worker_callbacks
worker_callbacks.initialize = <void (*)(Worker*) noexcept nogil><void*>initialize_worker
worker_callbacks.run = <bint (*)(Worker*, word) noexcept nogil><void*>run_entry
worker_callbacks.run_nogil = run_nogil_entry
worker_callbacks.on_clock = <void (*)(Worker*, int64_t) noexcept nogil><void*>fire_timers_as_worker
worker_callbacks.before_detach = <void (*)(Worker*) noexcept nogil><void*>stop_firing_timers
if capi.FREE_THREADED:
    worker_callbacks.merge_refcounts = <void (*)(Worker*) noexcept nogil><void*>merge_refcounts
