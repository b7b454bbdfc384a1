"""TaskGroup: tasks that do not outlive a block."""

from asyncio import CancelledError
from types import TracebackType
from typing import Self

from fastq import _core
from fastq._errors import log_error

INTERRUPT_GRACE = _core.INTERRUPT_GRACE / 1e9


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
            if error is not None:
                self._abort()
            self._run_inline()
            self._finished.wait_blocking(INTERRUPT_GRACE if isinstance(error, KeyboardInterrupt) else None)
        except BaseException:
            self._abort()
            self._finished.wait_blocking(INTERRUPT_GRACE)
            self._log_errors()
            raise
        self._raise_errors(error)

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
        if isinstance(error, GeneratorExit) and self._is_in_select():
            return self._log_errors()  # a loser is closed, and cannot wait
        while not self._finished.is_set():
            try:
                await self._finished.wait()
            except CancelledError as again:
                cancellation = again
                self._abort()
        if cancellation is not None:
            if not self._errors:
                raise cancellation
            self._cancel_again()
        self._raise_errors(error)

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
