# Reading the workers' events, and when the manager wakes for them.
#
# By default each event wakes the manager. Two cases would make that dear, and in both it looks on a timer instead:
# - Joiners are collecting their own results. It then only checks that they still do.
# - Results stream out of a long backlog. It lets them gather for a small part of the time that the backlog will take,
#   though a HIGH result, or a worker that runs out of calls, still wakes it.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

cimport fastq._parts.ipc.plain as plain
cimport fastq._parts.ipc.rings as rings
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.sched.policy as policy
cimport fastq._parts.task.state as state
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

from fastq._errors import log_error


@cython.no_gc_clear
cdef class ProcessCollector(ProcessFeeder):
    cdef word* is_held      # by worker, under the lock: a thread is dealing with its oldest event
    cdef word was_polled    # since the manager last looked
    cdef word call_time     # about how long the last calls took
    cdef word collect_delay  # or 0 if results are not streaming
    cdef spin.History spins
    cdef spin.History manager_spins

    def on_outcome(self, worker, offset):
        """Hook: (value, error, size), from that place in a worker's file. Like the others, it runs on the manager."""
        raise NotImplementedError

    def on_log(self, worker, offset, context):
        raise NotImplementedError

    def on_mappings(self, worker, offset):
        raise NotImplementedError

    def on_ready(self, worker):
        raise NotImplementedError

    def on_failure(self, worker, offset):
        raise NotImplementedError

    def track_of(self, worker):
        """Hook: (process id, name), for a trace."""
        raise NotImplementedError

    cdef word collect(self, bint is_manager) noexcept:
        """Returns how many events it has dealt with."""
        cdef word worker, count = 0
        for worker in range(self.workers):
            count += self.collect_from(worker, is_manager)
        return count

    cdef word collect_from(self, word worker, bint is_manager) noexcept:
        cdef rings.Mailbox* mailbox = &self.shared.mailboxes[worker]
        cdef word event, count = 0, available = atomics.load(&mailbox.tail) - atomics.load_relaxed(&mailbox.head)
        while count < available:
            spin.lock_object(&self.lock)
            event = 0 if self.is_held[worker] else rings.peek(mailbox)
            if not event or not is_manager and self.needs_manager(event):
                spin.unlock_object(&self.lock)
                if event:
                    self.summon()
                break
            self.is_held[worker] = True
            if count + tuning.PREFETCH_DISTANCE < available:
                rings.prefetch_result(&self.shared, mailbox, tuning.PREFETCH_DISTANCE)
            spin.unlock_object(&self.lock)
            self.deal_with(worker, event)
            count += 1
        return count

    cdef inline bint needs_manager(self, word event) noexcept:
        if event & 7 != rings.VALUE_EVENT:
            return event & 7 != rings.STARTED_EVENT
        cdef PyObject* task = self.calls[event >> 3 & self.shared.mask].task
        return atomics.load_relaxed(&tracing) or has(<BaseTask>task, state.HAS_CALLBACK)

    cdef inline void deal_with(self, word worker, word event) noexcept:
        """The event leaves the ring before its task ends, since that can run code which waits for a later one."""
        cdef word kind = event & 7, index = event >> 3 & rings.NO_SLOT, size = 0
        cdef rings.Slot* slot = &self.shared.slots[index & self.shared.mask]
        cdef bint ends = kind in (rings.VALUE_EVENT, rings.OUTCOME_EVENT)
        cdef SentCall call
        value = error = None
        try:
            if ends:
                self.note_times(worker, index)
            if kind == rings.VALUE_EVENT:
                value = plain.value_in(slot.payload)
            elif kind == rings.OUTCOME_EVENT:
                value, error, size = self.on_outcome(worker, event >> 19)
            elif kind == rings.LOG_EVENT:
                self.on_log(worker, event >> 19, self.context_of(worker, index))
            elif kind == rings.MAPPED_EVENT:
                self.on_mappings(worker, event >> 19)
            elif kind == rings.READY_EVENT:
                self.on_ready(worker)
            elif kind == rings.FAILED_EVENT:
                self.on_failure(worker, event >> 19)
        except BaseException as failure:
            error = failure
            if not ends:
                log_error("queue %r could not read a worker's message", self.name, error=error)
        spin.lock_object(&self.lock)
        rings.pop(&self.shared.mailboxes[worker])
        self.is_held[worker] = False
        if ends:
            call = self.release_slot(index)
        elif kind == rings.STARTED_EVENT:
            (<BaseTask>self.calls[index].task).flags &= ~COUNTED
        spin.unlock_object(&self.lock)
        if kind == rings.STARTED_EVENT:
            self.release_capacity()
        if ends:
            self.end_call(&call, value, error, size)
        # Only now, so that a map has held back its items first.
        if kind in (rings.OUTCOME_EVENT, rings.LOG_EVENT, rings.MAPPED_EVENT):
            atomics.add(&self.shared.mailboxes[worker].pickles_read, 1)

    cdef inline int note_times(self, word worker, word index) except -1:
        cdef rings.Slot* slot = &self.shared.slots[index]
        if slot.started_at:
            atomics.store_relaxed(&self.call_time, (3 * self.call_time + slot.ended_at - slot.started_at) // 4)
            if atomics.load_relaxed(&tracing):
                pid, name = self.track_of(worker)
                record_step(<BaseTask>self.calls[index].task, slot.started_at, slot.ended_at, pid, name)
        return 0

    cdef object context_of(self, word worker, word index):
        """A thread that a call has left behind can log just as the call ends, so the slot may be another's by now."""
        spin.lock_object(&self.lock)
        cdef bint is_its = index != rings.NO_SLOT and self.calls[index].is_published
        is_its = is_its and rings.worker_of(&self.shared, index) == worker
        variables = <object>(<BaseTask>self.calls[index].task).context if is_its else empty_context
        spin.unlock_object(&self.lock)
        return as_context(<PyObject*>variables)

    cdef bint feed_both(self, bint is_manager) noexcept:
        return self.feed(rings.HIGH, is_manager) | self.feed(rings.LOW, is_manager)

    cdef void on_backlog(self, int priority) noexcept:
        if self.free_count <= self.shared.mask // tuning.HIGH_SLOT_SHARE + tuning.FEED_BATCH:
            self.poll(False)
        else:
            self.feed(priority, False)

    cdef void before_refusing(self) noexcept:
        self.poll(False)
        self.stop_polling()

    cdef bint poll(self, bint may_spin) noexcept:
        if not self.is_live():
            return False
        cdef word count = self.collect(False)
        self.feed_both(False)
        if not count and may_spin and self.should_spin():
            thread = policy.detach(&scheduler, False)
            spin.instead_of_parking(&self.spins, rings.has_events, &self.shared)
            policy.attach(&scheduler, thread, False)
            count = self.collect(False)
            self.feed_both(False)
        if count and not atomics.load_relaxed(&self.was_polled):
            atomics.store(&self.was_polled, True)
        return count

    cdef bint has_spare_cpu(self) noexcept:
        return self.total_in_flight() < scheduler.cpus.count

    cdef inline bint should_spin(self) noexcept:
        """Not if that would take a CPU from a worker or from the manager."""
        if not self.total_in_flight() or atomics.load(&self.is_summoned) or scheduler.cpus.count == 1:
            return False
        if not self.has_spare_cpu() and atomics.load_relaxed(&self.call_time) > tuning.QUICK_CALL:
            return False
        return spin.pays(&self.spins)

    cdef void stop_polling(self) noexcept:
        cdef word wanted = rings.URGENT_EVENTS if atomics.load(&self.collect_delay) else rings.ALL_EVENTS
        if not self.is_live() or not self.total_in_flight():
            return
        atomics.store_relaxed(&self.was_polled, False)
        cdef word listening = atomics.load(&self.shared.header.listening)
        while listening < wanted and not atomics.cas(&self.shared.header.listening, &listening, wanted):
            pass
        if listening < wanted and self.has_missed(wanted):
            self.summon()

    cdef inline bint has_missed(self, word listening) noexcept:
        if listening == rings.ALL_EVENTS:
            return rings.has_events(&self.shared)
        return listening == rings.URGENT_EVENTS and rings.has_urgent_events(&self.shared)

    cdef int64_t streaming_delay(self) noexcept:
        cdef word call_time = atomics.load_relaxed(&self.call_time)
        cdef int64_t backlog = rings.waiting(&self.shared, rings.LOW) * call_time // self.concurrency
        cdef int64_t delay = min(backlog // tuning.COLLECT_DELAY_SHARE, tuning.MAX_COLLECT_DELAY)
        # It has to gather a few results to save anything.
        return delay if delay >= max(tuning.MIN_COLLECT_DELAY, 4 * call_time // self.concurrency) else 0

    def wait(self, timeout):
        """For the manager: until there is something to do."""
        cdef int64_t until, deadline = deadline_after(timeout), delay = self.streaming_delay()
        cdef rings.Header* header = self.shared.header
        cdef uint32_t bell
        cdef word listening
        atomics.store(&self.collect_delay, delay)
        if delay or self.backlogs[rings.HIGH].is_jammed or self.backlogs[rings.LOW].is_jammed:
            deadline = min(deadline, os.now() + (delay or tuning.POLL_CHECK))
        # A joiner that has handed over its call often hands over the next one soon, and results come as soon.
        cdef bint spins = self.has_spare_cpu() and scheduler.cpus.count > 1 and not self.was_polled
        thread = policy.detach(&scheduler, False)
        spins = spins and spin.pays(&self.manager_spins)
        spins = spins and spin.instead_of_parking(&self.manager_spins, has_work_for_manager, <void*>self)
        while not spins:
            bell = atomics.load32(&header.bell)
            listening = rings.URGENT_EVENTS if delay else rings.ALL_EVENTS
            until = min(deadline, atomics.load(&self.enforce_at))
            if atomics.load(&self.is_summoned) or os.now() >= until:
                break
            if atomics.swap(&self.was_polled, False):
                listening, until = rings.NO_EVENTS, min(until, os.now() + tuning.POLL_CHECK)
            atomics.store(&header.listening, listening)
            if self.has_missed(listening):
                break
            os.shared_futex_wait(&header.bell, bell, until)
        atomics.store(&header.listening, rings.NO_EVENTS)
        policy.attach(&scheduler, thread, atomics.load_relaxed(&self.in_flight[rings.HIGH]) != 0)
        atomics.store(&self.is_summoned, False)


cdef bint has_work_for_manager(void* queue) noexcept nogil:
    return atomics.load(&(<ProcessCalls>queue).is_summoned) or rings.has_events(&(<ProcessCalls>queue).shared)
