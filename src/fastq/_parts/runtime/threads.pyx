# The one way in which fastq starts a thread.
cimport cython

cimport fastq._parts.platform.atomics as atomics
cimport fastq._parts.util.parker as parker

import _thread
import threading
from collections import deque as Deque
from contextvars import Context
from types import BuiltinFunctionType

cdef object thread_requests = Deque()  # for the timer driver


@cython.final
cdef class ThreadRequest:
    cdef object name, main, on_failure, error, done

    def fulfil(self):
        try:
            if self.name is None:
                _thread.start_new_thread(self.main, ())
            else:
                Context().run(threading.Thread(target=self.main, name=self.name, daemon=True).start)
        except BaseException as error:
            self.error = error
            if self.on_failure is not None:
                self.on_failure()
        finally:
            self.done.release()


def start_thread(name, main, on_failure=None):
    """Run main() on a new daemon thread, in an empty context. If it cannot start, call on_failure() and raise.

    Exactly one of the two is called, even if Ctrl-C interrupts this. With no name, threading does not list it.
    """
    cdef ThreadRequest request = None
    cdef bint is_direct = False
    try:  # others may count on the thread already, so no signal handler may run yet
        request = ThreadRequest.__new__(ThreadRequest)
        request.name, request.main, request.on_failure = name, main, on_failure
        if type(_thread.get_ident) is not BuiltinFunctionType:
            raise RuntimeError("fastq needs real threads, and gevent or eventlet has replaced them with greenlets; "
                               "use monkey.patch_all(thread=False)")
        request.done = _thread.allocate_lock()
        request.done.acquire()
        if name is None:
            request.fulfil()
        elif thread_local().is_niced and atomics.load(&driver_runs):  # the new thread would inherit that
            thread_requests.append(request)
            parker.unpark_at(&driver, 0)
        elif is_main_thread():
            # Thread.start is Python code, so a signal handler could interrupt it, and then wait for this very thread.
            _thread.start_new_thread(request.fulfil, ())
        else:
            is_direct = True
    except BaseException:
        if on_failure is not None:
            on_failure()
        raise
    if is_direct:
        request.fulfil()
    with threading_unlocked():
        request.done.acquire()
    if request.error is not None:
        try:
            raise request.error
        finally:
            request.error = None


cdef void fulfil_thread_requests() noexcept:
    while thread_requests:
        thread_requests.popleft().fulfil()
