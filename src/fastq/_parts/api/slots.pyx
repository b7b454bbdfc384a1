# Changes to the finished types that Cython cannot declare. This part comes last.
from cpython.object cimport PyObject, PyTypeObject, traverseproc, visitproc

cimport fastq._parts.platform.slots as slots

for _type in (Wait, *Wait.__subclasses__()):
    slots.set_await_slots(_type, <void*>wait_next, <void*>wait_send)
    slots.seal(_type)
slots.set_await_slots(Yield, <void*>yield_next, <void*>yield_send)

for _type in (
    BaseTask, JoinHandle, Task, NativeTask, CancelOnDrop, Runnable, Waker, LoopWaker, Callback, Timeout, Failure,
    SelectItem, LimitedTask, Alarm, ChunkFeed,
):
    slots.seal(_type)
for _type in (Task, Join, Gather, Sleep, Send, Recv, Acquire, EventWait, NextValue, Child):
    slots.pool(_type)
del _type

cdef traverseproc traverse_own_fields = (<PyTypeObject*>Polling).tp_traverse


cdef int traverse_polling(PyObject* polling, visitproc visit, void* argument) noexcept:
    """Other waits hide their waker from the GC. This one must not: a task that nobody can wake is garbage."""
    return visit(<PyObject*>(<Wait>polling).waker, argument) or traverse_own_fields(polling, visit, argument)


(<PyTypeObject*>Polling).tp_traverse = <traverseproc>traverse_polling
