"""The error for a call whose worker died. It has its own module because its base class is slow to import."""

import signal
from concurrent.futures.process import BrokenProcessPool


class WorkerDied(BrokenProcessPool):
    """The worker process ended while it ran this task. A negative `exitcode` is the signal that killed it."""

    __module__ = "fastq"

    def __init__(self, message: str, exitcode: int | None = None) -> None:
        super().__init__(message)
        self.exitcode = exitcode


def how(exitcode: int) -> str:
    if exitcode >= 0:
        return f"exited with status {exitcode}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-exitcode, f'signal {-exitcode}')}"
