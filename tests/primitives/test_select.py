import asyncio
import contextlib
import math
import threading

import pytest
from support import PATIENCE, Boom, forever, throw, wait

import fastq


async def selecting(*items):
    return await fastq.select(*items)


def test_it_stops_at_the_first_item_that_is_ready(run):
    empty, first, second = fastq.Channel(), fastq.Channel(), fastq.Channel()

    async def main():
        for item in range(500):  # enough for a forced yield to fall on every position
            first.send_nowait(item)
            second.send_nowait(item)
            assert await fastq.select(empty.recv(), first.recv(), second.recv()) == (1, item)

    run(main())
    assert len(second) == 500


def test_it_waits_and_polls_its_items_in_the_caller(run):
    async def who():
        await fastq.sleep(0.001)
        await fastq.yield_now()
        return fastq.current_task()

    async def main():
        assert await fastq.select(fastq.sleep(math.inf), who()) == (1, fastq.current_task())

    run(main())


def test_losing_tasks_run_on_and_other_losers_are_closed(run):
    closed, release = [], fastq.Event()

    class Never(fastq.Pollable):
        def poll(self, waker):
            return fastq.PENDING

        def close(self):
            closed.append("pollable")

    async def never():
        try:
            await forever()
        finally:
            closed.append("coroutine")

    loser = fastq.spawn(release.wait())
    assert run(selecting(loser, never(), Never(), fastq.spawn(abs, -1))) == (3, 1)
    assert sorted(closed) == ["coroutine", "pollable"]
    release.set()
    assert loser.join(PATIENCE) is True


def test_losers_that_were_never_polled_do_not_warn(run):
    done = fastq.spawn(abs, -1)
    done.join()
    assert run(selecting(done, forever(), fastq.Channel().recv())) == (0, 1)


def test_the_failure_of_the_winner_is_raised(run):
    with pytest.raises(Boom):
        run(selecting(forever(), fastq.spawn(throw)))


def test_a_timeout_around_it_closes_its_items(run):
    lock = fastq.Lock()

    async def main():
        with lock, pytest.raises(TimeoutError):
            async with fastq.timeout(0.001):
                await fastq.select(lock.acquire(), forever())

    run(main())
    assert not lock.locked()


def test_a_timeout_inside_an_item_is_that_items_own(run):
    async def limited():
        try:
            async with fastq.timeout(0.001):
                await forever()
        except TimeoutError:
            return "late"

    assert run(selecting(forever(), limited())) == (1, "late")


def test_an_item_may_go_on_after_its_own_timeout(run):
    async def retrying():
        with contextlib.suppress(TimeoutError):
            async with fastq.timeout(0.001):
                await forever()
        await fastq.sleep(0.001)
        return "second try"

    assert run(selecting(fastq.Channel().recv(), retrying())) == (1, "second try")


def test_under_asyncio_items_may_await_asyncio(rt):
    assert asyncio.run(selecting(forever(), asyncio.sleep(3600), asyncio.sleep(0.001, "slept"))) == (2, "slept")


def test_a_losing_asyncio_future_is_left_as_it_was(rt):
    async def main():
        stop = asyncio.get_running_loop().create_future()
        before = repr(stop)  # which lists its callbacks
        assert await fastq.select(stop, fastq.yield_now()) == (1, None)
        assert repr(stop) == before

    asyncio.run(main())


def test_a_group_inside_an_item_cancels_only_that_item(run):
    async def recovering():
        with pytest.raises(ExceptionGroup):
            async with fastq.TaskGroup() as group:
                group.spawn(forever())
                group.spawn(throw)
                await forever()
        return "recovered"

    assert run(selecting(forever(), recovering())) == (1, "recovered")


def test_the_group_of_a_loser_is_cancelled(run):
    started, ended = fastq.Event(), threading.Event()

    async def loser():
        async with fastq.TaskGroup() as group:
            group.spawn(forever(started, ended))
            await forever()

    assert run(selecting(loser(), started.wait())) == (1, True)
    wait(ended)


def test_bad_items():
    with pytest.raises(ValueError):
        fastq.select()
    with pytest.raises(TypeError):
        fastq.select(forever(), 3)
