# Steps and callbacks that run inside one another on one thread.
#
# With greenlets, steps on a thread need not end in the order in which they began. Each greenlet has its own current
# context, though, and each step enters a context of its own. So the contexts show which step the running code is in.
from cpython.object cimport PyObject

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.tuning as tuning

ctypedef void (*Action)(object) noexcept


cdef inline StepFrame* current_step(ThreadLocal tls) noexcept:
    """The innermost step that the running code is inside, or NULL."""
    if tls.frames == NULL or tls.frames.context == capi.context_of(tls.thread_state):
        return tls.frames
    return find_step(tls)


cdef StepFrame* find_step(ThreadLocal tls) noexcept:
    cdef PyObject* context = capi.current_context()
    cdef StepFrame* frame
    while context != NULL:
        frame = tls.frames
        while frame != NULL and frame.context != context:
            frame = frame.next
        if frame != NULL:
            return frame
        context = capi.outer_context(context)
    return NULL


cdef inline PyObject* spawned_task(ThreadLocal tls) noexcept:
    """The innermost task of a runtime that the running code is inside, or NULL. Borrowed."""
    cdef StepFrame* frame = current_step(tls)
    return frame.spawned if frame != NULL else NULL


cdef inline StepFrame* push_frame(ThreadLocal tls, PyObject* task, bint is_spawned) except NULL:
    """The caller fills in the context."""
    cdef StepFrame* outer = current_step(tls)
    cdef StepFrame* frame = tls.free_frames if tls.free_frames != NULL else <StepFrame*>allocate(sizeof(StepFrame))
    tls.free_frames = frame.next
    frame.task, frame.context, frame.next, frame.depth = task, NULL, tls.frames, 0
    frame.spawned = task if is_spawned else NULL
    if outer != NULL:
        frame.depth = outer.depth + 1
        if not is_spawned and outer.spawned != NULL:
            frame.spawned = new_reference(<object>outer.spawned)  # a greenlet may make this step outlast that one
    tls.frames = frame
    return frame


cdef inline void pop_frame(ThreadLocal tls, StepFrame* frame) noexcept:
    cdef StepFrame** link = &tls.frames
    while link[0] != frame:
        link = &link[0].next
    link[0] = frame.next
    frame.next, tls.free_frames = tls.free_frames, frame
    if frame.spawned != frame.task:
        capi.xdecref(frame.spawned)


cdef int call_without_recursion(Action action, argument) except -1:
    """For an action that may lead to another, without end. Past some depth they wait for the one in progress."""
    cdef ThreadLocal tls = thread_local()
    tls.put_off.append((<size_t><void*>action, argument))
    if tls.nesting < tuning.MAX_NESTING:
        tls.nesting += 1
        while tls.put_off:
            address, argument = tls.put_off.pop(0)
            (<Action><void*><size_t>address)(argument)
        tls.nesting -= 1
    return 0
