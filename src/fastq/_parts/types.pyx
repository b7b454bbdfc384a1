# Adjustments that Cython cannot declare. Uses every part.
cimport fastq._parts.capi as capi

for _type in (Wait, *Wait.__subclasses__()):
    capi.set_await_slots(_type, <void*>wait_next, <void*>wait_send)
    capi.seal(_type)
capi.set_await_slots(Yield, <void*>yield_next, <void*>yield_send)

for _type in (BaseTask, Task, NativeTask, CancelOnDrop, Runnable, Waker, LoopWaker, Inbox, Callback, Timeout, Failure):
    capi.seal(_type)
for _type in (Task, Join, Gather, Sleep, Send, Recv, Acquire, EventWait, NextValue, Member):
    capi.pool(_type)
del _type
