"""Where Executor differs from the standard pool, and `Runtime.executor`."""

import asyncio
import concurrent.futures as cf
import contextvars
import signal
import threading

import pytest
from support import PATIENCE, Boom, finish_script, in_threads, run_script, start_script, thread_name, throw

import fastq

user = contextvars.ContextVar("user", default=None)


@pytest.fixture(params=["own threads", "over a runtime"])
def pool(request, gate):
    """An executor with one thread."""
    with fastq.Executor(1) if request.param == "own threads" else request.getfixturevalue("solo").executor() as pool:
        yield pool
        gate.open()


def test_a_task_sees_a_copy_of_the_submitters_context(pool):
    def request(name):
        user.set(name)
        pool.submit(user.set, "private").result()
        return pool.submit(user.get).result(), user.get()

    assert [contextvars.Context().run(request, name) for name in "ab"] == [("a", "a"), ("b", "b")]


def test_with_an_initializer_a_task_sees_a_copy_of_its_context():
    def request():
        user.set("submitter")
        pool.submit(user.set, "private").result()
        return pool.submit(user.get).result()

    with fastq.Executor(1, initializer=user.set, initargs=("initializer",)) as pool:
        assert contextvars.Context().run(request) == "initializer"


def test_waiting_for_its_own_future_runs_it_on_the_same_thread(pool):
    threads = set()

    def fib(n):
        threads.add(threading.get_ident())
        return n if n < 2 else sum(future.result() for future in [pool.submit(fib, n - 1), pool.submit(fib, n - 2)])

    assert pool.submit(fib, 12).result(PATIENCE) == 144
    assert len(threads) == 1


@pytest.mark.parametrize("how", ["exception", "map"])
def test_other_ways_to_wait_from_inside(pool, how):
    waits = {"exception": lambda: pool.submit(int).exception() is None, "map": lambda: all(pool.map(abs, [1, 2]))}
    assert pool.submit(waits[how]).result(PATIENCE)


def test_no_spare_thread_stands_in_for_one_that_waits():
    release = fastq.Event()
    with fastq.Executor(1) as pool:
        pool.submit(release.wait_blocking)
        with pytest.raises(TimeoutError):
            pool.submit(int).result(0.05)
        release.set()


@pytest.mark.parametrize("by", ["cancel", "shutdown"])
def test_cancelled_futures_are_reported_at_once(pool, gate, by):
    pool.submit(gate)
    gate.reached()
    futures = {pool.submit(int) for _ in range(3)}

    def cancel():
        if by == "shutdown":
            pool.shutdown(wait=False, cancel_futures=True)
        else:
            assert all(future.cancel() for future in futures)

    waited, completed, _ = in_threads(lambda: cf.wait(futures).done, lambda: set(cf.as_completed(futures)), cancel)
    assert waited == completed == cf.wait(futures, 0).done == futures


def test_only_a_failure_that_nobody_saw_is_logged(pool, log):
    async def awaited():
        await asyncio.wrap_future(pool.submit(throw, KeyError))

    assert isinstance(pool.submit(throw, KeyError).exception(), KeyError)
    with pytest.raises(KeyError):
        asyncio.run(awaited())
    pool.submit(throw)
    assert log.take().exc_info[0] is Boom


def test_a_failure_may_be_retrieved_after_the_block(pool, log):
    with pool:
        seen, unseen = pool.submit(throw, KeyError), pool.submit(throw)
    assert isinstance(seen.exception(), KeyError) and not log.records
    del unseen
    assert log.take().exc_info[0] is Boom


def test_ctrl_c_leaving_the_block_cancels_the_backlog(pool, gate):
    with pytest.raises(KeyboardInterrupt), pool:
        running = pool.submit(gate, "stands")
        gate.reached()
        queued = pool.submit(int)
        queued.add_done_callback(lambda _: gate.open())
        raise KeyboardInterrupt
    assert queued.cancelled() and running.result(PATIENCE) == "stands"


@pytest.mark.parametrize("wait", ["futures[-1].result()", "pool.shutdown()", "pool.__exit__(None, None, None)"])
def test_one_ctrl_c_ends_a_program_with_a_long_backlog(wait):
    script = f"""
        import time, fastq
        pool = fastq.Executor(2)
        futures = [pool.submit(time.sleep, 0.01) for _ in range(20_000)]
        print("ready")
        {wait}
    """
    with start_script(script) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert finish_script(process, -signal.SIGINT, quiet=False).stderr.endswith("KeyboardInterrupt\n")


def test_with_a_capacity_submit_waits_for_room(gate):
    submitted = threading.Event()

    def open_later():
        early = submitted.wait(0.02)
        gate.open()
        assert not early

    with fastq.Executor(1, capacity=2) as pool:
        pool.submit(gate)
        gate.reached()
        pool.submit(int), pool.submit(int)
        assert in_threads(lambda: (pool.submit(abs, -1), submitted.set())[0].result(), open_later)[0] == 1
        assert list(pool.map(abs, range(200))) == list(range(200))


def test_capacity_must_be_positive():
    with pytest.raises(ValueError, match="capacity"):
        fastq.Executor(capacity=0)


def test_a_runtimes_executor_uses_the_queue_it_was_given(runtime):
    rt = runtime(high=1, low=1, stealing=False)
    for options, queue in ({}, "low"), ({"priority": fastq.HIGH}, "high"), ({"queue": "blocking"}, "blocking"):
        with rt.executor(**options) as pool:
            assert type(pool) is fastq.Executor
            assert pool.submit(thread_name).result().startswith(f"fastq-{queue}-")
    with pytest.raises(ValueError, match="missing"):
        rt.executor(queue="missing")


def test_shutting_down_a_runtimes_executor_ends_only_its_own_work(solo, gate):
    mine, other = solo.executor(), solo.executor()
    gate.occupy()
    cancelled, kept, task = mine.submit(int), other.submit(abs, -1), solo.spawn(abs, -2)
    mine.shutdown(cancel_futures=True)
    assert cancelled.cancelled()
    with pytest.raises(RuntimeError):
        mine.submit(int)
    gate.open()
    other.shutdown()
    assert (kept.result(0), task.join(PATIENCE), solo.spawn(abs, -3).join(PATIENCE)) == (1, 2, 3)


def test_a_runtime_outlives_the_loops_that_use_it_as_default_executor(rt, run):
    async def main():
        asyncio.get_running_loop().set_default_executor(rt.executor())
        return await asyncio.to_thread(thread_name)

    assert run(main()).startswith("fastq-") and run(main()).startswith("fastq-")


def test_tasks_that_a_pool_spawns_do_not_use_up_its_threads():
    with fastq.Executor(1) as pool:
        assert pool.submit(lambda: fastq.spawn(abs, -1, priority=fastq.HIGH).join()).result(PATIENCE) == 1


def test_the_first_job_starts_at_once(gate):
    with fastq.Executor(2) as pool:
        futures = [pool.submit(gate) for _ in range(10)]
        pool.shutdown(wait=False, cancel_futures=True)
        assert futures[0].running() and futures[-1].cancelled()
        gate.open()


def test_submit_after_interpreter_shutdown_raises_as_the_standard_pool_does():
    script = """
        import atexit
        atexit.register(lambda: pool.submit(id, None))
        import fastq
        pool = fastq.Executor(5)
    """
    assert "RuntimeError: cannot schedule new futures" in run_script(script, quiet=False).stderr


def test_a_full_executor_refuses_an_event_loop_and_does_not_block_it(gate):
    async def main():
        with pytest.raises(fastq.QueueFull):
            asyncio.get_running_loop().run_in_executor(pool, int)

    with fastq.Executor(1, capacity=1) as pool:
        pool.submit(gate)
        gate.reached()
        pool.submit(int)
        in_threads(lambda: asyncio.run(main()))
        gate.open()
