# What the manager of a process queue calls. fastq/_backends/process has the manager itself.
cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdlib cimport free

cimport fastq._parts.ipc.rings as rings
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

from asyncio import CancelledError


@cython.no_gc_clear
cdef class ProcessCore(ProcessCollector):
    cdef size_t mapped

    def __init__(self, RuntimeCore runtime, name, workers, reserve, capacity, block):
        Backend.__init__(self, runtime, name, workers, is_remote=True)
        self.concurrency, self.is_polled, self.enforce_at = workers - reserve, True, os.FOREVER
        self.capacity, self.blocks_when_full = None if capacity is None else Semaphore(capacity), block

    def __dealloc__(self):
        free(self.is_held)
        if self.is_open:  # not before, since any thread that has a task may still look
            os.unmap(self.shared.header, self.mapped)

    cdef word slot_count(self) noexcept:
        cdef word count = tuning.MIN_SLOTS
        while count < min(tuning.SLOTS_A_WORKER * self.workers, rings.MAX_SLOTS):
            count *= 2
        return count

    def memory_size(self):
        cdef rings.Rings unused
        return rings.lay_out(&unused, 0, self.slot_count(), self.workers)

    def open(self, int file):
        """Call once, with a file of that many zeros."""
        cdef word index, count = self.slot_count()
        self.calls = <SentCall*>allocate(count * sizeof(SentCall))
        self.free_slots = <word*>allocate(count * sizeof(word))
        self.is_held = <word*>allocate(self.workers * sizeof(word))
        for index in range(count):
            self.free_slots[index] = count - 1 - index
        self.mapped, self.free_count = self.memory_size(), count
        cdef void* memory = os.map_shared(file, self.mapped)
        if memory == NULL:
            PyErr_SetFromErrno(OSError)
        rings.create(&self.shared, memory, count, self.workers, self.workers - self.concurrency)
        self.shared.header.may_spin = scheduler.cpus.count > 1
        atomics.store(&self.is_open, True)

    def wake(self):
        """From any thread. It always rings, since a worker that has died may have been about to."""
        if self.is_live():
            atomics.store(&self.is_summoned, True)
            rings.ring_bell(&self.shared)

    def serve(self):
        """Collect results and send calls. True if there is more to send."""
        self.collect(True)
        return self.feed_both(True)

    def demand(self):
        """About how many calls are unfinished: in all, and of HIGH."""
        cdef word high = self.in_flight[rings.HIGH] + self.backlogs[rings.HIGH].length
        return high + self.in_flight[rings.LOW] + self.backlogs[rings.LOW].length, high

    def wake_for_demand(self, total, high):
        """Wake the manager when there are more calls than these. None is never."""
        atomics.store(&self.grow_at[rings.LOW], os.FOREVER if total is None else total)
        atomics.store(&self.grow_at[rings.HIGH], os.FOREVER if high is None else high)

    def is_outgrown(self):
        """Whether there are."""
        total, high = self.demand()
        return total > self.grow_at[rings.LOW] or high > self.grow_at[rings.HIGH]

    def read_last_events(self, word worker):
        """Of a worker that has died."""
        cdef rings.Mailbox* mailbox = &self.shared.mailboxes[worker]
        while atomics.load(&mailbox.head) < atomics.load(&mailbox.tail):
            if not self.collect_from(worker, True):
                with nogil:  # another thread is reading a value
                    os.sleep(tuning.SPIN)

    def vacate(self, word worker, blame):
        """After that. blame(task) gives the error for the call that it was running, unless that was being stopped."""
        for claimant, index, task, _, _ in self.claimed_calls():
            if claimant == worker:
                is_forced = atomics.load32(&self.shared.slots[<word>index].cancel) == rings.FORCED
                self.end_slot(index, None, CancelledError() if is_forced else blame(task), 0)
        rings.vacate(&self.shared, worker)

    def fail_waiting(self, error_for, bint only_low=False):
        """End the calls that have not started, each with error_for()."""
        cdef SentCall call
        cdef word index
        for index in range(self.shared.mask + 1):
            call.task = NULL
            spin.lock_object(&self.lock)
            if self.calls[index].is_published and not (only_low and self.calls[index].priority == rings.HIGH):
                if rings.revoke(&self.shared, index, rings.WAITING):
                    call = self.release_slot(index)
            spin.unlock_object(&self.lock)
            if call.task != NULL:
                self.end_call(&call, None, error_for(), 0)

    def ask_to_sweep(self, word worker, Extent live not None):
        """False if it has yet to do the last one. It reads the extent at any time until it takes the next."""
        return rings.ask_to_sweep(&self.shared, worker, live.location)

    def dismiss_workers(self):
        rings.stop(&self.shared)

    def close(self):
        """Once the workers have gone. What is left in the backlog has been cancelled."""
        self.feed_both(True)
        self.fail_waiting(CancelledError)
        self.snapshots.clear()
