"""map: a streaming, bounded map over a queue's workers."""

import builtins
import sys
import threading
import time
import warnings
from asyncio import CancelledError
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, overload

from fastq import _core
from fastq._api.window import Window
from fastq._errors import is_interrupt
from fastq._runtime.config import check_count
from fastq._values import HIGH, Err, Ok, Priority

Input = Iterable[Any] | AsyncIterable[Any]

NEEDS_ASYNC = "a map over an async iterable needs `async for`"


@_core.with_map_slots
class Map[T](_core.MapCore):
    """The iterator that map returns, for `for` and `async for`."""

    _job: _core.MapJob

    def __init__(
        self,
        fn: Callable[..., Any],
        inputs: tuple[Input, ...],
        runtime: _core.RuntimeHandle,
        queue: _core.RuntimeQueue,
        is_high: bool,
        ordered: bool,
        window: int | None,
        time_limit: float | None,
        goes_on: bool,
    ) -> None:
        # Only a process queue keeps its items' time limits itself. Elsewhere, each such item needs a task.
        sends_chunks = time_limit is None or isinstance(queue, _core.ProcessCore)
        self._job = _core.MapJob(
            fn, len(inputs) > 1, queue, getattr(queue, "submit_chunk", None) if sends_chunks else None,
            is_high=is_high, ordered=ordered, bounds_memory=window is None, goes_on=goes_on, time_limit=time_limit,
        )  # fmt: skip
        self._goes_on = goes_on
        self._runtime, self._ordered = runtime, ordered  # a Runtime that was dropped would stop
        self._chunks = self._job.chunks
        self._ahead = 0  # items pulled and not yet offered
        self._ready = self._job.ready
        self._consuming = threading.Lock()
        self._input_error: BaseException | None = None
        self._used, self._closed, self._reading = True, False, True
        self._window = Window(window, queue.concurrency, queue.is_remote)
        self._input: Any = None  # opened at first use, which shows how to read an input that has both forms
        self._is_async = False
        self._inputs: list[Any] = [each if isinstance(each, AsyncIterable) else iter(each) for each in inputs]
        self._used = False

    def _open(self, is_async: bool) -> None:
        inputs, self._inputs = self._inputs, []
        self._is_async = is_async and any(isinstance(each, AsyncIterable) for each in inputs)
        if self._is_async:
            self._input = _zip_async(inputs) if self._job.star else aiter(inputs[0])
        elif all(isinstance(each, Iterable) for each in inputs):
            self._input = zip(*inputs, strict=False) if self._job.star else iter(inputs[0])
        else:
            raise TypeError(NEEDS_ASYNC)

    def _room(self) -> int:
        """How many items to read now. A large window is filled only in whole chunks."""
        size, length = self._window.size, self._chunk_length()
        if not self._reading or (self._ahead >= self._window.least and self._job.is_full()):
            return 0
        room = max(0, min(length, size - self._ahead))
        return room if room == length or size <= _core.EXACT_WINDOW else 0

    def _chunk_length(self) -> int:
        return max(1, min(self._window.size, _core.MAX_WINDOW) // _core.CHUNKS_PER_WINDOW)

    def _open_chunk(self) -> _core.Chunk:
        """The last chunk, with room for an item."""
        if not (self._chunks and (chunk := self._chunks[-1]).room):
            self._chunks.append(chunk := _core.Chunk(self._job, self._chunk_length()))
            if not self._ordered or len(self._chunks) == 1:
                chunk.want()  # so that reading can stop once there is a result
        return chunk

    def _read(self) -> None:
        start = time.monotonic()
        while count := self._room():
            chunk = self._open_chunk()
            room = chunk.room
            try:
                self._reading = chunk.read(self._input, count) and not self._closed
            except Exception as error:
                self._reading, self._input_error = False, error
            self._ahead += room - chunk.room
            if time.monotonic() - start > _core.THREAD_CYCLE / 1e9 and self._has_results():
                return  # the input is slow, and must not hold them back

    async def _read_async(self) -> None:
        if not self._is_async:
            return self._read()
        if self._ahead and self._has_results():
            return None
        self._ready.clear()
        while self._room() and not self._ready.is_set():
            try:
                item = await anext(self._input)
            except StopAsyncIteration:
                self._reading = False
            except Exception as error:
                self._reading, self._input_error = False, error
            else:
                self._ahead += 1
                self._open_chunk().append(item)
        return None

    def _release(self) -> None:
        """The consumer has been through all that it was offered, which makes room for more results."""
        if self._job.release_taken():
            self._window.shrink()

    def _has_results(self) -> bool:
        """If not, the event is set when there are."""
        self._ready.clear()
        if self._closed or not self._ahead:
            return True
        return self._chunks[0].want() if self._ordered else any(chunk.want() for chunk in self._chunks)

    def _collect(self, asked_at: float) -> bool:
        """Offer the results that have come. False at the end."""
        values: list[Any] = [None] * min(self._ahead, _core.MAX_WINDOW)  # appending is slow without a GIL
        count = 0
        for chunk in list(self._chunks):
            count = chunk.take(values, count)
            if chunk.is_spent:
                self._chunks.remove(chunk)
            elif self._ordered:
                break
        del values[count:]
        self._ahead -= len(values)
        self._window.record(len(values), asked_at)
        if self._closed or not (values or self._chunks or self._reading):
            error, self._input_error = self._input_error, None
            if error is not None:
                raise error
            return False
        if self._goes_on:
            values = [Err(value.error) if type(value) is _core.ItemError else Ok(value) for value in values]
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
            self._release()
            self._read()
            self._job.poll()
            if not self._has_results():
                self._ready.wait_blocking()
            if not self._collect(asked_at):
                raise StopIteration
        except BaseException as error:
            self._stop(error)
            raise
        finally:
            self._consuming.release()

    async def _next_async(self) -> T:
        asked_at = self._begin()
        try:
            if self._inputs:
                self._open(True)
            while not (value := self._pop()):
                self._release()
                await self._read_async()
                self._job.poll()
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
        except BaseException as error:
            self._stop(error)
            raise
        finally:
            self._consuming.release()

    def _stop(self, error: BaseException) -> None:
        self._close(force=is_interrupt(error))
        self._chunks.clear()
        self._input, self._inputs = None, []

    def close(self) -> None:
        """Cancel the items that have not been yielded."""
        self._close(force=is_interrupt(sys.exception()))

    def _close(self, force: bool) -> None:
        self._used, self._closed, self._reading, self._input_error = True, True, False, None
        for chunk in self._chunks.copy():
            chunk.cancel(force)
        self._offer([])
        self._ready.set()
        if self._consuming.acquire(blocking=False):
            self._chunks.clear()
            self._consuming.release()

    async def aclose(self) -> None:
        """The same as close, for contextlib.aclosing."""
        self.close()

    def __del__(self) -> None:
        if not hasattr(self, "_used"):  # its arguments were refused
            return
        if not self._used:
            warnings.warn("fastq.map() was never iterated, so it did nothing", RuntimeWarning, stacklevel=2)
        kind = self._dropped_by
        self._close(force=kind in (KeyboardInterrupt, CancelledError) and is_interrupt(kind and kind()))


@_core.with_map_slots
class SizedMap[T](Map[T]):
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
def map[T](
    fn: Callable[..., Coroutine[Any, Any, T]],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
    time_limit: float | None = None,
) -> Map[T]: ...
@overload
def map[T](
    fn: Callable[..., T],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
    time_limit: float | None = None,
) -> Map[T]: ...
def map(
    fn: Callable[..., Any],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
    time_limit: float | None = None,
) -> Map[Any]:
    """Like the built-in, on a queue's workers, never more than `window` items ahead of the consumer."""
    return _start(fn, iterables, priority, queue, ordered, window, time_limit, goes_on=False)


@overload
def try_map[T](
    fn: Callable[..., Coroutine[Any, Any, T]],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
    time_limit: float | None = None,
) -> Map[Ok[T] | Err]: ...
@overload
def try_map[T](
    fn: Callable[..., T],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
    time_limit: float | None = None,
) -> Map[Ok[T] | Err]: ...
def try_map(
    fn: Callable[..., Any],
    *iterables: Input,
    priority: Priority | None = None,
    queue: str | None = None,
    ordered: bool = True,
    window: int | None = None,
    time_limit: float | None = None,
) -> Map[Any]:
    """As map, but it yields an Ok or an Err for each item, and goes on. An error from the input is still raised."""
    return _start(fn, iterables, priority, queue, ordered, window, time_limit, goes_on=True)


def _start(
    fn: Callable[..., Any],
    iterables: tuple[Input, ...],
    priority: Priority | None,
    queue: str | None,
    ordered: bool,
    window: int | None,
    time_limit: float | None,
    goes_on: bool,
) -> Map[Any]:
    if not callable(fn):
        raise TypeError(f"map() needs a callable, not {type(fn).__name__}")
    if not iterables:
        raise TypeError("map() needs at least one iterable")
    if window is not None:
        check_count("window", window, 1)
    runtime = _core.current_runtime()
    target = runtime._inner._find_queue(priority, queue)
    options = priority is HIGH, ordered, window, time_limit, goes_on
    try:
        length = min(builtins.map(len, iterables))  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        return Map(fn, iterables, runtime, target, *options)
    result: SizedMap[Any] = SizedMap(fn, iterables, runtime, target, *options)
    result.length = length
    return result
