"""The life of a backend's thread."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue

from fastq import _core
from fastq._errors import log_error
from fastq._platform import FREE_THREADED

# An idle thread first wakes after this many seconds, to free what other threads have dropped.
FIRST_REFCOUNT_MERGE = _core.FIRST_REFCOUNT_MERGE / 1e9 if FREE_THREADED else None


class BackendThread:
    """Runs `set_up` and then `serve`, which is to return once another thread has called `request_stop`.

    Each caller of `start` starts a thread, and the first of those to be set up serves. So a caller holds no lock, and a
    signal handler that interrupts it can spawn, and call `start` again.
    """

    def __init__(
        self, name: str, set_up: Callable[[], None], serve: Callable[[], None], request_stop: Callable[[], object]
    ) -> None:
        self._name = name
        self._set_up, self._serve, self._request_stop = set_up, serve, request_stop
        self._lock = threading.Lock()  # held during set-up
        self._setting_up: threading.Thread | None = None
        self.serving: threading.Thread | None = None
        self._stopped = False

    def start(self) -> None:
        """Return once the thread is set up, or raise what prevented that. A later call tries again."""
        if self.serving is not None:
            return
        if self._setting_up is not None and self._setting_up.ident == threading.get_ident():
            raise RuntimeError(f"{self._name} cannot spawn onto its own queue before it has started")
        outcome: SimpleQueue[BaseException | None] = SimpleQueue()
        _core.start_thread(self._name, partial(self._main, outcome))
        with _core.threading_unlocked():
            error = outcome.get()
        if error is not None:
            raise error

    def _main(self, outcome: SimpleQueue[BaseException | None]) -> None:
        try:
            serves = self._set_up_once()
        except BaseException as error:
            outcome.put(error)
            return
        outcome.put(None)
        if serves:
            if self._stopped:  # stop came too early to see this thread
                self._request_stop()
            self._serve()

    def _set_up_once(self) -> bool:
        with self._lock:
            if self._stopped:
                raise RuntimeError("the runtime has been shut down")
            if self.serving is not None:
                return False
            self._setting_up = threading.current_thread()
            try:
                self._set_up()
                self.serving = self._setting_up
            finally:
                self._setting_up = None
            return True

    def stop(self) -> None:
        self._stopped = True
        if self.serving is not None:
            self._request_stop()

    def join(self, deadline: _core.Deadline) -> None:
        thread = self._setting_up or self.serving
        if thread is not None and thread is not threading.current_thread():
            thread.join(deadline.remaining())
            if thread.is_alive():
                raise TimeoutError(f"thread {self._name} did not stop in time")


def keep_serving(queue: str, turn: Callable[[], object], is_over: Callable[[], bool]) -> None:
    """Take turns until it is over. One that raises, as when memory runs out, must not end the thread."""
    while not is_over():
        try:
            turn()
        except BaseException as error:
            log_error("the thread of queue %r met an error, and goes on", queue, error=error)
            time.sleep(_core.THREAD_RETRY / 1e9)


def stop_all(threads: Sequence[BackendThread], deadline: _core.Deadline) -> None:
    for thread in threads:
        thread.stop()
    for thread in threads:
        thread.join(deadline)
