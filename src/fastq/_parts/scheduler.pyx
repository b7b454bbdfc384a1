# A set of queues, and which one is current. Uses local, queue and task.
from cpython.object cimport PyObject

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
from fastq._parts.atomics cimport word

from contextvars import ContextVar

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

cdef object scope = ContextVar("fastq.runtime")
cdef word scopes_open = 0
cdef word default_version = 1
cdef object default_source = None


cdef class Scheduler:
    """The core of Runtime, which defines _start and calls _open from it."""

    cdef word phase
    cdef word late_spawns  # since it left OPEN: a census that saw this change may have missed a task
    cdef readonly dict _queues  # these three are set while it is NEW
    cdef BaseQueue high
    cdef BaseQueue low
    cdef public bint _private   # an Executor's, and so nobody's current runtime
    cdef word scoped
    cdef Scheduler outer        # the scope that its own hides
    cdef object __weakref__

    def _open(self, dict queues, BaseQueue high, BaseQueue low):
        self._queues, self.high, self.low = queues, high, low
        atomics.store(&self.phase, OPEN)

    @property
    def _phase(self):
        return atomics.load(&self.phase)

    @_phase.setter
    def _phase(self, word phase):
        atomics.store(&self.phase, phase)

    @property
    def _late_spawns(self):
        return atomics.load(&self.late_spawns)

    def _enter_scope(self):
        if atomics.swap(&self.scoped, True):
            raise RuntimeError("this Runtime is in a with block already")
        self.outer = scope.get(None)
        scope.set(self)
        atomics.add(&scopes_open, 1)

    def _leave_scope(self):
        if atomics.swap(&self.scoped, False):
            atomics.add(&scopes_open, -1)
        if scope.get(None) is self:
            scope.set(self.outer)


def set_default_source(source):
    """source() returns the default runtime. Call this again whenever its answer changes."""
    global default_source
    if default_source is None:
        default_source = source
    atomics.add(&default_version, 1)


# These return borrowed references, so that threads that spawn do not share a reference count.
cdef inline PyObject* current_scheduler(Local here) except NULL:
    cdef PyObject* found = here.scheduler
    if found != NULL and not (<Scheduler>found)._private:
        return found
    if atomics.load_relaxed(&scopes_open):
        capi.PyContextVar_Get(<PyObject*>scope, <PyObject*>None, &found)
        capi.decref(found)
        while found != <PyObject*>None and not atomics.load_relaxed(&(<Scheduler>found).scoped):
            found = <PyObject*>(<Scheduler>found).outer  # a copy of the context has outlived the block
        if found != <PyObject*>None:
            return found
    cdef word version = atomics.load_acquire(&default_version)
    if here.default_version != version:
        here.default = <Scheduler?>default_source()
        here.default_version = version
    return <PyObject*>here.default


cdef inline PyObject* route(Scheduler scheduler, Local here, priority, name) except NULL:
    cdef PyObject* own
    if atomics.load_acquire(&scheduler.phase) == NEW:
        scheduler._start()
    if priority is not None and priority is not high_priority and priority is not low_priority:
        raise TypeError(f"priority must be fastq.HIGH or fastq.LOW, not {priority!r}")
    if scheduler._queues is None:
        raise RuntimeError("cannot spawn: the runtime has been shut down")
    if name is not None:
        return named_queue(scheduler, priority, name)
    if priority is high_priority:
        return <PyObject*>scheduler.high
    if priority is None and here.step != NULL and here.step.spawned != NULL:
        own = <PyObject*>(<BaseTask>here.step.spawned).shard.queue
        if (<BaseQueue>own).inherited and (<BaseQueue>own).scheduler is scheduler and here.worker != NULL:
            return own
    return <PyObject*>scheduler.low


cdef PyObject* named_queue(Scheduler scheduler, priority, name) except NULL:
    if not isinstance(name, str):
        raise TypeError(f"queue must be the name of a queue, not {type(name).__name__}")
    cdef BaseQueue queue = scheduler._queues.get(name)
    if queue is None:
        raise ValueError(f"no queue is named {name!r}; there are {', '.join(map(repr, scheduler._queues))}")
    if priority is not None and not queue.takes_priority:
        raise ValueError(f"give priority or queue, not both: {name!r} is not a process or executor queue")
    return <PyObject*>queue


cdef inline PyObject* default_queue(Local here) except NULL:
    return route(<Scheduler>current_scheduler(here), here, None, None)


def find_queue(Scheduler scheduler not None, priority, queue):
    """The queue that a spawn from here would go to."""
    return <object>route(scheduler, local(), priority, queue)


def width(BaseQueue queue not None):
    """How many of its tasks can run at once."""
    return queue.run.hands if queue.run != NULL else (<object>queue).workers


def current_runtime():
    """The runtime that fastq.spawn would use here."""
    return <object>current_scheduler(local())


def works_for(scheduler):
    """Whether this thread is one of the runtime's."""
    return local().scheduler == <PyObject*>scheduler


def after_fork():
    """In the child, where only this thread is left. The runtimes then build new queues."""
    global generation
    cdef Local here = local()
    generation += 1
    here.worker = here.tidying = here.scheduler = NULL
    here.guest = None
    machine.urgent = machine.awake = machine.spinning = 0
    machine.gil = capi.gil_word()
    forget_clock(here)
