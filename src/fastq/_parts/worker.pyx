# Crews, and the worker's loop. Uses local, task, step, threadqueue, clock and native.
cimport cython
from cpython.object cimport PyObject
from libc.stdlib cimport free

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.crew as crew
cimport fastq._parts.gil as gil
cimport fastq._parts.ring as ring
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.search as search
cimport fastq._parts.shyness as shyness
cimport fastq._parts.state as state
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word
from fastq._parts.crew cimport Worker
from fastq._parts.runqueue cimport Lane, RunQueue

import sys

cdef enum:
    MOST_NESTING = 64

cdef dict blocked_at = {}  # the code and line of each task that is in a blocking wait, for dump


@cython.no_gc_clear
cdef class Crew:
    """Workers that serve the same queues in the same order. The subclass starts their threads.

    It defines grow(up_to), start_thread() for a thread that is counted already, initialize() and failure().
    """

    cdef crew.Crew shared
    cdef char[64] padding
    cdef list queues
    cdef void* seats  # every Worker that it has made: their lanes stay in the queues for good
    cdef list vacant  # the addresses of those that no thread uses

    def __init__(self, list queues, *, size, keep, limit):
        self.shared.queues = <RunQueue**>allocate(len(queues) * sizeof(RunQueue*))
        for index, queue in enumerate(queues):
            self.shared.queues[index] = (<ThreadQueue?>queue).run
        self.shared.queue_count = len(queues)
        self.shared.size, self.shared.keep, self.shared.limit = size, keep, limit
        self.shared.clock = &alarm
        self.queues, self.vacant = queues, []

    def __dealloc__(self):
        cdef Worker* worker
        free(self.shared.queues)
        while self.seats != NULL:
            worker = <Worker*>self.seats
            self.seats = worker.next_seat
            free(worker)

    def reserve(self, up_to):
        """Count one more thread, unless there are up_to. The caller starts it, or calls forget."""
        return crew.reserve_thread(&self.shared, up_to)

    def forget(self):
        crew.forget_thread(&self.shared)
        retry_soon()

    def dismiss(self):
        """Have the threads leave once there is no work."""
        crew.dismiss(&self.shared)

    @property
    def threads(self):
        return atomics.load(&self.shared.threads)

    def serve(self, bint eager):
        """A thread's whole service. Unless eager, it is initialized once it has an entry, lest it hold up the rest."""
        cdef Local here = local()
        cdef Worker* worker = self.take_seat()
        cdef word entry = 0
        cdef bint initialized = eager
        atomics.store(&self.shared.stalled, False)
        here.worker, here.spawns_far = worker, False
        here.scheduler = <PyObject*>(<BaseQueue>self.queues[0]).scheduler
        atomics.add(&machine.awake, 1)
        if eager:
            crew.stop_searching(&self.shared)
            self.prepare_thread(here)
            crew.count_searching(&self.shared, 1)
        while here.worker != NULL:  # a fork clears it
            entry = work_detached(worker, entry, not initialized)
            if not entry:
                break
            if not initialized:
                initialized = True
                self.prepare_thread(here)
            if not entry & NATIVE_ENTRY:
                entry = self.work_attached(worker, here, entry)
        if here.worker != NULL:
            atomics.add(&machine.awake, -1)
            here.worker = here.scheduler = NULL
            self.vacant.append(<size_t>worker)
            if atomics.load(&self.shared.dismissed):
                crew.dismiss(&self.shared)

    cdef Worker* take_seat(self) except NULL:
        try:
            return <Worker*><size_t>self.vacant.pop()
        except IndexError:
            pass
        cdef Worker* worker = <Worker*>allocate(sizeof(Worker) + 64 + self.shared.queue_count * sizeof(Lane))
        worker.crew = &self.shared
        worker.lanes = worker.lane = <Lane*>(<char*>(worker + 1) + 64)
        worker.stride = 1
        worker.next_seat = <Worker*>atomics.swap_pointer(&self.seats, worker)
        for i in range(self.shared.queue_count):
            runqueue.add_lane(self.shared.queues[i], &worker.lanes[i])
        return worker

    def lower_priority(self, int by):
        local().is_niced = True
        system.lower_priority(by)

    cdef void prepare_thread(self, Local here) noexcept:
        context = self.initialize()
        if context is False:
            here.is_broken = True
        elif context is not None:
            here.initial_vars = new_reference(<object>capi.context_vars(<PyObject*>context)[0])

    cdef word work_attached(self, Worker* worker, Local here, word entry) noexcept:
        """Run Python tasks, starting with entry. Returns a native entry, or 0 and is then searching."""
        cdef Lane* lane
        search.start_slice(worker)
        worker.clashes, worker.clashed_at = 0, worker.looked_at
        while entry and not entry & NATIVE_ENTRY:
            lane = worker.lane
            gil.set_active(worker, lane.queue)
            self.run_entry(<BaseTask><void*>entry, worker, here)
            if here.worker == NULL:
                return 0
            gil.count_step(worker)
            if search.slice_is_over(worker) or gil.must_defer(&machine, lane.queue):
                if capi.GIL:
                    gil.breathe(&machine, worker)
                else:
                    run_bytecode()
                search.start_slice(worker)
            if worker.countdown == worker.stride:  # it has just read the clock
                fire_own_timers(here, worker.looked_at)
            steps_down = gil.must_step_down(worker) if capi.GIL else shyness.is_in_the_way(worker)
            entry = 0 if steps_down else search.take(worker)
            if entry and worker.lane != lane and runqueue.has_work(lane.queue):
                crew.notify(lane.queue)  # a TAIL push counted on this worker
        hand_back_timers(here)
        if not entry:
            crew.count_searching(worker.crew, 1)
        return entry

    cdef inline void run_entry(self, BaseTask task, Worker* worker, Local here) noexcept:
        cdef state.Next action = state.pop(&task.state)
        if action == state.RELEASE:
            capi.decref(<PyObject*>task)
        elif action == state.START and here.is_broken:
            abandon(task, self.failure())
        elif action != state.NOTHING:
            count_theft(worker)
            step(task, here, action == state.START, TAIL)


cdef inline void count_theft(Worker* worker) noexcept nogil:
    if worker.lane != worker.lanes:
        atomics.bump(&worker.lane.tally.stolen)


cdef word work_detached(Worker* worker, word entry, bint any_entry) noexcept:
    """Run native entries, starting with entry if there is one, and search. Returns a Python entry, or 0 to leave."""
    cdef bint stepped_down = worker.active_on != NULL and gil.must_step_down(worker)
    cdef RunQueue* queue
    gil.set_active(worker, NULL)
    cdef capi.PyThreadState* thread = capi.PyEval_SaveThread()
    if stepped_down and not entry:
        system.nap(gil.HANDOVER // 2)  # or it would find the GIL free, and come back before the lead has woken
    while not entry or entry & NATIVE_ENTRY and not any_entry:
        if entry:
            run_native(entry, worker)
            entry = search.take(worker)
            if not entry:
                crew.count_searching(worker.crew, 1)
            continue
        entry = seek(worker, thread)
        if not entry:
            capi.PyEval_RestoreThread(thread)
            return 0
        if not entry & NATIVE_ENTRY:
            gil.set_active(worker, worker.lane.queue)  # first, so that those whom this rouses hold back
        crew.stop_searching(worker.crew)
    queue = worker.lane.queue
    gil.set_active(worker, queue)
    gil.attach_for(&machine, thread, queue)
    return entry


cdef word seek(Worker* worker, capi.PyThreadState* thread) noexcept:
    """Search, and be idle, until there is an entry. 0 to leave. Called detached."""
    cdef search.Idleness idleness
    cdef search.Rest rest
    cdef word entry = search.search(&machine, worker, True)
    cdef bint patient
    while not entry:
        search.go_idle(worker, &idleness)
        patient = not idleness.watches
        rest = search.rest(&machine, worker, &idleness)
        while rest == search.TIDY:
            capi.PyEval_RestoreThread(thread)
            tidy()
            capi.PyEval_SaveThread()
            rest = search.rest(&machine, worker, &idleness)
        if rest == search.LEAVE:
            return 0
        entry = search.search(&machine, worker, patient)
    return entry


cdef void tidy() noexcept:
    """An idle worker is not counted as busy, so a __del__ that spawns or waits must not see it as a worker."""
    cdef Local here = local()
    here.tidying, here.worker = here.worker, NULL
    run_bytecode()
    here.tidying, here.worker = NULL, here.tidying


cdef bint run_inline(BaseTask task, Local here) noexcept:
    """Give a task its first step on this worker's stack, if it may."""
    cdef Worker* worker = here.worker
    cdef Lane* outer = worker.lane
    cdef Lane* lane = worker.lanes
    cdef capi.Shroud shroud
    while lane.queue != task.shard.queue.run:
        lane += 1
        if lane == worker.lanes + worker.crew.queue_count:
            return False
    if type(task) is NativeTask or here.is_broken or here.step != NULL and here.step.depth >= MOST_NESTING:
        return False
    if not state.claim_unstarted(&task.state, False):
        return False
    cdef int budget = here.budget
    worker.lane = lane
    count_theft(worker)
    capi.shroud(&shroud)
    step(task, here, True, BACK)
    capi.unshroud(&shroud)
    worker.lane = outer
    here.budget = budget
    drop_stale_entries(lane)
    return True


cdef inline void drop_stale_entries(Lane* lane) noexcept:
    """They would keep results alive until the outermost task returns."""
    cdef word entry = ring.pop(&lane.stack)
    while entry and not entry & NATIVE_ENTRY and is_done(<BaseTask><void*>entry):
        state.pop(&(<BaseTask><void*>entry).state)
        capi.decref(<PyObject*>entry)
        entry = ring.pop(&lane.stack)
    if entry:
        ring.push(&lane.stack, entry)
        crew.notify(lane.queue)


cdef bint begin_waiting(Local here) except -1:
    """This thread is about to park, so let another do its job. True if end_waiting must follow."""
    cdef Worker* worker = here.worker
    if here.is_clock:
        replace_clock(here)
    if here.tidying != NULL:
        crew.step_out(here.tidying)
    if worker == NULL:
        return here.tidying != NULL
    if here.step != NULL and here.step.spawned != NULL:
        blocked_at[<size_t>here.step.spawned] = caller_line()
    gil.set_active(worker, NULL)
    if crew.has_spares(worker.crew):
        atomics.add(&worker.crew.busy, -1)
    crew.pass_on(worker.crew)
    return True


cdef void end_waiting(Local here) noexcept:
    cdef Worker* worker = here.worker
    if here.tidying != NULL:
        crew.step_in(here.tidying)
    if worker == NULL:
        return
    if crew.has_spares(worker.crew):
        atomics.add(&worker.crew.busy, 1)
    gil.set_active(worker, worker.lane.queue)
    if here.step != NULL:
        blocked_at.pop(<size_t>here.step.spawned, None)


cdef object caller_line():
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__package__") == "fastq":
        frame = frame.f_back
    return frame.f_code, frame.f_lineno
