# A limit on the time from a task's start. A process queue keeps its own, as only it knows when calls start.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport fastq._parts.platform.capi as capi
cimport fastq._parts.platform.os as os
cimport fastq._parts.task.state as state

from fastq._errors import TaskTimeout


cdef int64_t checked_limit(seconds) except -1:
    if isinstance(seconds, bool) or not hasattr(type(seconds), "__float__"):
        raise TypeError(f"time_limit must be a number of seconds, not {type(seconds).__name__}")
    if nanoseconds(seconds) == 0:
        raise ValueError(f"time_limit must be positive, got {seconds}")
    return min(nanoseconds(seconds), os.FOREVER // 2)


cdef object timed_out(BaseTask task, int64_t time_limit, cancellation):
    """The cancellation's traceback shows where the task was."""
    error = TaskTimeout(f"task {label_text(task.label)!r} ran past its time limit of {time_limit / 1e9:.6g} s")
    error.__cause__ = cancellation
    return error


@cython.final
@cython.no_gc_clear
cdef class LimitedTask(Task):
    cdef int64_t time_limit
    cdef bint has_timed_out

    cdef void on_start(self) noexcept:
        cdef Alarm alarm = Alarm.__new__(Alarm)
        alarm.task = self
        capi.enable_try_incref(<PyObject*>alarm)
        add_callback(self, alarm.stop, None, None, True)  # which keeps the alarm alive
        add_timer(&alarm.timer, timer_now() + self.time_limit, alarm)

    cdef object failure_for(self, error):
        failure = Task.failure_for(self, error)
        if failure is None and self.has_timed_out:
            return new_failure(timed_out(self, self.time_limit, error), self)
        return failure


@cython.final
@cython.no_gc
cdef class Alarm(Wakeable):
    cdef LimitedTask task
    cdef Timer timer

    cdef void wake(self) noexcept:
        self.task.has_timed_out = not has(self.task, state.CANCEL)
        force_task(self.task, 0)

    def stop(self, _):
        remove_timer(&self.timer)
