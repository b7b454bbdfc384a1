"""The life of a backend's thread."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from fastq import _core
from fastq._platform import FREE_THREADED

# An idle thread first wakes after this many seconds, to free what other threads have dropped.
FIRST_REFCOUNT_MERGE = _core.FIRST_REFCOUNT_MERGE / 1e9 if FREE_THREADED else None


class BackendThread:
    """Runs `set_up` and then `serve`, which is to return once another thread has called `request_stop`."""

    def __init__(
        self, name: str, set_up: Callable[[], None], serve: Callable[[], None], request_stop: Callable[[], object]
    ) -> None:
        self._name = name
        self._set_up, self._serve, self._request_stop = set_up, serve, request_stop
        self._lock = threading.Lock()  # for the rest
        self._ready: Future[threading.Thread] | None = None
        self._stopped = False

    def start(self) -> None:
        """Return once the thread is set up, or raise what prevented that. A later call tries again."""
        with self._lock:
            if self._stopped:
                raise RuntimeError("the runtime has been shut down")
            ready = self._ready
            if ready is None or _has_failed(ready):
                ready = Future()
                main = partial(self._main, ready)
                self._ready = ready  # no signal is handled between this and the start, which always settles it
                _core.start_thread(self._name, main, ready.cancel)
        ready.result()

    def _main(self, ready: Future[threading.Thread]) -> None:
        try:
            self._set_up()
        except BaseException as error:
            ready.set_exception(error)
        else:
            ready.set_result(threading.current_thread())
            self._serve()

    def stop(self) -> None:
        with self._lock:
            ready = None if self._stopped else self._ready
            self._stopped = True
        if ready is not None:
            ready.add_done_callback(lambda ready: _has_failed(ready) or self._request_stop())

    def join(self, deadline: _core.Deadline) -> None:
        ready = self._ready
        if ready is None or ready.cancelled() or ready.exception(deadline.remaining()) is not None:
            return
        if (thread := ready.result()) is not threading.current_thread():
            thread.join(deadline.remaining())
            if thread.is_alive():
                raise TimeoutError(f"thread {self._name} did not stop in time")


def _has_failed(ready: Future[threading.Thread]) -> bool:
    return ready.done() and (ready.cancelled() or ready.exception() is not None)


def stop_all(threads: Sequence[BackendThread], deadline: _core.Deadline) -> None:
    for thread in threads:
        thread.stop()
    for thread in threads:
        thread.join(deadline)
