"""trace: each step of each task, in the Trace Event format."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import TextIO

from fastq import _core, _platform

_tracers: list[_Tracer] = []
_lock = threading.Lock()


class _Tracer:
    """Writes each event as it comes, so that memory does not grow."""

    def __init__(self, file: TextIO) -> None:
        from json import dumps  # which most programs that import fastq do not need

        self.file, self.dumps = file, dumps
        self.lock = threading.RLock()
        self.pid = os.getpid()
        self.threads: set[int] = set()
        self.error: OSError | None = None
        self.write('{"traceEvents":[\n' + self.metadata("process_name", 0, "fastq"))

    def __call__(self, step: tuple[str, str | None, int, int, int, str | None]) -> None:
        name, queue, start, end, thread, track = step
        if thread not in self.threads:
            self.threads.add(thread)
            known = {each.native_id: each.name for each in threading.enumerate()}
            self.write(",\n" + self.metadata("thread_name", thread, track or known.get(thread, str(thread))))
        self.write(
            f',\n{{"ph":"X","name":{self.dumps(name)},"cat":{self.dumps(queue or "")},'
            f'"ts":{start / 1e3:.3f},"dur":{(end - start) / 1e3:.3f},"pid":{self.pid},"tid":{thread}}}'
        )

    def metadata(self, kind: str, thread: int, name: str) -> str:
        return self.dumps({"ph": "M", "name": kind, "pid": self.pid, "tid": thread, "args": {"name": name}})

    def write(self, text: str) -> None:
        with self.lock:
            try:
                if not self.file.closed and not self.error:
                    self.file.write(text)
            except OSError as error:
                self.error = error

    def finish(self) -> None:
        with self.lock, self.file:
            self.write("\n]}\n")
        if self.error:
            raise self.error


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record each step of each task, in every runtime, to a file that Perfetto opens."""
    tracer = _Tracer(open(path, "w", encoding="ascii"))  # noqa: SIM115 - finish closes it
    with _lock:
        _tracers.append(tracer)
        _core.set_tracers(_tracers)
    try:
        yield
    finally:
        if tracer.pid == os.getpid():
            with _lock:
                _tracers.remove(tracer)
                _core.set_tracers(_tracers)
            tracer.finish()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    for tracer in _tracers:  # what it has buffered is the parent's to write
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), tracer.file.fileno())
    _tracers.clear()
    _core.set_tracers(_tracers)


_platform.after_fork_in_child(_after_fork)
