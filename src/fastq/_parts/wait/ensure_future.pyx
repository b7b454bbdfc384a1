# Passing on a cancellation that asyncio would drop.
#
# wait_for, gather and ensure_future wrap a task in a coroutine that awaits it. If that wrapper is cancelled before its
# first step, as by wait_for(task, 0), it never reaches the await, and the task would run on. The one thing that asyncio
# does with the task first is to ask whether it is a future. A future belongs to one loop, and a coroutine is refused by
# asyncio.wait, so the task is neither. It takes the question as its cue to look at the wrapper two turns later.
cimport fastq._parts.task.state as state

import asyncio
import sys


cdef int watch_for_wrapper(BaseTask task) except -1:
    loop = running_loop()
    frame = sys._getframe().f_back if loop is not None and not is_done(task) else None  # the caller of isfuture
    if frame is not None and frame.f_globals is vars(asyncio.tasks) and frame.f_code.co_name.endswith("ensure_future"):
        loop.call_soon(loop.call_soon, cancel_if_wrapper_ended, task, frame)
    return 0


def cancel_if_wrapper_ended(BaseTask task not None, frame):
    wrapper = frame.f_locals.get("coro_or_future")
    if getattr(wrapper, "cr_frame", True) is None or getattr(wrapper, "gi_frame", True) is None:
        cancel_task(task, state.CANCEL)
