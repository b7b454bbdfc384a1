# cython: language_level=3, freethreading_compatible=True, cdivision=True
"""Drives the core's plain C from several threads, with no GIL to order them.

Payloads are plain memory on purpose: only the code under test publishes them, so ThreadSanitizer reports an
ordering that is too weak even on a processor that would forgive it.
"""
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

cimport fastq._parts.atomics as atomics
cimport fastq._parts.crew as crew
cimport fastq._parts.gil as gil
cimport fastq._parts.injector as injector
cimport fastq._parts.ring as ring
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.search as search
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
cimport fastq._parts.system as system
from fastq._parts.atomics cimport word

cdef enum:
    MOST_THREADS = 8
    MOST_JOBS = 12
    PATIENCE = 15  # seconds


cdef inline word below(uint64_t* seed, word bound) noexcept nogil:
    seed[0] = seed[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return (seed[0] >> 33) % bound


cdef struct Parcel:
    word number  # from 1, written just before the push
    word receipts


cdef class Traffic:
    """Parcels that travel through a ring or an injector."""

    cdef ring.Ring ring
    cdef injector.Injector injector
    cdef Parcel* parcels
    cdef word senders
    cdef word each
    cdef word sending

    def __cinit__(self, word senders, word each):
        self.senders = self.sending = senders
        self.each = each
        self.parcels = <Parcel*>calloc(senders * each, sizeof(Parcel))
        assert self.parcels != NULL and injector.create(&self.injector) and senders <= MOST_THREADS

    def __dealloc__(self):
        injector.destroy(&self.injector)
        free(self.parcels)

    def receipts(self):
        """The numbers of times that any parcel was received."""
        return {self.parcels[i].receipts for i in range(self.senders * self.each)}

    cdef word pack(self, word index) noexcept nogil:
        self.parcels[index].number = index + 1
        return <word>&self.parcels[index]

    cdef word receive(self, word entry) noexcept nogil:
        if not entry:
            return 0
        (<Parcel*>entry).receipts += 1
        return (<Parcel*>entry).number

    def own_ring(self, uint64_t seed):
        cdef word i, entry
        with nogil:
            for i in range(self.each):
                entry = self.pack(i)
                while not ring.push(&self.ring, entry):
                    self.receive(ring.take(&self.ring))
                while below(&seed, 3) == 0:
                    self.receive(ring.pop(&self.ring))
            while self.receive(ring.pop(&self.ring)):
                pass
            atomics.store_relaxed(&self.sending, 0)

    def steal(self):
        """Returns how many parcels came out of order."""
        cdef word number, last = 0, disorder = 0
        with nogil:
            while atomics.load_relaxed(&self.sending):
                number = self.receive(ring.take(&self.ring))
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
        """Returns how many parcels came out of their sender's order."""
        cdef word[runqueue.MOST_BATCH] entries
        cdef word[MOST_THREADS] last = [0, 0, 0, 0, 0, 0, 0, 0]
        cdef word i, number, disorder = 0
        with nogil:
            while atomics.load(&self.sending) or not injector.is_empty(&self.injector):
                for i in range(injector.take(&self.injector, entries, 1 + below(&seed, runqueue.MOST_BATCH))):
                    number = self.receive(entries[i])
                    disorder += number <= last[(number - 1) // self.each]
                    last[(number - 1) // self.each] = number
        return disorder


# A task in miniature. It ends at the first step that finds no yields left and no wakes to come.
cdef struct Job:
    uint32_t state
    runqueue.RunQueue* queue
    sync.Parker* client
    word yields    # belongs to whoever has set RUNNING
    word owned     # relaxed, to catch two owners without ordering them
    word wakes     # relaxed: only the state word makes the last one visible
    word releases


cdef class Pool:
    """A runtime in miniature: two queues, each with a crew. No timer rescues it from a lost wake-up.

    With gil_held, the workers believe that the GIL is never free, and so hold back and watch each other.
    """

    cdef gil.Machine machine
    cdef int gil_held
    cdef runqueue.RunQueue[2] queues
    cdef crew.Crew[2] crews
    cdef runqueue.RunQueue* served[2][2]
    cdef void* serving[2][3]
    cdef crew.Worker[MOST_THREADS] workers
    cdef runqueue.Lane lanes[MOST_THREADS][2]
    cdef sync.Parker[MOST_THREADS] clients
    cdef Job jobs[MOST_THREADS][MOST_JOBS]
    cdef sync.Alarm alarm
    cdef word faults

    def __cinit__(self, int workers, bint stealing, bint gil_held):
        cdef int i
        assert 2 <= workers <= MOST_THREADS
        self.gil_held = gil_held
        self.machine.gil = &self.gil_held
        self.machine.cpus = 2
        for i in range(2):
            assert injector.create(&self.queues[i].injector)
            self.served[i][0], self.served[i][1] = &self.queues[i], &self.queues[1 - i]
            self.serving[i][0], self.serving[i][1] = &self.crews[i], &self.crews[1 - i] if stealing else NULL
            self.queues[i].crews = self.serving[i]
            self.queues[i].batches = True
            self.crews[i].queues = self.served[i]
            self.crews[i].clock = &self.alarm
            self.crews[i].queue_count = 1 + stealing
            self.crews[i].size = self.crews[i].limit = self.crews[i].keep = (workers + 1 - i) // 2
        for i in range(workers):
            self.workers[i].crew = &self.crews[i % 2]
            self.workers[i].lane = self.workers[i].lanes = self.lanes[i]
            assert crew.reserve_thread(&self.crews[i % 2], workers)

    def __dealloc__(self):
        injector.destroy(&self.queues[0].injector)
        injector.destroy(&self.queues[1].injector)

    cdef void push(self, Job* job, crew.Worker* worker) noexcept nogil:
        cdef runqueue.RunQueue* queue = job.queue  # once pushed, the job may end and be used again
        cdef runqueue.Lane* lane = worker.lane if worker != NULL else NULL
        if lane == NULL or not ring.push(&lane.stack if lane.takes % 2 else &lane.line, <word>job):
            injector.push(&queue.injector, <word>job)
        crew.notify(queue)

    cdef void release(self, Job* job) noexcept nogil:
        cdef sync.Parker* client = job.client
        if atomics.add(&job.releases, 1):
            atomics.add(&self.faults, 1)
        sync.unpark(client)

    cdef void step(self, Job* job, crew.Worker* worker, bint just_look) noexcept nogil:
        cdef bint yields = job.yields > 0 and not just_look
        if atomics.load_relaxed(&job.owned):
            atomics.add(&self.faults, 1)
        atomics.store_relaxed(&job.owned, True)
        job.yields -= yields
        system.relax()
        atomics.store_relaxed(&job.owned, False)
        if yields or just_look or atomics.load_relaxed(&job.wakes):
            if state.suspend(&job.state, yields) == state.PUSH:
                self.push(job, worker)
        elif not state.finish(&job.state, 0) & state.QUEUED:
            self.release(job)

    cdef word find(self, crew.Worker* worker, uint64_t* seed) noexcept nogil:
        """The next entry for a searching worker, or 0 once it is dismissed."""
        cdef search.Idleness idleness
        cdef search.Rest outcome
        cdef word entry
        while True:
            entry = search.search(&self.machine, worker, below(seed, 4) == 0)
            if entry:
                gil.set_active(worker, worker.lane.queue)
                crew.stop_searching(worker.crew)
                return entry
            search.go_idle(worker, &idleness)
            outcome = search.TIDY
            while outcome == search.TIDY:
                outcome = search.rest(&self.machine, worker, &idleness)
            if outcome == search.LEAVE:
                crew.dismiss(worker.crew)
                return 0

    def work(self, int index, uint64_t seed):
        cdef crew.Worker* worker = &self.workers[index]
        cdef state.Next action
        cdef word entry
        cdef int i
        with nogil:
            for i in range(worker.crew.queue_count):
                runqueue.add_lane(worker.crew.queues[i], &worker.lanes[i])
            worker.stride = 1 + below(&seed, runqueue.MOST_BATCH)
            entry = self.find(worker, &seed)
            while entry:
                gil.set_active(worker, worker.lane.queue)
                action = state.pop(&(<Job*>entry).state)
                if action in (state.START, state.RUN):
                    self.step(<Job*>entry, worker, False)
                elif action == state.RELEASE:
                    self.release(<Job*>entry)
                entry = search.take(worker)
                if not entry:
                    gil.set_active(worker, NULL)
                    crew.count_searching(worker.crew, 1)
                    entry = self.find(worker, &seed)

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
        cdef word i, count = 1 if below(seed, 2) else 1 + below(seed, MOST_JOBS)
        cdef int64_t deadline = system.now() + PATIENCE * system.SECOND
        for i in range(count):
            jobs[i] = Job(state.NEW, &self.queues[below(seed, 2)], &self.clients[client], below(seed, 4), False,
                          below(seed, 3), 0)
            self.push(&jobs[i], NULL)
        for i in range(count):
            self.meddle(&jobs[i], seed)
        for i in range(count):
            while not atomics.load(&jobs[i].releases):
                if system.now() > deadline:
                    return False
                sync.park(&self.clients[client], deadline if below(seed, 2) else 0)
        return True

    def spawn(self, int client, word bursts, uint64_t seed):
        with nogil:
            while bursts and self.burst(client, &seed):
                bursts -= 1
        assert not bursts, "a wake-up was lost"

    def dismiss(self):
        with nogil:  # a late notify would want a new thread in place of one that has left, and nobody starts those here
            while atomics.load(&self.crews[0].busy) or atomics.load(&self.crews[1].busy):
                system.yield_cpu()
        crew.dismiss(&self.crews[0])
        crew.dismiss(&self.crews[1])

    def leftovers(self):
        """Counts that are 0 once every worker has left."""
        cdef int i
        return [self.faults] + [
            count
            for i in range(2)
            for count in (self.crews[i].busy, self.crews[i].threads, self.queues[i].searching, self.queues[i].active,
                          runqueue.has_work(&self.queues[i]))
        ]
