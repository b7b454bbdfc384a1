# cython: language_level=3, freethreading_compatible=True, cdivision=True
"""Drives the core's plain C from several threads, with no GIL to order them.

Payloads are plain memory on purpose: only the code under test publishes them, so ThreadSanitizer reports an
ordering that is too weak even on a processor that would forgive it.
"""
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

cimport fastq._parts.ipc.rings as rings
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.idle as idle
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.sched.run_queue as run_queue
cimport fastq._parts.sched.worker_loop as worker_loop
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.deque as deque
cimport fastq._parts.util.injector as injector
cimport fastq._parts.util.parker as parker
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport LocalQueue, RunQueue
from fastq._parts.sched.worker_loop cimport Worker

cdef extern from "atomics.h" nogil:
    void store_int "fq_store_relaxed"(int*, int)

cdef enum:
    MAX_THREADS = 8
    MAX_JOBS = 12
    PATIENCE = 15  # seconds
    SECOND = 1_000_000_000


cdef inline word below(uint64_t* seed, word bound) noexcept nogil:
    seed[0] = seed[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return (seed[0] >> 33) % bound


cdef struct Message:
    word number  # from 1, written just before the push
    word receipts


cdef class Traffic:
    """Messages that travel through a deque or an injector."""

    cdef deque.Deque deque
    cdef injector.Injector injector
    cdef Message* messages
    cdef word senders
    cdef word each
    cdef word sending

    def __cinit__(self, word senders, word each):
        self.senders = self.sending = senders
        self.each = each
        self.messages = <Message*>calloc(senders * each, sizeof(Message))
        assert self.messages != NULL and injector.create(&self.injector) and senders <= MAX_THREADS

    def __dealloc__(self):
        injector.destroy(&self.injector)
        free(self.messages)

    def receipts(self):
        """The numbers of times that any message was received."""
        return {self.messages[i].receipts for i in range(self.senders * self.each)}

    cdef word pack(self, word index) noexcept nogil:
        self.messages[index].number = index + 1
        return <word>&self.messages[index]

    cdef word receive(self, word entry) noexcept nogil:
        if not entry:
            return 0
        (<Message*>entry).receipts += 1
        return (<Message*>entry).number

    def own_deque(self, uint64_t seed):
        cdef word i, entry
        with nogil:
            for i in range(self.each):
                entry = self.pack(i)
                while not deque.push(&self.deque, entry):
                    self.receive(deque.steal(&self.deque))
                while below(&seed, 3) == 0:
                    self.receive(deque.pop(&self.deque))
            while self.receive(deque.pop(&self.deque)):
                pass
            atomics.store_relaxed(&self.sending, 0)

    def steal(self):
        """Returns how many messages came out of order."""
        cdef word number, last = 0, disorder = 0
        with nogil:
            while atomics.load_relaxed(&self.sending):
                number = self.receive(deque.steal(&self.deque))
                if number:
                    disorder += number <= last
                    last = number
        return disorder

    def inject(self, word sender):
        cdef word i
        with nogil:
            for i in range(sender * self.each, (sender + 1) * self.each):
                injector.push(&self.injector, self.pack(i))
            atomics.add(&self.sending, -1)

    def drain(self, uint64_t seed):
        """Returns how many messages came out of their sender's order."""
        cdef word[tuning.MAX_FETCH] entries
        cdef word[MAX_THREADS] last = [0, 0, 0, 0, 0, 0, 0, 0]
        cdef word i, number, disorder = 0
        with nogil:
            while atomics.load(&self.sending) or not injector.is_empty(&self.injector):
                for i in range(injector.take(&self.injector, entries, 1 + below(&seed, tuning.MAX_FETCH))):
                    number = self.receive(entries[i])
                    disorder += number <= last[(number - 1) // self.each]
                    last[(number - 1) // self.each] = number
        return disorder


# A task in miniature. It ends at the first step that finds no yields left and no wakes to come.
cdef struct Job:
    uint32_t state
    RunQueue* queue
    word tag       # of its entries
    parker.Parker* client
    word yields    # belongs to whoever has set RUNNING
    word owned     # relaxed, to catch two owners without ordering them
    word wakes     # relaxed: only the state word makes the last one visible
    word releases


cdef class Pool:
    """Two queues, each with a worker group, whose workers run the core's own loop. No timer rescues a lost wake.

    The GIL is only a word, which orders nothing. gil is "off", "free" or "held", or "changing" for all three in turn.
    """

    cdef policy.Scheduler scheduler
    cdef int gil_locked
    cdef bint gil_changes
    cdef worker_loop.Callbacks callbacks
    cdef policy.Queue[2] queues
    cdef idle.Group[2] groups
    cdef word[2] has_blocked  # one of the group's workers is, and its one spare stands in
    cdef RunQueue* served[2][2]
    cdef void* serving[2][3]
    cdef Worker[MAX_THREADS] workers
    cdef uint64_t[MAX_THREADS] seeds
    cdef LocalQueue locals[MAX_THREADS][2]
    cdef parker.Parker[MAX_THREADS] clients
    cdef Job jobs[MAX_THREADS][MAX_JOBS]
    cdef parker.DeadlineParker driver
    cdef word faults

    def __cinit__(self, int workers, bint stealing, str gil):
        cdef int i
        assert 2 <= workers <= MAX_THREADS
        self.gil_locked, self.gil_changes = gil == "held", gil == "changing"
        self.scheduler.gil_enabled = gil != "off"
        self.scheduler.gil.locked = &self.gil_locked
        self.scheduler.gil.release, self.scheduler.gil.acquire = release_nothing, acquire_nothing
        self.scheduler.cpus.count = 2
        self.callbacks = worker_loop.Callbacks(
            do_nothing, run_entry, run_nogil_entry, on_clock, do_nothing, do_nothing
        )
        for i in range(2):
            assert injector.create(&self.queues[i].base.injector)
            self.served[i][0], self.served[i][1] = &self.queues[i].base, &self.queues[1 - i].base
            self.serving[i][0], self.serving[i][1] = &self.groups[i], &self.groups[1 - i] if stealing else NULL
            self.queues[i].base.groups = self.serving[i]
            self.queues[i].base.worker_count = workers
            self.groups[i].queues = self.served[i]
            self.groups[i].driver = &self.driver
            self.groups[i].queue_count = 1 + stealing
            self.groups[i].max_threads = self.groups[i].min_threads = (workers + 1 - i) // 2
            self.groups[i].size = max(1, self.groups[i].max_threads - 1)
        self.queues[0].base.is_high = True
        for i in range(workers):
            assert idle.reserve_thread(&self.groups[i % 2], workers)

    def __dealloc__(self):
        injector.destroy(&self.queues[0].base.injector)
        injector.destroy(&self.queues[1].base.injector)

    cdef void push(self, Job* job, Worker* worker) noexcept nogil:
        """A worker pushes only as a step ends, so half of its pushes leave out the wake."""
        cdef LocalQueue* local = worker.local if worker != NULL else NULL
        cdef word choice = below(&self.seeds[worker - self.workers], 4) if worker != NULL else 0
        idle.push(job.queue, local, <word>job | job.tag, choice & 1, choice & 2)

    cdef void release(self, Job* job) noexcept nogil:
        cdef parker.Parker* client = job.client
        if atomics.add(&job.releases, 1):
            atomics.add(&self.faults, 1)
        parker.unpark(client)

    cdef void step(self, Job* job, Worker* worker, bint just_look) noexcept nogil:
        cdef bint yields = job.yields > 0 and not just_look
        if atomics.load_relaxed(&job.owned):
            atomics.add(&self.faults, 1)
        atomics.store_relaxed(&job.owned, True)
        job.yields -= yields
        os.spin_hint()
        atomics.store_relaxed(&job.owned, False)
        if yields or just_look or atomics.load_relaxed(&job.wakes):
            if state.suspend(&job.state, yields) == state.PUSH:
                self.push(job, worker)
        elif not state.finish(&job.state, 0) & state.QUEUED:
            self.release(job)

    cdef void block(self, Worker* worker) noexcept nogil:
        """Block until others have emptied the worker's queue, which they do only if they are woken."""
        cdef idle.Group* group = worker.member.group
        cdef int64_t deadline = os.now() + PATIENCE * <int64_t>SECOND
        if group.max_threads == group.size or atomics.swap(&self.has_blocked[group - self.groups], True):
            return
        worker_loop.begin_blocking(worker)
        while run_queue.has_work(worker.local.queue) and os.now() < deadline:
            os.yield_cpu()
        if os.now() >= deadline:
            atomics.add(&self.faults, 1)
        worker_loop.end_blocking(worker)
        atomics.store(&self.has_blocked[group - self.groups], False)

    cdef void run(self, Worker* worker, Job* job) noexcept nogil:
        cdef state.Next action = state.pop(&job.state)
        cdef uint64_t* seed = &self.seeds[worker - self.workers]
        if action in (state.START, state.RUN):
            self.step(job, worker, False)
        elif action == state.RELEASE:
            self.release(job)
        if worker.is_attached and below(seed, 32) == 0:
            self.block(worker)
        if self.gil_changes and below(seed, 64) == 0:
            atomics.store_relaxed(&self.scheduler.gil_enabled, below(seed, 2))
            store_int(&self.gil_locked, below(seed, 2))

    def work(self, int index, uint64_t seed):
        cdef Worker* worker = &self.workers[index]
        with nogil:
            worker.user_data, self.seeds[index] = <void*>self, seed
            worker_loop.set_up(worker, &self.groups[index % 2], self.locals[index], &self.scheduler)
            worker_loop.run(worker, &self.callbacks)

    cdef void meddle(self, Job* job, uint64_t* seed) noexcept nogil:
        """Do to a job all that other threads may do to a task."""
        cdef word left
        if below(seed, 4) == 0 and state.claim_unstarted(&job.state, False):
            self.step(job, NULL, False)
        for left in reversed(range(atomics.load_relaxed(&job.wakes))):
            if below(seed, 4) == 0 and state.hold(&job.state):
                self.step(job, NULL, True)
            atomics.store_relaxed(&job.wakes, left)
            if state.wake(&job.state) == state.PUSH:
                self.push(job, NULL)

    cdef bint burst(self, int client, uint64_t* seed) noexcept nogil:
        """Spawn a few jobs and wait for them. False if one is left behind."""
        cdef Job* jobs = self.jobs[client]
        cdef word i, count = 1 if below(seed, 2) else 1 + below(seed, MAX_JOBS)
        cdef int64_t deadline = os.now() + PATIENCE * <int64_t>SECOND
        for i in range(count):
            jobs[i] = Job(state.NEW, &self.queues[below(seed, 2)].base, below(seed, 8) == 0, &self.clients[client],
                          below(seed, 4), False, below(seed, 3), 0)
            self.push(&jobs[i], NULL)
        for i in range(count):
            self.meddle(&jobs[i], seed)
        for i in range(count):
            while not atomics.load(&jobs[i].releases):
                if os.now() > deadline:
                    return False
                parker.park(&self.clients[client], deadline if below(seed, 2) else 0)
        return True

    def spawn(self, int client, word bursts, uint64_t seed):
        with nogil:
            while bursts and self.burst(client, &seed):
                bursts -= 1
        assert not bursts, "a wake-up was lost"

    def stop(self):
        with nogil:  # a late notify would want a new thread in place of one that has left, and nobody starts those here
            while atomics.load(&self.groups[0].busy) or atomics.load(&self.groups[1].busy):
                os.yield_cpu()
        idle.stop(&self.groups[0])
        idle.stop(&self.groups[1])

    def leftovers(self):
        """Counts that are 0 once every worker has left."""
        cdef int i
        return [self.faults] + [
            count
            for i in range(2)
            for count in (self.groups[i].busy, self.groups[i].threads, self.queues[i].base.searching,
                          self.queues[i].base.active, self.queues[i].base.nogil_entries,
                          run_queue.has_work(&self.queues[i].base))
        ]


cdef bint run_entry(Worker* worker, word entry) noexcept nogil:
    (<Pool>worker.user_data).run(worker, <Job*>(entry & ~run_queue.ENTRY_TAGS))
    return True


cdef void run_nogil_entry(Worker* worker, word entry) noexcept nogil:
    run_entry(worker, entry)


cdef void do_nothing(Worker* worker) noexcept nogil:
    pass


cdef void on_clock(Worker* worker, int64_t now) noexcept nogil:
    pass


cdef void* release_nothing() noexcept nogil:
    return NULL


cdef void acquire_nothing(void* thread) noexcept nogil:
    pass


cdef enum:
    SLOTS = 8
    NOT_IN_USE = -1


cdef class Processes:
    """The rings, with threads in place of the worker processes. A worker "dies" by dropping its call."""

    cdef rings.Rings shared
    cdef void* memory
    cdef word* runs       # of each call; plain memory
    cdef word* ends       # how each was accounted for
    cdef word calls
    cdef word in_slot[SLOTS]
    cdef word has_died[MAX_THREADS]

    def __cinit__(self, word workers, word reserve, word calls, bint may_spin):
        self.memory = calloc(1, rings.lay_out(&self.shared, 0, SLOTS, workers))
        self.runs, self.ends, self.calls = <word*>calloc(calls, sizeof(word)), <word*>calloc(calls, sizeof(word)), calls
        rings.create(&self.shared, self.memory, SLOTS, workers, reserve)
        self.shared.header.may_spin = may_spin

    def __dealloc__(self):
        free(self.memory)
        free(self.runs)
        free(self.ends)

    def work(self, word index, uint64_t seed):
        cdef rings.Rings view
        cdef rings.Worker worker
        cdef word slot, known_head = 0
        rings.attach(&view, self.memory)
        worker.rings, worker.index, worker.spins.skips, worker.spins.failures = &view, index, 0, 0
        with nogil:
            while (slot := rings.wait_and_claim(&worker)) >= 0:
                self.runs[view.slots[slot].snapshot] += 1
                if below(&seed, 50) == 0:
                    atomics.store(&self.has_died[index], True)
                    rings.ring_bell(&view)
                    while atomics.load(&self.has_died[index]):
                        os.yield_cpu()
                    continue
                view.slots[slot].ended_at = view.slots[slot].snapshot
                rings.end(&worker, slot)
                if not rings.has_calls(&worker):
                    rings.set_status(&worker, rings.SEARCHING)
                while not rings.can_post(&worker, &known_head):
                    os.yield_cpu()
                rings.post(&worker, rings.VALUE_EVENT, slot, 0, False)

    cdef void account(self, word slot, word how) noexcept nogil:
        self.ends[self.in_slot[slot]] = 10 * self.ends[self.in_slot[slot]] + how
        self.in_slot[slot] = NOT_IN_USE

    cdef word collect(self) noexcept nogil:
        cdef word worker, slot, event, count = 0
        cdef bint has_died
        for worker in range(self.shared.worker_count):
            has_died = atomics.load(&self.has_died[worker])
            while (event := rings.peek(&self.shared.mailboxes[worker])):
                slot = event >> 3
                self.account(slot, 1 if self.shared.slots[slot].ended_at == self.in_slot[slot] else 9)
                rings.pop(&self.shared.mailboxes[worker])
                count += 1
            for slot in range(SLOTS if has_died else 0):
                if self.in_slot[slot] != NOT_IN_USE and rings.worker_of(&self.shared, slot) == worker:
                    self.account(slot, 2)
                    count += 1
            if has_died:
                rings.vacate(&self.shared, worker)
                atomics.store(&self.has_died[worker], False)
        return count

    def feed(self, uint64_t seed):
        """The parent. False if a wake was lost."""
        cdef word slot, sent = 0, ended = 0
        cdef word[2] known_heads = [0, 0]
        cdef int priority
        cdef uint32_t bell
        cdef int64_t deadline = 0
        for slot in range(SLOTS):
            self.in_slot[slot] = NOT_IN_USE
        with nogil:
            while ended < self.calls and (not deadline or os.now() < deadline):
                slot, priority = below(&seed, SLOTS), below(&seed, 2)
                if self.in_slot[slot] != NOT_IN_USE:
                    if below(&seed, 4) == 0 and rings.revoke(&self.shared, slot, rings.WAITING):
                        self.account(slot, 3)
                        ended += 1
                elif sent < self.calls and rings.has_room(&self.shared, priority, &known_heads[priority]):
                    self.in_slot[slot] = self.shared.slots[slot].snapshot = sent
                    sent += 1
                    rings.push(&self.shared, priority, slot, sent)
                    rings.flush(&self.shared, priority)
                    rings.wake_workers(&self.shared)
                if below(&seed, 3) == 0 and ended < sent:  # it sleeps until a worker rings
                    bell, deadline = atomics.load32(&self.shared.header.bell), os.now() + <int64_t>PATIENCE * SECOND
                    atomics.store(&self.shared.header.listening, rings.ALL_EVENTS)
                    slot = self.collect()
                    if not slot:
                        os.shared_futex_wait(&self.shared.header.bell, bell, deadline)
                    ended += slot
            rings.stop(&self.shared)
        return ended == self.calls

    def fates(self):
        """The pairs of how often a call ran, and how it ended: 1 with its value, 2 with its worker, 3 taken back."""
        return {(self.runs[call], self.ends[call]) for call in range(self.calls)}
