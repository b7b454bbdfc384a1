# Telling tracers about each step.
from libc.stdint cimport int64_t

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
from fastq._parts.platform.atomics cimport word

cdef word tracing = False
cdef list tracers = []


cdef inline int64_t trace_start() noexcept nogil:
    """The time, or 0 if nothing is tracing."""
    return os.now() if atomics.load_relaxed(&tracing) else 0


cdef void record_step(BaseTask task, int64_t start, int64_t end, int64_t thread, str track=None) noexcept:
    for tracer in tracers[:]:
        call_logged(tracer, (label_text(task.label), queue_of(task).name, start, end, thread, track))


def is_tracing():
    return atomics.load_relaxed(&tracing) != 0


def set_tracers(new):
    """Each is called with the (name, queue, start, end, thread, track) of every step. Only a process has a track."""
    tracers[:] = new
    atomics.store(&tracing, len(new))
