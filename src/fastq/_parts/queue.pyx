# Where a task belongs, and the registry of its tasks. Uses local.
cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.object cimport PyObject

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.links as links
cimport fastq._parts.runqueue as runqueue
cimport fastq._parts.sync as sync

# How a task enters its queue. Flags.
cdef enum:
    BACK = 0
    NEAR = 1      # on top of the worker's stack
    TAIL = 2      # the worker takes its next entry straight after, so no other need be woken
    OUTSIDE = 4   # in the injector, whoever pushes it
    EXEMPT = 8    # from the queue's capacity
    STILLBORN = 16  # cancelled before it can start

# What spawn does when the queue is full.
cdef enum WhenFull:
    REFUSE
    WAIT_UNLESS_ON_LOOP
    WAIT


@cython.no_gc_clear
cdef class BaseQueue:
    cdef readonly object name
    cdef Scheduler scheduler       # None for prepare and block_on
    cdef runqueue.RunQueue* run    # NULL unless it is a thread queue
    cdef Semaphore room            # None if it has no capacity
    cdef WhenFull when_full
    cdef bint inherited            # by the tasks that its tasks spawn
    cdef bint takes_priority
    cdef int generation
    cdef list shard_owners
    cdef void* shards[SHARDS]      # each set once, by CAS
    cdef runqueue.Tally tally      # of the tasks that no lane counts; atomic

    def __cinit__(self):
        self.shard_owners = []
        self.generation = generation

    cdef int accept(self, BaseTask task) except -1:
        """Get ready for a new task, or refuse it."""
        return 0

    cdef bint push(self, BaseTask task, int where) noexcept:
        """Take the entry of a task that has become QUEUED. False if memory has run out."""
        return True

    cdef void tell_cancelled(self, BaseTask task) noexcept:
        """A task that is not merely queued has been cancelled."""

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

    A task joins when it is spawned and leaves when it is freed, mostly on the same thread, so the guard is
    rarely contended. Tasks refer to the queue through it, so that workers do not share a reference count.
    """

    cdef char[64] front_padding  # workers read queue for each task, while the spawner writes what is around it
    cdef BaseQueue queue
    cdef char[64] middle_padding
    cdef links.Link* tasks  # borrowed
    cdef sync.Lock lock
    cdef char[64] padding


cdef Shard new_shard(BaseQueue queue):
    cdef Shard shard = Shard.__new__(Shard)
    shard.queue = queue
    return shard


# References gathered under a guard, where no list may grow.
cdef struct Catch:
    PyObject** objects
    Py_ssize_t length
    Py_ssize_t capacity
    bint overflowed


cdef void catch(Catch* caught, PyObject* candidate) noexcept:
    cdef void* grown
    if caught.length == caught.capacity:
        grown = PyMem_RawRealloc(caught.objects, (2 * caught.capacity + 8) * sizeof(PyObject*))
        if grown == NULL:
            caught.overflowed = True
            return
        caught.objects = <PyObject**>grown
        caught.capacity = 2 * caught.capacity + 8
    if capi.try_incref(candidate):
        caught.objects[caught.length] = candidate
        caught.length += 1


cdef list land(Catch* caught):
    try:
        if caught.overflowed:
            raise MemoryError
        return [<object>caught.objects[i] for i in range(caught.length)]
    finally:
        for i in range(caught.length):
            capi.decref(caught.objects[i])
        PyMem_RawFree(caught.objects)
