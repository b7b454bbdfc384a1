# Making a task, and putting it in its queue. Uses local, queue, task, step, wait, locks and scheduler.
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New
from libc.stdint cimport uintptr_t

cimport fastq._parts.atomics as atomics
cimport fastq._parts.capi as capi
cimport fastq._parts.links as links
cimport fastq._parts.state as state
cimport fastq._parts.sync as sync
from fastq._parts.atomics cimport word

from contextvars import Context
from functools import partial

from fastq._errors import QueueFull

cdef extern from "Python.h":
    PyObject** tuple_items "PySequence_Fast_ITEMS"(object)

cdef object empty_context = Context()

cdef enum:
    IN_BACKGROUND = state.DETACHED | state.GUARDED | state.LATE | state.BACKGROUND


cdef inline PyObject* keep(PyObject* value, Local here) noexcept:
    """A reference for a task to hold, of the kind that is cheapest for the thread that will drop it."""
    if here.spawns_far and not stays(value):
        capi.share(value)
    else:
        capi.incref(value)
    return value


cdef inline object label_of(PyObject* work):
    """Never something that would keep the work's arguments alive."""
    if capi.PyMethod_Check(work):
        work = capi.PyMethod_GET_FUNCTION(work)
    if capi.PyFunction_Check(work):
        return <object>capi.function_name(work)
    if capi.PyCoro_CheckExact(work):
        return <object>capi.coroutine_name(work)
    if capi.PyCFunction_Check(work):
        if capi.PyCFunction_GET_SELF(work) == NULL or capi.PyModule_Check(capi.PyCFunction_GET_SELF(work)):
            return <object>work
    elif isinstance(<object>work, type):
        return <object>work
    elif type(<object>work) is partial:
        return label_of(<PyObject*>(<object>work).func)
    name = getattr(<object>work, "__qualname__", None)
    return name if type(name) is str else type(<object>work)


cdef inline int set_work(BaseTask task, Local here, PyObject* work) except -1:
    cdef PyObject* context = capi.current_context()
    task.state = state.NEW
    task.context = keep(capi.context_vars(context if context != NULL else <PyObject*>empty_context)[0], here)
    task.callee = work
    if task.kind <= CALL_TUPLE and capi.is_lasting_function(work):
        # Its tasks share one reference, since counting theirs would dirty a cache line that each call reads.
        if here.callee is None or PyTuple_GET_ITEM(here.callee, 0) != work:
            here.callee = (<object>work,)
        task.label = here.callee
        return 0
    task.label = label_of(work)
    task.work = <object>work
    if not capi.GIL and here.spawns_far:
        capi.share(work)  # in place of the reference that the assignment took
        capi.decref(work)
    return 0


cdef PyObject* pack(Local here, PyObject** args, Py_ssize_t count) except NULL:
    cdef PyObject* packed = new_reference(PyTuple_New(count))
    for i in range(count):
        tuple_items(<object>packed)[i] = keep(args[i], here)
    capi.hand_over(packed)
    return packed


cdef inline int set_call(BaseTask task, Local here, PyObject* work, PyObject** args, Py_ssize_t count) except -1:
    if count > CALL_2:
        task.args[0] = pack(here, args, count)
    else:
        for i in range(count):
            task.args[i] = keep(args[i], here)
    task.kind = min(count, CALL_TUPLE)
    return set_work(task, here, work)


cdef inline Task new_task(Local here, PyObject* work, PyObject** args, Py_ssize_t count):
    cdef Task task = Task.__new__(Task)
    if capi.PyFunction_Check(work) or not is_awaitable(<object>work):
        if not capi.PyCallable_Check(work):
            raise TypeError(f"expected a coroutine, an awaitable or a callable, not {type(<object>work).__name__}")
        set_call(task, here, work, args, count)
    elif count:
        discard(<object>work)
        raise TypeError("arguments go with a callable, not with a coroutine or awaitable")
    else:
        task.kind = AWAITABLE
        if is_coroutine(<object>work):
            claim_coroutine(<object>work)
            task.kind = COROUTINE
        set_work(task, here, work)
    return task


cdef void discard(work) noexcept:
    """Close a coroutine that has been refused, unless it is some task's."""
    try:
        if is_coroutine(work):
            claim_coroutine(work)
            work.close()
    except RuntimeError:
        pass


cdef inline void untrack(BaseTask task) noexcept:
    """First of all for a task that is to be launched: if it is then refused, it closes its coroutine."""
    capi.PyObject_GC_UnTrack(<void*>task)
    capi.allow_try_incref(<PyObject*>task)
    task.traits |= UNTRACKED


cdef int launch(BaseTask task, BaseQueue queue, Local here, int where, word* gate) except -1:
    """Register and queue a task. A gate that is not NULL refuses it once it is non-zero."""
    cdef PyObject* parent = here.step.spawned if here.step != NULL else NULL
    cdef bint admitted, urgent = False
    work = None
    cdef word phase = atomics.load_relaxed(&queue.scheduler.phase)
    if phase != OPEN:
        check_admission(queue.scheduler, here, phase)
    queue.accept(task)
    task.shard = <Shard>queue.shard(here.shard)
    if parent == NULL and here.guest is not None:
        guest = here.guest()
        parent = <PyObject*>guest if guest is not None else NULL
    elif parent != NULL:
        task.streak = (<BaseTask>parent).streak
    if gate == NULL:
        task.spawner = <uintptr_t>parent
    if queue.room is not None and not where & EXEMPT:
        take_room(queue, parent != NULL and (<BaseTask>parent).shard.queue is queue)
        task.traits |= COUNTED
    if queue.run != NULL:
        task.traits |= HELD
    else:
        urgent, work = task.traits & URGENT, work_of(task)  # now: once it is registered, shutdown may cancel it

    # Shutdown changes the phase and then takes each guard, so either it finds the task or this sees the change.
    sync.guard(&task.shard.lock)
    phase = atomics.load(&queue.scheduler.phase)
    admitted = admits(queue.scheduler, here, phase) and not (gate != NULL and atomics.load(gate))
    if admitted:
        if queue.run != NULL:
            keep(<PyObject*>task, here)
        if phase != OPEN:
            note_late_spawn(task, queue.scheduler, here, parent, phase)
        links.append(&task.shard.tasks, &task.registered)
    sync.unguard(&task.shard.lock)
    if not admitted:
        leave_room(task)
        check_admission(queue.scheduler, here, phase)
        raise RuntimeError("cannot schedule new futures after shutdown")
    if phase == ENDING or where & STILLBORN:
        cancel_unstarted(task)
    if queue.run == NULL:
        (<Engine>queue).submit_new(task, urgent, work)
    elif not queue.push(task, where):
        refuse_for_memory(task, where)
    return 0


cdef int refuse_for_memory(BaseTask task, int where) except -1:
    if not cancel_unstarted(task) and not is_done(task):
        enqueue(task, where)  # too late: another thread has claimed it
        return 0
    if state.pop(&task.state) == state.RELEASE:
        capi.decref(<PyObject*>task)
    raise MemoryError


cdef inline bint admits(Scheduler scheduler, Local here, word phase) noexcept:
    return phase <= DRAINING or phase != STOPPED and here.scheduler == <PyObject*>scheduler


cdef int check_admission(Scheduler scheduler, Local here, word phase) except -1:
    if not admits(scheduler, here, phase):
        raise RuntimeError("cannot spawn: the runtime has been shut down")
    return 0


cdef void note_late_spawn(BaseTask task, Scheduler scheduler, Local here, PyObject* parent, word phase) noexcept:
    cdef bint late = has(<BaseTask>parent, IN_BACKGROUND) if parent != NULL else False
    if late or here.scheduler != <PyObject*>scheduler:
        task.state |= state.LATE
    if not task.state & state.LATE or phase > CLOSED:
        atomics.add(&scheduler.late_spawns, 1)


cdef int take_room(BaseQueue queue, bint from_itself) except -1:
    if queue.room.take(from_itself):
        return 0
    if queue.when_full == REFUSE or queue.when_full == WAIT_UNLESS_ON_LOOP and running_loop() is not None:
        raise QueueFull(f"queue {queue.name!r} is full")
    block(new_acquire(queue.room, None), None)
    return 0


cdef inline Task spawn_on(
    PyObject* scheduler, Local here, PyObject** args, Py_ssize_t count, PyObject* names, int where
):
    """spawn, with its arguments as a vectorcall gives them."""
    if count == 0:
        raise TypeError("spawn() needs its work as the first, positional argument")
    cdef Task task = new_task(here, args[0], args + 1, count - 1)
    untrack(task)
    priority = queue = None
    for i in range(PyTuple_GET_SIZE(<object>names) if names != NULL else 0):
        keyword, value = <str>PyTuple_GET_ITEM(<object>names, i), <object>args[count + i]
        if keyword == "priority":
            priority = value
        elif keyword == "queue":
            queue = value
        elif keyword != "name":
            raise TypeError(f"spawn() takes no keyword {keyword!r}; pass the work's own with functools.partial")
        elif isinstance(value, str):
            if type(task.label) is tuple:
                task.work = <object>task.callee
            task.label = value
        elif value is not None:
            raise TypeError(f"name must be a str, not {type(value).__name__}")
    if priority is high_priority:
        task.traits |= URGENT
    if scheduler == NULL:
        scheduler = current_scheduler(here)
    launch(task, <BaseQueue>route(<Scheduler>scheduler, here, priority, queue), here, where, NULL)
    return task


cdef object spawn_function(PyObject* scheduler, PyObject** args, Py_ssize_t count, PyObject* names):
    return spawn_on(scheduler, local(), args, count, names, NEAR)


cdef const char* SPAWN_METHOD_DOC = b"""spawn($self, work, /, *args, priority=None, queue=None, name=None)
--

As fastq.spawn."""

capi.fast_function(Scheduler, "spawn", <void*>spawn_function, SPAWN_METHOD_DOC)
spawn = capi.fast_function("fastq", "spawn", <void*>spawn_function, b"""\
spawn(work, /, *args, priority=None, queue=None, name=None)
--

Run a coroutine, an awaitable, a Pollable, or a callable with args, on a worker. Returns its Task.""")


cdef Task spawn_call(BaseQueue queue, work, tuple args, bint urgent, int where):
    """For the core's own use: work with args, on a queue that is known."""
    cdef Local here = local()
    cdef Task task = new_task(here, <PyObject*>work, tuple_items(args), len(args))
    untrack(task)
    task.traits |= URGENT if urgent else 0
    launch(task, queue, here, where, NULL)
    return task


cdef inline Task spawn_item(item, Local here, PyObject* queue, Waiter* waiter, int where):
    """Spawn an awaitable. A waiter is in its list from the start."""
    cdef Task task = new_task(here, <PyObject*>item, NULL, 0)
    untrack(task)
    if waiter != NULL:
        task.state |= state.WAITED
        links.append(&task.waiters, &waiter.link)
    launch(task, <BaseQueue>queue, here, where, NULL)
    return task


cdef int check_items(tuple items, str function) except -1:
    for item in items:
        if not is_awaitable(item):
            for other in items:
                discard(other)
            hint = "; spawn it first" if callable(item) else "; unpack it with *" if isinstance(item, list) else ""
            raise TypeError(f"{function}() takes tasks and awaitables, not {type(item).__name__}{hint}")
    return 0


def spawn_inside(Scheduler scheduler not None, work):
    """Spawn clean-up work from any thread, as if one of the runtime's own tasks had."""
    cdef Local here = local()
    cdef PyObject* own = here.scheduler
    here.scheduler = <PyObject*>scheduler
    try:
        return spawn_call(<BaseQueue>route(scheduler, here, low_priority, None), work, (), False, EXEMPT)
    finally:
        here.scheduler = own
