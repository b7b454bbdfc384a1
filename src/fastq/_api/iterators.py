"""as_completed and interval."""

import math
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from fastq import _core
from fastq._errors import ChannelClosed


class as_completed[H: _core.Task[Any] | _core.CancelOnDrop[Any]]:
    """Yields the tasks as they finish, with `for` or `async for`. TimeoutError comes `timeout` after this call."""

    def __init__(self, tasks: Iterable[H], timeout: float | None = None) -> None:
        self._watches: dict[H, Any] = {}
        self._deadline = _core.Deadline(timeout)
        self._finished: _core.Channel[H] = _core.Channel()
        for task in tasks:
            if task not in self._watches:
                self._watches[task] = _core.when_done(task, self._finished.send_nowait)

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(f"{len(self._watches)} tasks are unfinished")

    def _yield(self, task: H) -> H:
        del self._watches[task]
        if not self._watches:
            self._finished.close()  # for any other consumer
        return task

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> H:
        if not self._watches:
            raise StopIteration
        try:
            task = self._finished.recv_blocking(self._deadline.remaining())
        except TimeoutError:
            raise self._timed_out() from None
        except ChannelClosed:
            raise StopIteration from None
        return self._yield(task)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> H:
        if not self._watches:
            raise StopAsyncIteration
        try:
            async with _core.timeout(None if len(self._finished) else self._deadline.remaining()):
                task = await self._finished.recv()
        except TimeoutError:
            raise self._timed_out() from None
        except ChannelClosed:
            raise StopAsyncIteration from None
        return self._yield(task)

    def __del__(self) -> None:
        for watch in getattr(self, "_watches", {}).values():
            watch.remove()


class interval(AsyncIterator[None]):
    """Ticks every `seconds` from this call, without drift. Ticks that the consumer misses are skipped."""

    def __init__(self, seconds: float) -> None:
        if not seconds > 0:
            raise ValueError(f"an interval must be positive, got {seconds}")
        self._period = seconds
        self._start = _core.timer_time()
        self._ticks = 0

    async def __anext__(self) -> None:
        elapsed = _core.timer_time() - self._start
        tick = max(self._ticks, math.floor(elapsed / self._period)) + 1
        await _core.sleep(tick * self._period - elapsed)
        self._ticks = tick
