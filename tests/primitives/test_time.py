import asyncio
import contextlib
import math
import random
import threading
import time
import tracemalloc
import weakref

import pytest
from support import PATIENCE, Boom, Token, eventually, run_script, wait

import fastq
from fastq._core import advance_clock

HOUR = 3600


def test_yield_now_goes_to_the_back_of_the_queue(solo, gate):
    steps = []

    async def take_turns(name):
        for _ in range(3):
            steps.append(name)
            await fastq.yield_now()

    gate.occupy()
    tasks = [fastq.spawn(take_turns(name)) for name in "abc"]
    gate.open()
    fastq.join(*tasks)
    assert "".join(steps) == "abcabcabc"


def test_sleep_never_wakes_early(run):
    async def main():
        for seconds in 1e-9, 1e-5, 0.0009, 0.001, 0.0011, 0.01:
            start = time.monotonic()
            assert await fastq.sleep(seconds) is None
            assert time.monotonic() - start >= seconds

    run(main())


def test_no_sleep_in_a_crowd_wakes_early_or_is_lost(rt):
    async def nap(seconds):
        start = time.monotonic()
        await fastq.sleep(seconds)
        return time.monotonic() - start >= seconds

    rng = random.Random(0)
    tasks = [fastq.spawn(nap(rng.random() / 50)) for _ in range(4000)]
    for task in tasks[::2]:
        task.cancel()
    assert all(task.join(PATIENCE) for task in tasks[1::2])


@pytest.mark.parametrize("seconds", [0, -1, -math.inf])
def test_a_sleep_that_is_not_positive_returns(run, seconds):
    assert run(awaiting(fastq.sleep(seconds))) is None


async def awaiting(awaitable):
    return await awaitable


def test_sleepers_hold_no_worker_and_wake_by_deadline(park):
    tasks = {hours: park(awaiting(fastq.sleep(hours * HOUR))) for hours in (3, 1, math.inf, 2, 1e300)}
    for hours in 1, 2, 3:
        assert not any(task.done() for task in tasks.values())
        advance_clock(HOUR)
        tasks.pop(hours).join(PATIENCE)
    assert all(task.cancel() for task in tasks.values())


def test_a_short_sleep_is_not_held_up_by_an_earlier_long_one(park):
    long = park(awaiting(fastq.sleep(HOUR)))
    fastq.spawn(fastq.sleep(0.001)).join(PATIENCE)
    assert not long.done()


@pytest.mark.parametrize("function", ["sleep", "timeout", "interval"])
@pytest.mark.parametrize(("seconds", "error"), [(math.nan, ValueError), ("1", TypeError)])
def test_bad_durations_are_refused(function, seconds, error):
    with pytest.raises(error):
        getattr(fastq, function)(seconds)


@pytest.mark.parametrize("seconds", [0, -1])
def test_an_interval_must_be_positive(seconds):
    with pytest.raises(ValueError):
        fastq.interval(seconds)


def test_a_timer_fires_while_the_worker_that_set_it_is_blocked(runtime, gate):
    runtime(queues=[fastq.Queue("pair", workers=2)])
    gate.occupy()
    sleeper, released = fastq.spawn(fastq.sleep(HOUR)), threading.Event()
    fastq.spawn(int).join(PATIENCE)
    blocker = fastq.spawn(wait, released)
    eventually(lambda: fastq.current_runtime().stats()["pair"].running == 2)
    gate.open()
    advance_clock(HOUR)
    assert sleeper.join(PATIENCE) is None
    released.set()
    blocker.join()


def test_a_timer_fires_beside_a_task_that_never_stops_yielding(solo):
    async def spin(sleeper):
        while not sleeper.done():
            await fastq.yield_now()
        return "woke"

    assert fastq.spawn(spin(fastq.spawn(fastq.sleep(0.005)))).join(PATIENCE) == "woke"


def test_pending_timers_cost_no_cpu():
    used = run_script("""
        import time, fastq
        with fastq.Runtime(queues=[fastq.Queue("only", workers=1)]):
            for n in range(1000):
                fastq.spawn(fastq.sleep(3600 + n)).detach()
            fastq.spawn(int).join()
            start = time.process_time()
            time.sleep(0.3)
            print(time.process_time() - start)
    """)
    assert float(used.stdout) < 0.03


def test_cancelled_timers_give_their_memory_back(run):
    async def churn():
        for _ in range(5000):
            async with fastq.timeout(HOUR):
                await fastq.select(fastq.sleep(HOUR), fastq.yield_now())

    tracemalloc.start()
    try:
        run(churn())
        # The largest block may be the table of refcounts that a free-threaded Python makes once for each thread.
        assert sum(sorted(trace.size for trace in tracemalloc.take_snapshot().traces)[:-1]) < 100_000
    finally:
        tracemalloc.stop()


def test_a_cancelled_sleeper_is_freed_long_before_its_deadline(park):
    async def hold(_token):
        await fastq.sleep(HOUR)

    watch = weakref.ref(token := Token())
    park(hold(token)).cancel()
    del token
    eventually(lambda: watch() is None)


@pytest.mark.parametrize("seconds", [-1, 0, 0.002])
def test_timeout_cancels_the_block_and_the_task_goes_on(run, seconds):
    async def main():
        seen = []
        with pytest.raises(TimeoutError):
            async with fastq.timeout(seconds):
                try:
                    await fastq.sleep(math.inf)
                except asyncio.CancelledError:
                    await fastq.sleep(0.001)
                    seen.append("cleaned up")
                    raise
        await fastq.sleep(0.001)
        return seen

    assert run(main()) == ["cleaned up"]


@pytest.mark.parametrize("seconds", [None, math.inf, HOUR])
def test_a_timeout_that_was_left_has_no_effect(run, seconds):
    async def main():
        async with fastq.timeout(seconds):
            await fastq.sleep(0.001)
        with pytest.raises(Boom):
            async with fastq.timeout(seconds):
                raise Boom
        advance_clock(2 * HOUR)
        await fastq.sleep(0.002)

    run(main())


def test_a_timeout_that_expires_after_the_last_await_does_not_leak_out(run):
    async def main():
        with contextlib.suppress(TimeoutError):
            async with fastq.timeout(HOUR):
                advance_clock(HOUR)
                fastq.spawn(fastq.sleep(0.001), priority=fastq.HIGH).join(PATIENCE)  # later timers fire later
        await fastq.sleep(0.002)
        return "alive"

    assert run(main()) == "alive"


@pytest.mark.parametrize(
    ("outer", "inner", "caught_by"), [(9, 1, ["inner"]), (1, 9, ["outer"]), (1, None, ["outer"]), (1, 1, ["outer"])]
)
def test_timeouts_nest(run, outer, inner, caught_by):
    async def main():
        caught = []
        try:
            async with fastq.timeout(outer * HOUR):
                with contextlib.suppress(TimeoutError):
                    async with fastq.timeout(inner and inner * HOUR):
                        advance_clock(HOUR)
                        await fastq.sleep(math.inf)
                await fastq.sleep(math.inf if outer == inner else 0.001)
                caught.append("inner")
        except TimeoutError:
            caught.append("outer")
        return caught

    assert run(main()) == caught_by


def test_clean_up_after_a_timeout_can_have_a_timeout_of_its_own(run):
    async def main():
        with pytest.raises(TimeoutError):
            async with fastq.timeout(0):
                try:
                    await fastq.sleep(math.inf)
                finally:
                    with pytest.raises(TimeoutError):
                        async with fastq.timeout(0.001):
                            await fastq.sleep(math.inf)

    run(main())


@pytest.mark.parametrize("also_expires", [False, True])
def test_timeout_does_not_swallow_a_cancellation_from_outside(park, gate, also_expires):
    async def main():
        async with fastq.timeout(HOUR):
            await fastq.sleep(math.inf)

    task = park(main())
    gate.occupy()
    advance_clock(HOUR * also_expires)
    task.cancel()
    gate.open()
    with pytest.raises(fastq.TaskCancelled):
        task.join(PATIENCE)


def test_timeout_cancels_the_task_that_the_block_awaits(run):
    async def main():
        child = fastq.spawn(fastq.sleep(math.inf))
        with pytest.raises(TimeoutError):
            async with fastq.timeout(0.001):
                await child
        return child

    eventually(run(main()).cancelled)


def test_timeout_interrupts_awaits_that_are_always_ready(run):
    async def main():
        event = fastq.Event()
        event.set()
        with pytest.raises(TimeoutError):
            async with fastq.timeout(0.002):
                while True:
                    await event.wait()

    run(main())


@pytest.mark.parametrize(("limit", "sleep"), [(fastq.timeout, asyncio.sleep), (asyncio.timeout, fastq.sleep)])
def test_timeouts_and_sleeps_mix_with_those_of_asyncio(rt, limit, sleep):
    async def main():
        with pytest.raises(TimeoutError):
            async with limit(0.001):
                await sleep(HOUR)
        return asyncio.current_task().cancelling()

    assert asyncio.run(main()) == 0


def test_interval_never_ticks_early(run):
    async def main():
        start, ticks = time.monotonic(), 0
        async for _ in fastq.interval(0.002):
            ticks += 1
            assert time.monotonic() - start >= ticks * 0.002
            if ticks == 5:
                break

    run(main())


def test_interval_keeps_its_phase_and_skips_missed_ticks(park):
    ticks = fastq.Channel()

    async def tick():
        async for _ in fastq.interval(HOUR):
            ticks.send_nowait(None)

    park(tick())
    for hours, expected in (0.9, 0), (0.5, 1), (0.7, 1), (5.5, 1), (0.3, 0), (0.2, 1):
        advance_clock(hours * HOUR)
        for _ in range(expected):
            ticks.recv_blocking(PATIENCE)
        fastq.spawn(fastq.sleep(0.002)).join(PATIENCE)
        assert len(ticks) == 0
