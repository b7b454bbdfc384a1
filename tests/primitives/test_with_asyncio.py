"""fastq keeps to asyncio's rules for cancellation, and for the order in which tasks resume."""

import asyncio
import contextlib
import contextvars
import decimal
import math
import time

import pytest
from support import PATIENCE, Boom, forever, run_script

import fastq


@pytest.fixture(params=["asyncio", "uvloop", "io"])
def on_loop(request, rt):
    if request.param == "io":
        return lambda coroutine: fastq.spawn(coroutine, queue="io").join(PATIENCE)
    return pytest.importorskip(request.param).run


def test_a_loser_gives_back_the_permit_that_it_had_just_been_given(on_loop):
    async def main():
        stop, permits = asyncio.Event(), asyncio.Semaphore(0)
        asyncio.get_running_loop().call_soon(lambda: (stop.set(), permits.release()))
        assert await fastq.select(stop.wait(), permits.acquire()) == (0, True)
        assert not permits.locked()

    on_loop(main())


def test_a_loser_passes_on_its_wake_and_may_await_as_it_cleans_up(on_loop):
    async def wait():
        async with condition:
            await condition.wait()

    async def main():
        assert await fastq.select(wait(), asyncio.sleep(0.001)) == (1, None)
        assert not condition.locked()

    condition = asyncio.Condition()
    on_loop(main())


def test_select_returns_once_its_losers_have_cleaned_up(run):
    async def loser():
        try:
            await forever()
        except asyncio.CancelledError:
            await fastq.sleep(0.002)
            cleaned.append(True)
            raise

    async def main():
        return await fastq.select(loser(), fastq.yield_now()), cleaned.copy()

    cleaned = []
    assert run(main()) == ((1, None), [True])


def test_a_loser_that_fails_as_it_cleans_up_is_logged(run, log):
    async def loser():
        try:
            await forever()
        finally:
            raise Boom

    async def main():
        return await fastq.select(loser(), fastq.yield_now())

    assert run(main()) == (1, None)
    assert log.take().exc_info[0] is Boom


def test_a_timeout_while_the_losers_clean_up_does_not_lose_the_winners_item(run):
    async def slow_loser():
        try:
            await forever()
        finally:
            await forever()

    async def main():
        channel.send_nowait("item")
        async with fastq.timeout(0.005):
            won = await fastq.select(slow_loser(), channel.recv())
        await fastq.sleep(0.005)  # no cancellation is left over
        return won

    channel = fastq.Channel()
    assert run(main()) == (1, "item")


async def by_timeout():
    async with asyncio.timeout(0.001):
        await asyncio.sleep(3600)


async def by_wait_for():
    await asyncio.wait_for(asyncio.sleep(3600), 0.001)


async def by_task_group():
    async def fail():
        raise TimeoutError

    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
            await asyncio.sleep(3600)


async def by_anyio():
    with pytest.importorskip("anyio").fail_after(0.001):
        await asyncio.sleep(3600)


@pytest.mark.parametrize("limited", [by_timeout, by_wait_for, by_task_group, by_anyio])
def test_an_items_own_cancellation_touches_neither_the_caller_nor_the_other_items(on_loop, limited):
    async def retrying():
        with contextlib.suppress(TimeoutError):
            await limited()
        return await asyncio.sleep(0.001, "second try")

    async def main():
        assert await fastq.select(asyncio.sleep(3600), retrying()) == (1, "second try")
        assert await fastq.select(fastq.select(retrying()), forever()) == (0, (0, "second try"))
        assert not asyncio.current_task().cancelling()

    on_loop(main())


def test_cancelling_the_caller_unwinds_every_item(on_loop):
    async def item():
        try:
            async with asyncio.timeout(3600):
                await asyncio.sleep(3600)
        except asyncio.CancelledError:
            unwound.append(await asyncio.sleep(0, True))
            raise

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.002):
                await fastq.select(item(), item())
        assert unwound == [True, True]

    unwound = []
    on_loop(main())


@pytest.mark.parametrize("timeout", [asyncio.timeout, fastq.timeout])
def test_a_group_that_fails_under_a_timeout_leaves_no_cancellation_behind(on_loop, timeout):
    async def child():
        try:
            started.set()
            await fastq.sleep(math.inf)
        finally:
            raise Boom

    async def main():
        with pytest.raises(ExceptionGroup):
            async with timeout(0.05), fastq.TaskGroup() as group:
                group.spawn(child())
                await started.wait()
        await asyncio.sleep(0.005)
        assert not asyncio.current_task().cancelling()

    started = fastq.Event()
    on_loop(main())


def test_a_cancelled_anyio_scope_does_not_spin_the_loop_while_a_group_waits(rt, gate):
    anyio = pytest.importorskip("anyio")

    async def main():
        loop = asyncio.get_running_loop()
        call_soon, loop.call_soon = loop.call_soon, lambda *args, **kw: calls.append(1) or call_soon(*args, **kw)
        loop.call_later(0.2, gate.open)
        with anyio.move_on_after(0) as scope:
            async with fastq.TaskGroup() as group:
                task = gate.occupy(group)
        return scope.cancelled_caught and task.done()

    calls = []
    assert asyncio.run(main())
    assert len(calls) < 100


async def wait_for_no_time(task):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(task, 0)


async def cancel_a_wrapper(task):
    asyncio.ensure_future(task).cancel()


async def cancel_a_gather(task):
    gathered = asyncio.gather(task)
    gathered.cancel()
    await asyncio.gather(gathered, return_exceptions=True)


@pytest.mark.parametrize("give_up", [wait_for_no_time, cancel_a_wrapper, cancel_a_gather])
@pytest.mark.parametrize("handle", [lambda task: task, fastq.Task.cancel_on_drop], ids=["task", "cancel_on_drop"])
def test_giving_up_before_the_first_step_cancels_the_task(on_loop, give_up, handle):
    async def main():
        task = handle(fastq.spawn(channel.recv()))
        await give_up(task)
        async with asyncio.timeout(PATIENCE / 2):
            with pytest.raises(fastq.TaskCancelled):
                await fastq.shield(task)

    channel = fastq.Channel()
    on_loop(main())
    channel.send_nowait("item")
    assert len(channel) == 1


def test_being_wrapped_or_asked_about_cancels_nothing(on_loop, gate):
    async def main():
        task = fastq.spawn(gate, 1)
        assert not asyncio.isfuture(task)
        asyncio.shield(task).cancel()
        await asyncio.sleep(0.01)
        gate.open()
        return await asyncio.wait_for(task, PATIENCE)

    assert on_loop(main()) == 1


def test_a_lock_passes_a_cancelled_waiter_by_before_that_ones_canceller_resumes(on_loop):
    async def main():
        lock = fastq.Lock()
        await lock.acquire()
        first, second, third = [asyncio.ensure_future(lock.acquire()) for _ in range(3)]
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_soon(lambda: (first.cancel(), lock.release()))
        with pytest.raises(asyncio.CancelledError):
            await first
        assert second.done() and not third.done()
        third.cancel()
        await asyncio.sleep(0)
        assert third.cancelled()

    on_loop(main())


@pytest.mark.parametrize("take", [fastq.Semaphore.acquire, fastq.Semaphore.__aenter__])
def test_a_task_that_was_given_a_permit_resumes_before_one_that_comes_later(on_loop, take):
    async def twice():
        await take(permits)
        order.append(1)
        permits.release()
        await take(permits)
        order.append(3)

    async def once():
        await take(permits)
        order.append(2)

    async def main():
        both = asyncio.gather(twice(), once())
        await asyncio.sleep(0)
        permits.release()
        permits.release()
        await both

    permits, order = fastq.Semaphore(0), []
    on_loop(main())
    assert order == [1, 2, 3] and permits.locked()


@pytest.mark.parametrize("waiters", [1, 3])
def test_a_loop_that_runs_inside_itself_still_gets_its_wakes(waiters):
    script = f"""
        import asyncio, fastq

        def run_nested(loop, awaitable):  # as nest_asyncio does
            outer, future = asyncio.current_task(), asyncio.ensure_future(awaitable)
            asyncio._leave_task(loop, outer)
            while not future.done():
                loop._run_once()
            asyncio._enter_task(loop, outer)
            loop._ready.extend(asyncio.Handle(int, (), loop) for _ in range(10))  # for the outer turn to pop
            return future.result()

        async def waiter():
            await event.wait()
            return run_nested(asyncio.get_running_loop(), fastq.spawn(fastq.sleep(0.005)))

        async def main():
            asyncio.get_running_loop().call_later(0.01, event.set)
            return await asyncio.gather(*[waiter() for _ in range({waiters})])

        event = fastq.Event()
        print(len(asyncio.run(main())))
    """
    assert run_script(script).stdout == f"{waiters}\n"


@pytest.mark.parametrize("failures", [1, 2])
def test_an_exception_while_a_loop_is_being_woken_does_not_stop_its_later_wakes(rt, log, failures):
    async def main():
        loop, errors = asyncio.get_running_loop(), [Boom() for _ in range(failures)]
        wake = loop.call_soon_threadsafe

        def failing(*args, **options):
            if errors:
                raise errors.pop()
            return wake(*args, **options)

        loop.call_soon_threadsafe = failing
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(fastq.sleep(0.01), fastq.spawn(time.sleep, 0.05), fastq.sleep(0.1))

    asyncio.run(main())
    assert [record.exc_info[0] for record in log.records] == [Boom] * (failures - 1)
    log.records.clear()


def test_a_signal_handlers_exception_while_a_loop_is_being_woken_is_passed_on():
    script = """
        import asyncio, time, fastq

        async def main():
            loop, event = asyncio.get_running_loop(), fastq.Event()
            waiter, wake = asyncio.ensure_future(event.wait()), loop.call_soon_threadsafe
            await asyncio.sleep(0)

            def interrupted(*args, **options):
                loop.call_soon_threadsafe = wake
                raise SystemExit

            loop.call_soon_threadsafe = interrupted
            try:
                event.set()
                while True:
                    time.sleep(0.001)
            except SystemExit:
                print(await waiter)

        asyncio.run(main())
    """
    assert run_script(script).stdout == "True\n"


def test_the_winners_lock_is_the_callers_to_release(on_loop):
    anyio = pytest.importorskip("anyio")

    async def main():
        for lock in anyio.Lock(), anyio.CapacityLimiter(1):
            assert (await fastq.select(lock.acquire(), forever()))[0] == 0
            with anyio.fail_after(PATIENCE):
                lock.release()
                await lock.acquire()

    on_loop(main())


def test_an_anyio_scope_around_select_lets_its_items_clean_up(on_loop):
    anyio = pytest.importorskip("anyio")

    async def item():
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                cleaned.append(await asyncio.sleep(0.005, True))

    async def main():
        with anyio.move_on_after(0.002) as scope:
            await fastq.select(item(), forever())
        await asyncio.sleep(0.002)
        return scope.cancelled_caught

    cleaned = []
    assert on_loop(main()) and cleaned == [True]


def test_items_do_not_share_a_context_and_the_caller_keeps_the_winners(run):
    async def item(precision, wait):
        name.set(precision)
        with decimal.localcontext(prec=precision):
            await wait
            return decimal.getcontext().prec, name.get()

    async def main():
        with decimal.localcontext(prec=20):
            won = await fastq.select(item(5, fastq.sleep(0.001)), item(9, fastq.sleep(math.inf)))
            return won, decimal.getcontext().prec, name.get()

    name = contextvars.ContextVar("name")
    assert run(main()) == ((0, (5, 5)), 20, 5)


def test_a_select_inside_another_is_unwound_and_does_not_lose_what_it_has_won(run):
    async def slow_loser():
        try:
            await forever()
        finally:
            cleaned.append(await fastq.sleep(0.005))

    async def main():
        assert await fastq.select(fastq.select(slow_loser()), fastq.yield_now()) == (1, None)
        channel.send_nowait("item")
        return await fastq.select(fastq.select(slow_loser(), channel.recv()), fastq.yield_now())

    channel, cleaned = fastq.Channel(), []
    assert run(main()) == (0, (1, "item")) and len(cleaned) == 2
