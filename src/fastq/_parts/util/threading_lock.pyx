# Waiting inside a signal handler that has interrupted the threading module.
#
# The interrupted code holds the lock that every thread needs to start and to end. Its tables are whole between two
# bytecodes, which is where a handler runs, so the lock can be released for the wait, as a Condition would do.
cimport cython

import threading
from _thread import RLock


@cython.final
cdef class threading_unlocked:
    """A block in which the calling thread does not hold threading's lock."""

    cdef object held

    def __enter__(self):
        # gevent puts a plain lock in its place.
        if type(threading._active_limbo_lock) is RLock and threading._active_limbo_lock._is_owned():
            self.held = threading._active_limbo_lock._release_save()

    def __exit__(self, _kind, _error, _traceback):
        if self.held is not None:
            threading._active_limbo_lock._acquire_restore(self.held)
