"""The life of an engine's thread."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import Context

# Without a GIL, an object that one thread made and another dropped is freed only when its maker next runs. So an
# engine's thread that has gone idle wakes after this many seconds, then after twice as many, and so on.
FIRST_TIDY = 0.01 if "t" in sys.abiflags else None


class EngineThread:
    """Runs `set_up` and then `serve`, which is to return once another thread has called `dismiss`."""

    def __init__(
        self, name: str, set_up: Callable[[], None], serve: Callable[[], None], dismiss: Callable[[], None]
    ) -> None:
        self._name = name
        self._set_up, self._serve, self._dismiss = set_up, serve, dismiss
        self._lock = threading.Lock()  # guards the rest
        self._thread: threading.Thread | None = None
        self._ready: Future[None] | None = None
        self._stopped = False

    def start(self) -> None:
        """Return once the thread is set up, or raise what prevented that. A later call tries again."""
        with self._lock:
            if self._stopped:
                raise RuntimeError("the runtime has been shut down")
            ready = self._ready
            if ready is None or _came_to_nothing(ready):
                ready = self._ready = Future()
                try:
                    self._thread = threading.Thread(target=self._main, args=(ready,), name=self._name, daemon=True)
                    Context().run(self._thread.start)  # or it might keep the first spawner's variables alive
                except BaseException:
                    ready.cancel()  # after Ctrl-C the thread may or may not exist: this settles it
                    raise
        ready.result()

    def _main(self, ready: Future[None]) -> None:
        if not ready.set_running_or_notify_cancel():
            return
        try:
            self._set_up()
        except BaseException as error:
            ready.set_exception(error)
        else:
            ready.set_result(None)
            self._serve()

    def ask_to_stop(self) -> None:
        with self._lock:
            ready = None if self._stopped else self._ready
            self._stopped = True
        if ready is not None:
            ready.add_done_callback(lambda ready: _came_to_nothing(ready) or self._dismiss())

    def join(self, deadline: float | None) -> None:
        thread = self._thread
        if thread is None or thread is threading.current_thread() or not thread.is_alive():
            return
        thread.join(None if deadline is None else min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
        if thread.is_alive():
            raise TimeoutError(f"thread {self._name} did not stop in time")


def _came_to_nothing(ready: Future[None]) -> bool:
    return ready.done() and (ready.cancelled() or ready.exception() is not None)


def stop_all(threads: Sequence[EngineThread], timeout: float | None) -> None:
    deadline = None if timeout is None else time.monotonic() + timeout
    for thread in threads:
        thread.ask_to_stop()
    for thread in threads:
        thread.join(deadline)
