"""Async generators on workers, and asyncio's awaitables where there is no loop."""

import asyncio
import gc
import threading

import pytest
from support import PATIENCE, Boom, wait

import fastq


async def count(closed, error=None):
    try:
        for item in range(100):
            await fastq.yield_now()
            yield item
    finally:
        await fastq.sleep(0.001)
        closed.set()
        if error:
            raise error


def test_an_async_generator_runs_to_its_end(run):
    closed = threading.Event()

    async def main():
        return [item async for item in count(closed)]

    assert run(main()) == list(range(100))
    assert closed.is_set()


async def take_one(generator):
    return await anext(generator)


@pytest.mark.parametrize("host", [lambda work: fastq.spawn(work).join(), fastq.block_on], ids=["worker", "block_on"])
@pytest.mark.parametrize("fate", ["dropped there", "dropped elsewhere", "cycle"])
def test_an_abandoned_generator_is_closed_and_can_await_in_finally(rt, host, fate):
    holder = [count(closed := threading.Event())]
    host(take_one(holder.pop() if fate == "dropped there" else holder[0]))
    if fate == "cycle":
        holder.append(holder)
    del holder
    gc.collect()
    wait(closed)


def test_shutdown_closes_a_generator_that_is_still_referenced(rt):
    generator = count(closed := threading.Event())
    fastq.spawn(take_one(generator)).join()
    rt.shutdown(timeout=PATIENCE)
    assert closed.is_set()


def test_a_failure_while_closing_an_abandoned_generator_is_logged(rt, log):
    fastq.spawn(take_one(count(threading.Event(), Boom))).join()
    assert log.take().exc_info[0] is Boom


def test_asyncio_sleep_on_a_worker_names_both_fixes(rt):
    async def main():
        await asyncio.sleep(1)

    error = fastq.spawn(main()).exception(PATIENCE)
    assert isinstance(error, RuntimeError)
    assert "fastq.sleep" in str(error) and 'queue="io"' in str(error)


def test_an_asyncio_future_on_a_worker_names_the_io_queue(rt):
    async def main():
        future = asyncio.get_running_loop().create_future()

        async def misplaced():
            await future

        with pytest.raises(RuntimeError, match='queue="io"'):
            await fastq.spawn(misplaced())

    asyncio.run(main())
