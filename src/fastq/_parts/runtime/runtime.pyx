# A runtime's phases and queues, which runtime is current, and which of its queues a spawn goes to.
cimport cython
from cpython.object cimport PyObject

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
from fastq._parts.platform.atomics cimport word

from contextvars import ContextVar

from fastq._errors import QueueFull
from fastq._values import HIGH, LOW

cpdef enum Phase:
    NEW
    OPEN
    DRAINING    # spawns from outside are let in, as background tasks
    CLOSED      # to spawns from outside
    CANCELLING
    ENDING      # new tasks are cancelled at once, so that a chain of them ends
    STOPPED

cdef object high_priority = HIGH, low_priority = LOW

cdef object entered_runtime = ContextVar("fastq.runtime")  # that of the innermost with block
cdef word runtimes_entered = 0
cdef word default_version = 1
cdef object default_source = None


@cython.no_gc_clear
cdef class RuntimeQueue(BaseQueue):
    """One of a runtime's queues: a ThreadQueue or a Backend."""

    cdef RuntimeCore runtime
    cdef readonly Py_ssize_t workers
    cdef readonly Py_ssize_t concurrency  # how many of its tasks can run at once, on its own workers or others'
    cdef readonly bint is_remote          # its calls run elsewhere, and wait in fastq by priority until they are sent
    cdef bint is_inherited                # by the tasks that its tasks spawn
    cdef Semaphore capacity               # None if it has no limit
    cdef bint blocks_when_full            # except on an event loop's thread

    cdef int accept(self, BaseTask task) except -1:
        """Get ready for a new task, or refuse it."""
        return 0

    cdef bint push_new(self, BaseTask task, int where, work) noexcept:
        """Take a new task's first entry. False if memory has run out. Only a Backend is given the work."""
        return False

    cdef void before_refusing(self) noexcept:
        """It is full, as far as it knows."""

    cdef int take_capacity(self, bint for_own_task) except -1:
        """A queue's own task is never refused or kept waiting, since it may be what the queue is waiting for."""
        if self.capacity.take(for_own_task):
            return 0
        self.before_refusing()
        if self.capacity.take(False):
            return 0
        if not self.blocks_when_full or running_loop() is not None:
            raise QueueFull(f"queue {self.name!r} is full")
        block(new_acquire(self.capacity, None), None)
        return 0

    cdef void release_capacity(self) noexcept:
        self.capacity.give()


cdef class RuntimeCore:
    cdef word phase
    cdef word late_spawns       # since it left OPEN; a snapshot during which this changed may have missed a task
    cdef readonly dict _queues  # these three are set while it is NEW
    cdef RuntimeQueue high
    cdef RuntimeQueue low
    cdef public bint _is_private  # it is never the current runtime, even on its own threads
    cdef word is_entered
    cdef RuntimeCore outer      # the runtime whose with block its own is inside
    cdef object __weakref__

    def _start(self):
        """Hook, called by a spawn while the runtime is NEW. It must call _open."""
        raise NotImplementedError

    def _open(self, dict queues, RuntimeQueue high, RuntimeQueue low):
        """False, and does nothing, unless the runtime is NEW. No signal handler can run between the two."""
        if atomics.load(&self.phase) != NEW:
            return False
        self._queues, self.high, self.low = queues, high, low
        atomics.store(&self.phase, OPEN)
        return True

    def _forget_queues(self):
        self._queues = self.high = self.low = None

    def _handle(self):
        """Hook: the Runtime that users see."""
        raise NotImplementedError

    @property
    def _phase(self):
        return atomics.load(&self.phase)

    @_phase.setter
    def _phase(self, word phase):
        atomics.store(&self.phase, phase)

    @property
    def _late_spawns(self):
        return atomics.load(&self.late_spawns)

    def _enter(self):
        if atomics.swap(&self.is_entered, True):
            raise RuntimeError("this Runtime is in a with block already")
        self.outer = entered_runtime.get(None)
        entered_runtime.set(self)
        atomics.add(&runtimes_entered, 1)

    def _leave(self):
        if atomics.swap(&self.is_entered, False):
            atomics.add(&runtimes_entered, -1)
        if entered_runtime.get(None) is self:
            entered_runtime.set(self.outer)

    def _owns_this_thread(self):
        return thread_local().runtime == <PyObject*>self

    def _find_queue(self, priority, name):
        """The queue that a spawn from here would go to."""
        return <object>route(self, thread_local(), priority, name)


cdef class RuntimeHandle:
    """The base of Runtime. Threads and tasks refer only to its inner part, so it is freed when users drop it."""

    cdef readonly RuntimeCore _inner
    cdef object __weakref__

    def _attach(self, RuntimeCore core not None):
        if self._inner is not None:
            raise RuntimeError("a Runtime can be initialized only once")
        self._inner = core


def set_default_source(source):
    """source() returns the default runtime. Call this again whenever its answer changes."""
    global default_source
    if default_source is None:
        default_source = source
    atomics.add(&default_version, 1)


# These return borrowed references, so that threads that spawn do not share a reference count.

cdef inline PyObject* runtime_for(ThreadLocal tls) except NULL:
    """The thread's own runtime, else that of the innermost with block, else the default."""
    cdef PyObject* found = tls.runtime
    if found != NULL and not (<RuntimeCore>found)._is_private:
        return found
    if atomics.load_relaxed(&runtimes_entered):
        capi.PyContextVar_Get(<PyObject*>entered_runtime, <PyObject*>None, &found)
        capi.decref(found)
        while found != <PyObject*>None and not atomics.load_relaxed(&(<RuntimeCore>found).is_entered):
            found = <PyObject*>(<RuntimeCore>found).outer  # a copy of the context has outlived the block
        if found != <PyObject*>None:
            return found
    cdef word version = atomics.load_acquire(&default_version)
    if tls.default_version != version:
        tls.default_runtime = <RuntimeCore?>default_source()
        tls.default_version = version
    return <PyObject*>tls.default_runtime


cdef inline PyObject* route(RuntimeCore runtime, ThreadLocal tls, priority, name) except NULL:
    cdef PyObject* own
    if atomics.load_acquire(&runtime.phase) == NEW:
        runtime._start()
    if priority is not None and priority is not high_priority and priority is not low_priority:
        raise TypeError(f"priority must be fastq.HIGH or fastq.LOW, not {priority!r}")
    if runtime._queues is None:
        raise RuntimeError("cannot spawn: the runtime has been shut down")
    if name is not None:
        return named_queue(runtime, priority, name)
    if priority is high_priority:
        return <PyObject*>runtime.high
    cdef PyObject* parent = spawned_task(tls) if priority is None else NULL
    if parent != NULL:
        own = <PyObject*>(<BaseTask>parent).shard.queue
        if (<RuntimeQueue>own).is_inherited and (<RuntimeQueue>own).runtime is runtime and tls.worker != NULL:
            return own
    return <PyObject*>runtime.low


cdef PyObject* named_queue(RuntimeCore runtime, priority, name) except NULL:
    if not isinstance(name, str):
        raise TypeError(f"queue must be the name of a queue, not {type(name).__name__}")
    cdef RuntimeQueue queue = runtime._queues.get(name)
    if queue is None:
        raise ValueError(f"no queue is named {name!r}; there are {', '.join(map(repr, runtime._queues))}")
    if priority is not None and not queue.is_remote:
        raise ValueError(f"give priority or queue, not both: {name!r} is not a process or executor queue")
    return <PyObject*>queue


cdef inline PyObject* default_queue(ThreadLocal tls) except NULL:
    return route(<RuntimeCore>runtime_for(tls), tls, None, None)


def current_runtime():
    """The runtime that fastq.spawn would use here."""
    return (<object>runtime_for(thread_local()))._handle()
