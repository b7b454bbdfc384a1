# Making a task, and putting it in its queue.
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New
from libc.stdint cimport int64_t, uintptr_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.slots as slots
cimport fastq._parts.task.state as state
cimport fastq._parts.util.links as links
cimport fastq._parts.util.spin as spin
from fastq._parts.platform.atomics cimport word

from functools import partial

cdef enum:
    IN_BACKGROUND = state.DETACHED | state.CANCEL_ON_DROP | state.SPAWNED_LATE | state.BACKGROUND


cdef inline PyObject* reference_for_task(PyObject* value, ThreadLocal tls) noexcept:
    """A reference for a task to hold, of the kind that is cheapest for the thread that will drop it."""
    if tls.shares_references and not is_freed_by_spawner(value):
        capi.incref_shared(value)
    else:
        capi.incref(value)
    return value


cdef inline object label_of(PyObject* work):
    """A name for the work, or something that has one. It must not keep the work's arguments alive."""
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


cdef inline int set_work(BaseTask task, ThreadLocal tls, PyObject* work) except -1:
    task.state = state.NEW
    cdef PyObject* variables = current_variables(tls)
    if has_decimal(variables):
        set_variables(task, with_own_decimal(variables))
        capi.disown(task.context)
    else:
        task.context = reference_for_task(variables, tls)
    task.callee = work
    if task.kind <= CALL_TUPLE and capi.is_top_level_function(work):
        # Its tasks share one reference, since counting theirs would dirty a cache line that each call reads.
        if tls.last_function is None or PyTuple_GET_ITEM(tls.last_function, 0) != work:
            tls.last_function = (<object>work,)
        task.label = tls.last_function
        return 0
    task.label = label_of(work)
    task.work = <object>work
    if capi.FREE_THREADED and tls.shares_references:
        capi.incref_shared(work)  # in place of the reference that the assignment took
        capi.decref(work)
    return 0


cdef PyObject* pack(ThreadLocal tls, PyObject** args, Py_ssize_t count) except NULL:
    cdef PyObject* packed = new_reference(PyTuple_New(count))
    for i in range(count):
        capi.tuple_items(<object>packed)[i] = reference_for_task(args[i], tls)
    capi.disown(packed)
    return packed


cdef inline int set_call(BaseTask task, ThreadLocal tls, PyObject* work, PyObject** args, Py_ssize_t count) except -1:
    if count > CALL_2:
        task.args[0] = pack(tls, args, count)
    else:
        for i in range(count):
            task.args[i] = reference_for_task(args[i], tls)
    task.kind = min(count, CALL_TUPLE)
    return set_work(task, tls, work)


cdef inline Task blank_task(bint has_time_limit):
    if has_time_limit:
        return LimitedTask.__new__(LimitedTask)
    return Task.__new__(Task)


cdef inline Task new_task(ThreadLocal tls, PyObject* work, PyObject** args, Py_ssize_t count):
    return fill_task(Task.__new__(Task), tls, work, args, count)


cdef inline Task fill_task(Task task, ThreadLocal tls, PyObject* work, PyObject** args, Py_ssize_t count):
    if capi.PyFunction_Check(work) or not is_awaitable(<object>work):
        if not capi.PyCallable_Check(work):
            raise TypeError(f"expected a coroutine, an awaitable or a callable, not {type(<object>work).__name__}")
        set_call(task, tls, work, args, count)
    elif count:
        discard(<object>work)
        raise TypeError("arguments go with a callable, not with a coroutine or awaitable")
    else:
        task.kind = AWAITABLE
        if is_coroutine(<object>work):
            claim_coroutine(<object>work)
            task.kind = COROUTINE
        set_work(task, tls, work)
    return task


cdef inline void untrack(BaseTask task) noexcept:
    """Call first on a task that is to be launched. If it is then refused, freeing it closes its coroutine."""
    capi.PyObject_GC_UnTrack(<void*>task)
    capi.enable_try_incref(<PyObject*>task)
    task.flags |= UNTRACKED


cdef int launch(BaseTask task, RuntimeQueue queue, ThreadLocal tls, int where, word* closed) except -1:
    """Register and queue a task. If closed is not NULL, the task is refused once that is non-zero."""
    cdef PyObject* parent = spawned_task(tls)
    cdef bint admitted
    work = None
    cdef word phase = atomics.load_relaxed(&queue.runtime.phase)
    if phase != OPEN:
        check_admission(queue.runtime, tls, phase)
    queue.accept(task)
    task.shard = <Shard>queue.shard(tls.shard)
    if parent != NULL:
        task.lifo_polls = (<BaseTask>parent).lifo_polls
    elif tls.foreign_task is not None:
        foreign = tls.foreign_task()
        parent = <PyObject*>foreign if foreign is not None else NULL
    if not task.spawner:
        task.spawner = <uintptr_t>parent
    if queue.capacity is not None and not where & OVER_CAPACITY:
        queue.take_capacity(parent != NULL and (<BaseTask>parent).shard.queue is queue)
        task.flags |= COUNTED
    if queue.run_queue != NULL:
        task.flags |= QUEUE_OWNED
    else:
        work = work_of(task)  # now, since once the task is registered shutdown may cancel it, which drops its work

    # Shutdown changes the phase and then takes each shard's lock, so either it finds the task or this sees the change.
    spin.lock_object(&task.shard.lock)
    phase = atomics.load(&queue.runtime.phase)
    admitted = admits(queue.runtime, tls, phase) and not (closed != NULL and atomics.load(closed))
    if admitted:
        if task.flags & QUEUE_OWNED:
            reference_for_task(<PyObject*>task, tls)
        if phase != OPEN:
            note_late_spawn(task, queue.runtime, tls, parent, phase)
        links.append(&task.shard.tasks, &task.registered)
    spin.unlock_object(&task.shard.lock)
    if not admitted:
        release_capacity(task)
        check_admission(queue.runtime, tls, phase)
        raise RuntimeError("cannot schedule new futures after shutdown")
    if phase == ENDING or where & PRE_CANCELLED:
        cancel_unstarted(task)
    if not queue.push_new(task, where, work):
        refuse_for_memory(task, where)
    return 0


cdef int refuse_for_memory(BaseTask task, int where) except -1:
    if not cancel_unstarted(task) and not is_done(task):
        enqueue(task, where)  # too late: another thread has claimed it
        return 0
    if state.pop(&task.state) == state.RELEASE:
        capi.decref(<PyObject*>task)
    raise MemoryError


cdef inline bint admits(RuntimeCore runtime, ThreadLocal tls, word phase) noexcept:
    """Any thread may spawn until the runtime is CLOSED, and its own threads until it has STOPPED."""
    return phase <= DRAINING or phase != STOPPED and tls.runtime == <PyObject*>runtime


cdef int check_admission(RuntimeCore runtime, ThreadLocal tls, word phase) except -1:
    if not admits(runtime, tls, phase):
        raise RuntimeError("cannot spawn: the runtime has been shut down")
    return 0


cdef void note_late_spawn(BaseTask task, RuntimeCore runtime, ThreadLocal tls, PyObject* parent, word phase) noexcept:
    """Call for a task that is spawned after shutdown has begun, before another thread can see it."""
    # Shutdown must not wait for work from outside or from the background, of which there may be no end.
    cdef bint from_background = parent != NULL and has(<BaseTask>parent, IN_BACKGROUND)
    cdef bint is_late = from_background or tls.runtime != <PyObject*>runtime
    if is_late:
        task.state |= state.SPAWNED_LATE
    # Make shutdown look again if it needs this task: any task once it is cancelling, and until then a foreground one.
    if not is_late or phase > CLOSED:
        atomics.add(&runtime.late_spawns, 1)


cdef inline Task spawn_on(
    PyObject* runtime, ThreadLocal tls, PyObject** args, Py_ssize_t count, PyObject* names, int where
):
    """spawn, with its arguments as a vectorcall gives them."""
    if count == 0:
        raise TypeError("spawn() needs its work as the first, positional argument")
    priority = queue = time_limit = None
    for i in range(PyTuple_GET_SIZE(<object>names) if names != NULL else 0):
        if <str>PyTuple_GET_ITEM(<object>names, i) == "time_limit":
            time_limit = <object>args[count + i]
    cdef Task task = fill_task(blank_task(time_limit is not None), tls, args[0], args + 1, count - 1)
    untrack(task)
    if time_limit is not None:
        (<LimitedTask>task).time_limit = checked_limit(time_limit)
    for i in range(PyTuple_GET_SIZE(<object>names) if names != NULL else 0):
        keyword, value = <str>PyTuple_GET_ITEM(<object>names, i), <object>args[count + i]
        if keyword == "priority":
            priority = value
        elif keyword == "queue":
            queue = value
        elif keyword == "time_limit":
            pass
        elif keyword != "name":
            raise TypeError(f"spawn() takes no keyword {keyword!r}; pass the work's own with functools.partial")
        elif isinstance(value, str):
            if type(task.label) is tuple:
                task.work = <object>task.callee
            task.label = value
        elif value is not None:
            raise TypeError(f"name must be a str, not {type(value).__name__}")
    if priority is high_priority:
        task.flags |= HIGH_PRIORITY
    if runtime == NULL:
        runtime = runtime_for(tls)
    launch(task, <RuntimeQueue>route(<RuntimeCore>runtime, tls, priority, queue), tls, where, NULL)
    return task


cdef object spawn_function(PyObject* _module, PyObject** args, Py_ssize_t count, PyObject* names):
    return spawn_on(NULL, thread_local(), args, count, names, LIFO)


cdef object spawn_method(RuntimeHandle handle, PyObject** args, Py_ssize_t count, PyObject* names):
    if handle._inner is None:
        raise RuntimeError("this Runtime has not been initialized")
    return spawn_on(<PyObject*>handle._inner, thread_local(), args, count, names, LIFO)


cdef const char* SPAWN_METHOD_DOC = b"""\
spawn($self, work, /, *args, priority=None, queue=None, name=None, time_limit=None)
--

As fastq.spawn."""

slots.fast_function(RuntimeHandle, "spawn", <void*>spawn_method, SPAWN_METHOD_DOC)
spawn = slots.fast_function("fastq", "spawn", <void*>spawn_function, b"""\
spawn(work, /, *args, priority=None, queue=None, name=None, time_limit=None)
--

Run a coroutine, an awaitable, a Pollable, or a callable with args, on a worker. Returns its Task.""")


cdef Task spawn_call(RuntimeQueue queue, work, tuple args, bint is_high, int where, int64_t time_limit=0):
    """For the core's own use: work with args, on a queue that is known."""
    cdef ThreadLocal tls = thread_local()
    cdef Task task = fill_task(blank_task(time_limit != 0), tls, <PyObject*>work, capi.tuple_items(args), len(args))
    untrack(task)
    if time_limit:
        (<LimitedTask>task).time_limit = time_limit
    task.flags |= HIGH_PRIORITY if is_high else 0
    launch(task, queue, tls, where, NULL)
    return task


cdef inline Task spawn_item(item, ThreadLocal tls, PyObject* queue, Waiter* waiter, int where):
    """Spawn an awaitable. A waiter, whose waker must be set, is in the task's list from the start."""
    cdef Task task = new_task(tls, <PyObject*>item, NULL, 0)
    untrack(task)
    if waiter != NULL:
        task.state |= state.WAITED
        add_waiter(&task.waiters, waiter, waiter.waker, False)
    launch(task, <RuntimeQueue>queue, tls, where, NULL)
    return task


cdef int check_items(tuple items, str function) except -1:
    for item in items:
        if not is_awaitable(item):
            for other in items:
                discard(other)
            hint = "; spawn it first" if callable(item) else "; unpack it with *" if isinstance(item, list) else ""
            raise TypeError(f"{function}() takes tasks and awaitables, not {type(item).__name__}{hint}")
    return 0


def spawn_inside(RuntimeCore runtime not None, work):
    """Spawn clean-up work from any thread, as if one of the runtime's own tasks had."""
    cdef ThreadLocal tls = thread_local()
    cdef PyObject* own = tls.runtime
    tls.runtime = <PyObject*>runtime
    try:
        return spawn_call(<RuntimeQueue>route(runtime, tls, low_priority, None), work, (), False, OVER_CAPACITY)
    finally:
        tls.runtime = own
