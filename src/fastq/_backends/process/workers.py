"""Starting a worker process, and learning of its end."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence

import _fastq_worker
from _fastq_worker import platform
from _fastq_worker._memory import MemoryFile
from _fastq_worker.unpickling import MIN_LARGE_BYTES
from fastq import _core, _platform

PACKAGES = os.path.dirname(os.path.dirname(_fastq_worker.__file__))
# It finds the very package that the parent has, and leaves no name behind in __main__.
BOOTSTRAP = f"""
__import__("sys").path.insert(0, {PACKAGES!r})
__import__("_fastq_worker")
__import__("sys").path.pop(0)
__import__("_fastq_worker.main").main.main()
"""


class WorkerProcess:
    """A thread of its own starts it and waits for it. The process cannot outlive that thread."""

    def __init__(self, index: int, name: str) -> None:
        self.index, self.name = index, name
        self.kept: object = None  # the snapshots that it starts from, until it is ready
        self.is_ready = False
        self.file: MemoryFile | None = None  # for its results
        self.has_large_results = False  # since the last sweep
        self.mapped: dict[int, tuple[_core.Extent | None, int]] = {}  # by location, with how many mappings it has
        self.sweep: _core.Extent | None = None  # the last that it was asked for, which it may not have read yet,
        self.swept: tuple[object, ...] | None = None  # and the state of things then
        self.failure: BaseException | None = None  # why it could not start
        self._process: subprocess.Popen[bytes] | None = None
        self._is_doomed = False

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    @property
    def exitcode(self) -> int:
        return self._process.returncode if self._process else 0

    def start(
        self, files: Sequence[int], inherited: Sequence[int], numbers: Sequence[int], variables: dict[str, str],
        on_end: Callable[[], None],
    ) -> None:
        """on_end is called once, on any thread, also if it fails to start."""

        def run() -> None:
            try:
                files_used = [*files, file]
                arguments = map(str, [os.getpid(), self.index, *files_used, *numbers])
                flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
                _platform.block_signals(platform.GROUP_SIGNALS)  # in the process too, until it has its handlers
                self._process = subprocess.Popen(
                    [sys.executable, *flags, "-P", "-c", BOOTSTRAP, *arguments],
                    stdin=subprocess.DEVNULL, pass_fds=[*files_used, *inherited], env=variables,
                )  # fmt: skip
                if self._is_doomed:
                    self.kill()
                self._process.wait()
            except BaseException as error:
                self.failure = error
            finally:
                on_end()

        try:
            self.file = MemoryFile(file := _core.memory_file())
            _core.start_thread(None, run)
        except Exception as error:
            self.failure = error
            on_end()

    def read(self, offset: int) -> memoryview:
        assert self.file
        message = self.file.read(offset)
        self.has_large_results |= offset + len(message) >= MIN_LARGE_BYTES
        return message

    def interrupt(self) -> None:
        if self._process:
            self._process.send_signal(platform.INTERRUPT)

    def kill(self) -> None:
        self._is_doomed = True
        if self._process:
            self._process.kill()

    def close(self) -> None:
        self.mapped.clear()
        file, self.file = self.file, None
        if file:
            os.close(file.descriptor)
