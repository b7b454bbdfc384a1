"""map: a streaming, bounded map over a queue's workers."""

import builtins
import threading
import time
import warnings
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar, overload

from fastq import _core
from fastq._queues import check_count
from fastq._values import HIGH, Priority
from fastq._window import MOST_WINDOW, THREAD_CYCLE, Window

T = TypeVar("T")
Input = Iterable[Any] | AsyncIterable[Any]

EXACT_WINDOW = 256  # up to this size a window is kept full, since it may be meant as a number of requests at once
BATCHES = 4  # in a window: enough that workers never wait for the consumer to read more input
NEEDS_ASYNC = "a map over an async iterable needs `async for`"


@_core.keeps_fast_next
class Map(_core.Stream, Generic[T]):
    """The iterator that map returns, for `for` and `async for`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        inputs: tuple[Input, ...],
        queue: _core.BaseQueue,
        urgent: bool,
        ordered: bool,
        window: int | None,
    ) -> None:
        self._fn, self._queue, self._urgent, self._ordered = fn, queue, urgent, ordered
        self._star = len(inputs) > 1
        self._batches: deque[_core.Batch] = deque()
        self._ahead = 0  # items pulled and not yet offered
        self._ready = _core.Event()
        self._consuming = threading.Lock()
        self._input_error: BaseException | None = None
        self._used, self._closed, self._reading = True, False, True
        remote = isinstance(queue, _core.Engine) and queue.remote
        self._window = Window(window, _core.width(queue), remote)
        self._input: Any = None  # opened at first use, which shows how to read an input that has both forms
        self._is_async = False
        self._inputs: list[Any] = [each if isinstance(each, AsyncIterable) else iter(each) for each in inputs]
        self._used = False

    def _open(self, is_async: bool) -> None:
        inputs, self._inputs = self._inputs, []
        self._is_async = is_async and any(isinstance(each, AsyncIterable) for each in inputs)
        if self._is_async:
            self._input = _zip_async(inputs) if self._star else aiter(inputs[0])
        elif all(isinstance(each, Iterable) for each in inputs):
            self._input = zip(*inputs, strict=False) if self._star else iter(inputs[0])
        else:
            raise TypeError(NEEDS_ASYNC)

    def _has_room(self) -> int:
        """How many items to read now."""
        size = self._window.size
        chunk = max(1, min(size, MOST_WINDOW) // BATCHES)
        room = max(0, min(chunk, size - self._ahead)) if self._reading else 0
        return room if room == chunk or size <= EXACT_WINDOW else 0

    def _launch(self, items: list[Any]) -> None:
        if items:
            batch = _core.Batch(self._fn, items, self._star, self._ready)
            self._batches.append(batch)
            self._ahead += len(items)
            batch.launch(self._queue, self._urgent)

    def _read(self) -> None:
        start = time.monotonic()
        while count := self._has_room():
            items = [None] * count
            try:
                self._reading = _core.pull(self._input, items)
            except Exception as error:
                self._reading, self._input_error = False, error
            self._launch(items)
            if time.monotonic() - start > THREAD_CYCLE and self._has_results():
                return  # the input is slow, and must not hold them back

    async def _read_async(self) -> None:
        if not self._is_async:
            return self._read()
        while self._has_room() and not (self._ahead and self._has_results()):
            try:
                item = await anext(self._input)
            except StopAsyncIteration:
                self._reading = False
            except Exception as error:
                self._reading, self._input_error = False, error
            else:
                self._launch([item])  # at once, since the next may be long in coming

    def _has_results(self) -> bool:
        """If not, the event is set when there are."""
        self._ready.clear()
        if self._closed or not self._batches:
            return True
        return self._batches[0].want(True) if self._ordered else any(batch.want(False) for batch in self._batches)

    def _collect(self, asked_at: float) -> bool:
        """Offer the results that have come. False at the end."""
        values, count = [None] * min(self._ahead, MOST_WINDOW), 0  # appending is slow without a GIL
        for batch in list(self._batches):
            count = batch.take(values, count, self._ordered)
            if batch.spent:
                self._batches.remove(batch)
            elif self._ordered:
                break
        del values[count:]
        self._ahead -= len(values)
        self._window.record(len(values), asked_at)
        if self._closed or not (values or self._batches or self._reading):
            error, self._input_error = self._input_error, None
            if error is not None:
                raise error
            return False
        self._offer(values)
        return True

    def _begin(self) -> float:
        if not self._consuming.acquire(blocking=False):
            raise RuntimeError("a map has one consumer at a time")
        self._used = True
        return time.monotonic()

    def _refill(self) -> None:
        asked_at = self._begin()
        try:
            if self._inputs:
                self._open(False)
            if self._is_async and self._reading:
                raise TypeError(NEEDS_ASYNC)
            self._read()
            if not self._has_results():
                self._ready.wait_blocking()
            if not self._collect(asked_at):
                raise StopIteration
        except BaseException:
            self._stop()
            raise
        finally:
            self._consuming.release()

    async def _next_async(self) -> T:
        asked_at = self._begin()
        try:
            if self._inputs:
                self._open(True)
            while not (value := self._pop()):
                await self._read_async()
                if self._has_results():
                    self._ready.set()  # and await it anyway, which yields now and then
                await self._ready.wait()
                try:
                    more = self._collect(asked_at)
                except StopAsyncIteration as error:
                    raise RuntimeError("map's function or input raised StopAsyncIteration") from error
                if not more:
                    raise StopAsyncIteration
            return value[0]  # type: ignore[no-any-return]
        except BaseException:
            self._stop()
            raise
        finally:
            self._consuming.release()

    def _stop(self) -> None:
        self.close()
        self._batches.clear()
        self._input, self._inputs = None, []

    def close(self) -> None:
        """Cancel the items that have not been yielded."""
        self._used, self._closed, self._reading, self._input_error = True, True, False, None
        for batch in self._batches.copy():
            batch.cancel()
        self._offer([])
        self._ready.set()
        if self._consuming.acquire(blocking=False):
            self._batches.clear()
            self._consuming.release()

    async def aclose(self) -> None:
        """The same as close, for contextlib.aclosing."""
        self.close()

    def __del__(self) -> None:
        if not self._used:
            warnings.warn("fastq.map() was never iterated, so it did nothing", RuntimeWarning, stacklevel=2)
        self.close()


@_core.keeps_fast_next
class SizedMap(Map[T]):
    length: int

    def __len__(self) -> int:
        return self.length

    def __bool__(self) -> bool:
        return True


async def _zip_async(inputs: list[Any]) -> AsyncIterator[tuple[Any, ...]]:
    sources = [aiter(each) if isinstance(each, AsyncIterable) else each for each in inputs]
    try:
        while True:
            row = []
            for source in sources:
                row.append(await anext(source) if isinstance(source, AsyncIterator) else next(source))
            yield tuple(row)
    except (StopIteration, StopAsyncIteration):
        return


@overload
def map(
    fn: Callable[..., Coroutine[Any, Any, T]],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
) -> Map[T]: ...
@overload
def map(
    fn: Callable[..., T],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
) -> Map[T]: ...
def map(
    fn: Callable[..., Any],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
) -> Map[Any]:
    """Like the built-in, on a queue's workers, never more than `window` items ahead of the consumer."""
    if not callable(fn):
        raise TypeError(f"map() needs a callable, not {type(fn).__name__}")
    if not iterables:
        raise TypeError("map() needs at least one iterable")
    if window is not None:
        check_count("window", window, 1)
    target = _core.find_queue(_core.current_runtime(), priority, queue)
    try:
        length = min(builtins.map(len, iterables))  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        return Map(fn, iterables, target, priority is HIGH, ordered, window)
    result: SizedMap[Any] = SizedMap(fn, iterables, target, priority is HIGH, ordered, window)
    result.length = length
    return result
