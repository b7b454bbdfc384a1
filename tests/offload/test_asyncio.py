import asyncio
import contextvars
import gc
import threading
import weakref

import pytest
from support import PATIENCE, Boom, Token, eventually, forever, in_threads, thread_name, throw

import fastq


def test_await_gives_the_value_or_the_error(rt, run):
    async def main():
        assert (await fastq.spawn(thread_name)).startswith("fastq-")
        for value in None, (), (1, 2), StopIteration(1), *range(500):
            assert await fastq.spawn(lambda value: value, value) is value
        with pytest.raises(Boom) as caught:
            await fastq.spawn(throw)
        assert caught.traceback[-1].name == "throw"
        with pytest.raises(RuntimeError):
            await fastq.spawn(throw, StopIteration)
        cancelled = fastq.spawn(forever())
        cancelled.cancel()
        with pytest.raises(fastq.TaskCancelled):
            await cancelled

    run(main())


def test_each_client_keeps_its_own_context(rt, run):
    user = contextvars.ContextVar("user")

    async def client(name):
        user.set(name)
        return {(await fastq.spawn(user.get), user.get()) for _ in range(20)}

    async def main():
        return await asyncio.gather(*map(client, range(50)))

    assert run(main()) == [{(name, name)} for name in range(50)]


def test_the_combinators_of_both_libraries(rt, run):
    def tasks():
        return [fastq.spawn(abs, -n) for n in range(5)]

    async def main():
        expected = list(range(5))
        assert await asyncio.gather(*tasks()) == await fastq.gather(*tasks()) == expected
        assert sorted([await task for task in asyncio.as_completed(tasks())]) == expected
        assert await asyncio.wait_for(fastq.spawn(abs, -1), PATIENCE) == 1
        good, bad = await fastq.try_gather(fastq.spawn(abs, -1), fastq.spawn(throw))
        assert good.value == 1 and isinstance(bad.error, Boom)
        with pytest.raises(Boom):
            await fastq.gather(forever(), fastq.spawn(throw))

    run(main())


def test_asyncio_wait(rt, run):
    async def main():
        slow, quick = fastq.spawn(forever()), fastq.spawn(fastq.sleep(0.002))
        assert await asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED) == ({quick}, {slow})
        assert await asyncio.wait([slow], timeout=0.001) == (set(), {slow})
        bad = fastq.spawn(throw)
        assert await asyncio.wait([slow, bad], return_when=asyncio.FIRST_EXCEPTION) == ({bad}, {slow})
        assert isinstance(bad.exception(), Boom)

    run(main())


WAITS = {
    "await": lambda task: task,
    "fastq.gather": fastq.gather,
    "fastq.try_gather": fastq.try_gather,
    "asyncio.gather": asyncio.gather,
    "wait_for": lambda task: asyncio.wait_for(task, PATIENCE),
    "fastq.shield": fastq.shield,
    "asyncio.shield": asyncio.shield,
}


@pytest.mark.parametrize("wait", WAITS)
def test_cancellation_is_passed_on_unless_shielded(rt, run, wait):
    release = fastq.Event()

    async def main():
        task = fastq.spawn(release.wait())
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.005):
                await WAITS[wait](task)
        if "shield" in wait:
            release.set()
            assert await task is True
        return task

    task = run(main())
    eventually(task.done)
    assert task.cancelled() == ("shield" not in wait)


def test_a_cancelled_waiter_does_not_wait_for_a_running_call(rt, run, gate):
    async def main():
        task = gate.occupy(result="stands")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task, 0.005)
        gate.open()
        return await task

    assert run(main()) == "stands"


def test_many_completions_cost_one_wake_up(solo, gate):
    class CountingLoop(asyncio.SelectorEventLoop):
        wake_ups = 0

        def call_soon_threadsafe(self, *args, **options):
            self.wake_ups += 1
            return super().call_soon_threadsafe(*args, **options)

    async def main():
        gate.occupy()
        waiters = [asyncio.ensure_future(fastq.spawn(abs, n)) for n in range(500)]
        await asyncio.sleep(0.002)
        gate.open()
        fastq.spawn(int).join()  # all of them finish while the loop is held here
        assert await asyncio.gather(*waiters) == list(range(500))
        return asyncio.get_running_loop().wake_ups

    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        assert runner.run(main()) <= 1


def test_a_stream_of_offloads_lets_the_loop_serve_its_timers(rt, run):
    async def main():
        timer = asyncio.ensure_future(asyncio.sleep(0.005, "fired"))
        while not timer.done():
            await fastq.spawn(int)
        return timer.result()

    assert run(main()) == "fired"


@pytest.mark.parametrize("workers", [2, 32])
def test_the_loop_runs_beside_a_pure_python_backlog(runtime, run, workers):
    runtime(queues=[fastq.Queue("busy", workers=workers)])
    stop = threading.Event()

    def work():
        sum(n for n in range(2000))
        if not stop.is_set():
            fastq.spawn(work)

    async def main():
        for _ in range(2 * workers):
            fastq.spawn(work)
        try:
            # Were the loop to wait its turn for the GIL among 32 threads, this would take minutes.
            async with asyncio.timeout(PATIENCE):
                return [await asyncio.sleep(0.001, tick) for tick in range(100)]
        finally:
            stop.set()

    assert run(main()) == list(range(100))


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_a_task_may_finish_after_the_awaiting_loop_has_closed(solo, gate, library):
    loop, task = pytest.importorskip(library).new_event_loop(), gate.occupy(result="late")
    loop.set_exception_handler(lambda *_: None)  # asyncio's own complaint about the waiter that is left pending

    async def listen():
        task.add_done_callback(pytest.fail)
        waiter = asyncio.ensure_future(fastq.shield(task))
        await asyncio.sleep(0.002)
        return waiter

    waiter = loop.run_until_complete(listen())
    loop.close()
    gate.open()
    assert task.join(PATIENCE) == "late"
    assert fastq.spawn(abs, -1).join(PATIENCE) == 1
    assert not waiter.done()


def test_several_loops_await_one_task(rt, run):
    arrived = fastq.Semaphore(0)

    async def meet():
        return [await arrived.acquire() for _ in range(3)]

    async def main():
        asyncio.get_running_loop().call_soon(arrived.release)
        return await task

    task = fastq.spawn(meet())
    assert in_threads(*[lambda: run(main())] * 3) == [[True] * 3] * 3


def test_neither_a_result_nor_the_loop_is_kept(rt, run):
    async def main():
        result = weakref.ref(await fastq.spawn(Token))
        eventually(lambda: result() is None)
        return weakref.ref(asyncio.get_running_loop())

    loop = run(main())
    eventually(lambda: gc.collect() >= 0 and loop() is None)
