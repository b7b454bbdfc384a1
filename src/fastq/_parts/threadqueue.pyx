# A queue that threads serve. Uses local, queue and task.
cimport cython
from libc.stdlib cimport calloc, free

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.injector as injector
cimport fastq._parts.ring as ring
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.state as state
from fastq._parts.atomics cimport word
from fastq._parts.runqueue cimport Lane, RunQueue

# An entry is the address of a task, with these in its low bits.
cdef enum:
    NATIVE_ENTRY = 1
    HELPER_ENTRY = 2  # one more worker may join a native task that has started
    ENTRY_TAGS = 3

cdef enum:
    MOST_STREAK = 32


cdef void* allocate(size_t size) except NULL:
    cdef void* memory = calloc(1, size)
    if memory == NULL:
        raise MemoryError
    return memory


@cython.final
@cython.no_gc_clear
cdef class ThreadQueue(BaseQueue):
    cdef readonly Py_ssize_t workers
    cdef bint lazy   # its threads start when there is work
    cdef list crews  # that serve it, its own first

    def __init__(self, Scheduler scheduler, name, workers, *, capacity, when_full, urgent, inherited, lazy):
        self.run = <RunQueue*>allocate(sizeof(RunQueue))
        if not injector.create(&self.run.injector):
            raise MemoryError
        self.run.urgent = urgent
        self.scheduler, self.name, self.workers, self.inherited, self.lazy = scheduler, name, workers, inherited, lazy
        self.room = None if capacity is None else Semaphore(capacity)
        self.when_full = {"refuse": REFUSE, "block": WAIT_UNLESS_ON_LOOP, "wait": WAIT}[when_full]

    def __dealloc__(self):
        if self.run != NULL:
            injector.destroy(&self.run.injector)
            free(self.run.crews)
            free(self.run)

    def serve_with(self, list crews):
        """Call once, before any thread starts."""
        self.run.crews = <void**>allocate((len(crews) + 1) * sizeof(void*))
        self.crews = crews
        for index, member in enumerate(crews):
            self.run.crews[index] = &(<Crew?>member).shared
            self.run.hands += (<Crew>member).shared.size
        self.run.batches = not capi.GIL and self.run.hands > 1

    cdef int accept(self, BaseTask task) except -1:
        # The first thread is started here, so that a failure refuses the spawn.
        if self.lazy and not atomics.load(&(<crew.Crew*>self.run.crews[0]).threads) and not local().is_niced:
            self.crews[0].grow(1)
        return 0

    cdef bint push(self, BaseTask task, int where) noexcept:
        cdef word entry = <word><void*>task
        cdef Lane* lane = NULL if where & OUTSIDE else own_lane(self.run)
        cdef bint near = lane != NULL and where & NEAR and task.streak < MOST_STREAK
        if self.generation != generation:
            return True
        if type(task) is NativeTask:
            entry |= NATIVE_ENTRY
        elif capi.GIL and lane == NULL and self.run.urgent:
            atomics.store_relaxed(&machine.summoned, True)
        task.streak = task.streak + 1 if near else 0
        return place(self.run, lane, entry, near, where & TAIL)


cdef inline Lane* own_lane(RunQueue* queue) noexcept:
    """This thread's lane, if it is running one of the queue's tasks."""
    cdef crew.Worker* worker = this_worker()
    return worker.lane if worker != NULL and worker.lane.queue == queue else NULL


cdef inline bint place(RunQueue* queue, Lane* lane, word entry, bint near, bint tail) noexcept nogil:
    """False if memory has run out."""
    cdef bint in_lane = False
    if entry & NATIVE_ENTRY:
        atomics.add(&queue.natives, 1)
    if near:
        in_lane = ring.push(&lane.stack, entry)
    elif lane != NULL and (lane.is_hasty or injector.is_empty(&queue.injector)):  # else the back is the injector's
        in_lane = ring.push(&lane.line, entry)
    if not in_lane and not injector.push(&queue.injector, entry):
        if entry & NATIVE_ENTRY:
            atomics.add(&queue.natives, -1)
        return False
    if tail and lane != NULL:
        runqueue.stock(queue)
    else:
        crew.notify(queue)
    return True


cdef bint is_starved(RunQueue* queue) noexcept:
    """Whether it has work, and every thread that it may ever have is waiting."""
    cdef crew.Crew** member = <crew.Crew**>queue.crews
    while member[0] != NULL and crew.is_exhausted(member[0]):
        member += 1
    return member[0] == NULL and runqueue.has_work(queue)


cdef bint is_stranded(BaseTask task) noexcept:
    cdef RunQueue* queue = task.shard.queue.run
    return queue != NULL and state.is_runnable(state.read(&task.state)) and is_starved(queue)
