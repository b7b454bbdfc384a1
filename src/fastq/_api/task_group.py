"""TaskGroup: tasks that do not outlive a block."""

import asyncio
import sys
from asyncio import CancelledError
from contextlib import nullcontext
from types import TracebackType
from typing import Self

from fastq import _core
from fastq._errors import is_interrupt, is_second_interrupt, log_error


class TaskGroup(_core.TaskGroupCore):
    """Use with `with` or `async with`. The first failure cancels the others; failures come as an ExceptionGroup."""

    def __enter__(self) -> Self:
        self._enter(False)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._leave()
        try:
            self._wait(error)
        except BaseException as interruption:
            try:
                self._wait(interruption)
            finally:
                self._log_errors()
            raise
        self._raise_errors(error)

    def _wait(self, error: BaseException | None) -> None:
        """The first Ctrl-C waits for running calls, which may use what the block has open. The second abandons them."""
        if error is not None:
            self._abort()
        if isinstance(error, KeyboardInterrupt):
            self._force()
        if not is_second_interrupt(error):
            self._run_inline()
            self._finished.wait_blocking()

    async def __aenter__(self) -> Self:
        self._enter(True)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        cancelled_itself = self._leave()
        cancellation = error if isinstance(error, CancelledError) and not cancelled_itself else None
        if error is not None:
            self._abort()
        if is_interrupt(error):
            self._force()
        if isinstance(error, GeneratorExit) and self._is_in_select():
            return self._log_errors()  # its select has been closed, so it cannot wait
        while not self._finished.is_set():
            try:
                with (cancellation and _core.shield_from_anyio()) or nullcontext():
                    await self._finished.wait()
            except CancelledError as again:
                if cancellation is not None and (loop := asyncio._get_running_loop()):
                    loop.call_soon(self._abandon_if_interrupted)
                cancellation = again
                self._abort()
                if is_interrupt(again):
                    self._force()
        if cancellation is not None:
            if not self._errors:
                raise cancellation
            self._cancel_again()
        self._raise_errors(error)

    def _abandon_if_interrupted(self) -> None:
        """asyncio.run turns the first Ctrl-C into a cancellation. It raises the second, and cancels again meanwhile."""
        if isinstance(interrupt := sys.exception(), KeyboardInterrupt):
            interrupt.__context__ = interrupt.__context__ or KeyboardInterrupt()  # so that exit does not wait either
            self._finished.set()

    def _raise_errors(self, error: BaseException | None) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
            return self._log_errors()
        errors = self._errors.copy()
        self._errors.clear()
        if not (error is None or isinstance(error, CancelledError) or any(error is other for other in errors)):
            errors.append(error)
        if errors:
            raise BaseExceptionGroup("unhandled errors in a TaskGroup", errors) from None

    def _log_errors(self) -> None:
        for error in self._errors:
            log_error("a task failed while its TaskGroup was being interrupted", error=error)
