# Where a task belongs, and the registry of a queue's live tasks.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.links as links
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word
from fastq._parts.sched.run_queue cimport Metrics, RunQueue

# How a task enters its queue. Flags.
cdef enum:
    BACK = 0
    LIFO = 1            # on top of the worker's LIFO deque
    TAIL = 2            # the worker takes its next entry straight after, so no other need be woken
    INJECT = 4          # in the injector, whoever pushes it
    OVER_CAPACITY = 8   # it does not count against the queue's capacity
    PRE_CANCELLED = 16  # it is cancelled before it can start


@cython.no_gc_clear
cdef class BaseQueue:
    """What a task needs of its queue."""

    cdef readonly object name
    cdef RunQueue* run_queue  # NULL unless workers serve it
    cdef bint is_polled       # a thread that waits for one of its tasks can collect the result itself
    cdef int generation
    cdef list shard_owners
    cdef void* shards[tuning.SHARDS]  # each set once, by CAS
    cdef Metrics metrics    # of the tasks that no local queue counts; atomic

    def __cinit__(self):
        self.shard_owners = []
        self.generation = generation

    cdef bint push(self, BaseTask task, int where) noexcept:
        """Take the entry of a task that has become QUEUED. False if memory has run out."""
        return True

    cdef void on_cancel(self, BaseTask task) noexcept:
        """A task that has started has been asked to cancel."""

    cdef void release_capacity(self) noexcept:
        """A task that counted against the queue's capacity no longer does."""

    # A process queue claims a task when it publishes the call, which may then wait in shared memory.

    cdef bint take_back(self, BaseTask task) noexcept:
        """Whether a claimed task had not started, and now never will. The caller then owns it."""
        return False

    cdef bint is_waiting(self, BaseTask task) noexcept:
        """Whether a claimed task has not started."""
        return False

    cdef word count_waiting(self) noexcept:
        """How many such tasks there are."""
        return 0

    cdef void on_force(self, BaseTask task) noexcept:
        """A task's cancellation is to be forced."""

    cdef bint poll(self, bint may_spin) noexcept:
        """Finish some tasks whose results have come, on this thread. False if there were none."""
        return False

    cdef bint has_spare_cpu(self) noexcept:
        """Whether a thread could spin without taking a CPU from its worker processes."""
        return True

    cdef void stop_polling(self) noexcept:
        """Somebody waits for a task, and is not going to poll."""

    cdef inline PyObject* shard(self, int index) except NULL:
        cdef void* shard = atomics.load_pointer(&self.shards[index])
        return <PyObject*>shard if shard != NULL else self.add_shard(index)

    cdef PyObject* add_shard(self, int index) except NULL:
        cdef void* seen = NULL
        cdef Shard shard = new_shard(self)
        self.shard_owners.append(shard)
        return <PyObject*>shard if atomics.cas_pointer(&self.shards[index], &seen, <void*>shard) else <PyObject*>seen


@cython.final
@cython.no_gc_clear
cdef class Shard:
    """The live tasks that some threads spawned onto one queue.

    A task joins when it is spawned and leaves when it is freed, mostly on the same thread, so the lock is rarely
    contended. Tasks refer to the queue through their shard, so that spawners do not share a reference count.
    """

    cdef os.Padding front_padding  # workers read queue for each task, while the spawner writes what is around it
    cdef BaseQueue queue
    cdef os.Padding middle_padding
    cdef links.Link* tasks   # borrowed; a snapshot takes out those that are done,
    cdef links.Link* failed  # and keeps here those that have failed
    cdef spin.Lock lock
    cdef os.Padding end_padding


cdef inline void unregister(Shard shard, links.Link* link) noexcept:
    """Call under the shard's lock. Which list a link is in matters only if it is the first."""
    links.remove(&shard.failed if link == shard.failed else &shard.tasks, link)


cdef Shard new_shard(BaseQueue queue):
    cdef Shard shard = Shard.__new__(Shard)
    shard.queue = queue
    return shard
