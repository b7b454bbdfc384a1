"""Checked by mypy, never run. Under --strict an ignore that is not needed is an error, so each asserts a rejection."""

import ctypes
from concurrent.futures import Future, ThreadPoolExecutor
from typing import assert_type

import fastq
from fastq import Err, Ok, Pending, Task


def length(text: str) -> int:
    return len(text)


async def fetch(url: str, retries: int = 0) -> bytes:
    return url.encode()


class Answer(fastq.Pollable[float]):
    def poll(self, waker: fastq.Waker) -> float | Pending:
        return fastq.PENDING


def spawning(runtime: fastq.Runtime, group: fastq.TaskGroup) -> None:
    assert_type(fastq.spawn(length, "a").join(), int)
    assert_type(fastq.spawn(fetch("a"), priority=fastq.HIGH).result(1.5), bytes)
    assert_type(fastq.spawn(fetch, "a", queue="io"), Task[bytes])
    assert_type(fastq.spawn(Answer(), name="answer"), Task[float])
    assert_type(fastq.spawn(fastq.sleep, 1), Task[None])
    assert_type(fastq.spawn(lambda: "a").cancel_on_drop().join(), str)
    assert_type(runtime.spawn(length, "a"), Task[int])
    assert_type(runtime.spawn(fetch, "a", 1), Task[bytes])
    assert_type(group.spawn(fetch("a")), Task[bytes])
    assert_type(fastq.prepare(Answer(), print), tuple[fastq.Runnable, Task[float]])
    assert_type(fastq.native.spawn(ctypes.CDLL(None).sync), Task[None])


def mistakes(answer: Answer, channel: fastq.Channel[int]) -> None:
    fastq.spawn(length, 1)  # type: ignore[arg-type]
    fastq.spawn(length)  # type: ignore[arg-type, call-arg]
    fastq.spawn(answer, 1)  # type: ignore[call-overload]
    fastq.spawn(length, "a", priority="high")  # type: ignore[call-overload]
    fastq.join(length)  # type: ignore[call-overload]
    channel.send_nowait("a")  # type: ignore[arg-type]


def blocking(number: Task[int], text: Task[str]) -> None:
    assert_type(fastq.join(number, number.cancel_on_drop()), list[int])
    assert_type(fastq.share([1]).value, list[int])
    assert_type(fastq.ProcessExecutor().submit(len, "").result(), int)
    first, second = fastq.join(number, text)
    assert_type(first, int)
    assert_type(second, str)
    assert_type(fastq.join(*[fastq.sleep(n) for n in range(3)]), list[None])
    assert_type(fastq.block_on(fetch("a")), bytes)
    assert_type(next(fastq.as_completed([number])), Task[int])
    for outcome in fastq.try_join(number):
        assert_type(outcome.unwrap(), int)
        match outcome:
            case Ok(value):
                assert_type(value, int)
            case Err(error):
                assert_type(error, BaseException)


async def awaiting(task: Task[int], channel: fastq.Channel[str]) -> None:
    async with fastq.timeout(1), fastq.Lock(), fastq.TaskGroup() as group:
        assert_type(await group.spawn(length, "a"), int)
    assert_type(await Answer(), float)
    assert_type(await fastq.shield(task), int)
    assert_type(await fastq.gather(task, task), list[int])
    count, nothing = await fastq.gather(task, fastq.sleep(1))
    assert_type(count, int)
    assert_type(nothing, None)
    assert_type(await fastq.try_gather(task), list[Ok[int] | Err])
    assert_type(await fastq.select(task, task), tuple[int, int])
    assert_type(await channel.recv(), str)
    async for text in channel:
        assert_type(text, str)


async def in_bulk() -> ThreadPoolExecutor:
    assert_type(list(fastq.map(length, ["a"])), list[int])
    assert_type([page async for page in fastq.map(fetch, ["a"], window=4)], list[bytes])
    with fastq.Executor() as pool:
        assert_type(pool.submit(length, text="a"), Future[int])
    return pool
