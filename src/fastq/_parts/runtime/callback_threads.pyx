# Threads that make calls on behalf of the timer driver, which must not wait for a user's code.
#
# One is enough while the calls are quick. The driver starts another whenever none has been taken for a while.
cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.platform.os as os
cimport fastq._parts.tuning as tuning
cimport fastq._parts.util.parker as parker
from fastq._parts.platform.atomics cimport word

from queue import Empty, SimpleQueue

cdef object waiting_calls = SimpleQueue()
cdef word callback_threads = 0
cdef word call_taken_at = 0


cdef inline bint is_timer_driver() except -1:
    return thread_local().before_blocking is not None


cdef int call_off_driver(function, argument) except -1:
    """For the timer driver."""
    if waiting_calls.empty():
        atomics.store(&call_taken_at, os.now())
    waiting_calls.put((function, argument))
    return 0


cdef void tend_callback_threads() noexcept:
    """The driver calls this before it parks, and again soon for as long as any call waits."""
    if waiting_calls.empty():
        return
    parker.unpark_at(&driver, os.now() + tuning.CALLBACK_STALL)
    if not atomics.load(&callback_threads) or os.now() - atomics.load(&call_taken_at) > tuning.CALLBACK_STALL:
        atomics.store(&call_taken_at, os.now())
        try:
            start_thread(None, make_calls)
        except Exception:
            pass  # it tries again next time


cdef void make_calls() except *:
    atomics.add(&callback_threads, 1)
    try:
        while True:
            function, argument = waiting_calls.get(timeout=tuning.DRIVER_KEEP_ALIVE / 1e9)
            atomics.store(&call_taken_at, os.now())
            call_logged(function, argument)
            function = argument = None
    except Empty:
        atomics.add(&callback_threads, -1)
