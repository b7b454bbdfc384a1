"""Each test runs on the standard pool too, which shows that what it expects is the standard behaviour."""

import asyncio
import concurrent.futures as cf
import gc
import itertools
import threading
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PATIENCE, Boom, Gate, Token, eventually, in_threads, run_script, thread_name, throw

import fastq


@pytest.fixture(params=[cf.ThreadPoolExecutor, fastq.Executor], ids=["standard", "fastq"])
def Pool(request):
    return request.param


def outcome(call, *args):
    try:
        return call(*args)
    except cf.CancelledError:
        return cf.CancelledError  # fastq raises a subclass
    except BaseException as error:
        return type(error)


def play(Pool, operations):
    """What can be seen of a pool of one thread. Each call waits at its own gate, so the history is determined."""
    pool, futures, gates, seen, called = Pool(1), [], [], [], []

    def work(gate, error):
        gate()
        return throw(error) if error else gates.index(gate)

    def running():
        return next((future for future in futures if not future.done()), None)

    def submit(error):
        gates.append(gate := Gate())
        idle = running() is None
        try:
            futures.append(pool.submit(work, gate, error=error))
        except RuntimeError:
            gates.pop()
            raise
        if idle:
            gate.reached()

    def finish():
        if future := running():
            future.add_done_callback(lambda _: finished.set())
            finished.clear()
            gates[futures.index(future)].open()
            assert finished.wait(PATIENCE)
            future.exception()
            if future := running():
                gates[futures.index(future)].reached()

    finished = threading.Event()
    for name, argument in operations:
        if name == "submit":
            seen.append(outcome(submit, argument))
        elif name == "finish":
            finish()
        elif name == "shutdown":
            pool.shutdown(wait=False, cancel_futures=argument)
        elif futures:
            future = futures[argument % len(futures)]
            if name == "cancel":
                seen.append(future.cancel())
            elif name == "callback":
                tag = len(seen)
                future.add_done_callback(lambda future, tag=tag: called.append((tag, futures.index(future))))
            else:
                live = [future for future in futures if not future.cancelled()]
                seen.append(sorted(map(futures.index, cf.wait(live, 0, name).done)))
        seen.append([(f.running(), f.done(), f.cancelled(), outcome(f.result, 0), len(called)) for f in futures])
    while running():
        finish()
    pool.shutdown()
    return seen, called, [outcome(lambda f=f: type(f.exception(0))) for f in futures]


SUBMIT = st.tuples(st.just("submit"), st.sampled_from([None, Boom, SystemExit, StopIteration, asyncio.CancelledError]))
ON_FUTURE = st.sampled_from(["finish", "cancel", "callback", cf.FIRST_COMPLETED, cf.FIRST_EXCEPTION, cf.ALL_COMPLETED])
OPERATIONS = st.lists(SUBMIT | st.tuples(ON_FUTURE, st.integers(0, 9)), min_size=5, max_size=20)


@settings(max_examples=80)
@given(OPERATIONS, st.booleans(), OPERATIONS)
def test_any_history_looks_the_same_on_both_pools(before, cancel_futures, after):
    operations = [*before, ("shutdown", cancel_futures), *after]
    assert play(fastq.Executor, operations) == play(cf.ThreadPoolExecutor, operations)


def test_types_names_and_arguments(Pool):
    with Pool(2, "resize") as pool:
        future = pool.submit(dict, fn=1, self=2, priority=3)
        assert isinstance(pool, cf.ThreadPoolExecutor) and isinstance(future, cf.Future)
        assert future.result() == {"fn": 1, "self": 2, "priority": 3}
        assert "finished" in repr(future)
        assert pool.submit(thread_name).result().startswith("resize")
        assert isinstance(pool.submit(3).exception(), TypeError)
        with pytest.raises(cf.InvalidStateError):
            future.set_result(1)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("resize")]
    assert Pool()._max_workers == cf.ThreadPoolExecutor()._max_workers


@pytest.mark.parametrize(("options", "error"), [({"max_workers": 0}, ValueError), ({"initializer": 3}, TypeError)])
def test_bad_options(Pool, options, error):
    with pytest.raises(error):
        Pool(**options)


def test_a_coroutine_is_a_result_like_any_other(Pool):
    async def later():
        return 1

    with Pool(1) as pool:
        assert asyncio.run(pool.submit(later).result()) == 1


def test_every_thread_is_used_and_no_more(Pool):
    meeting = threading.Barrier(5, timeout=PATIENCE)
    with Pool(5) as pool:
        assert len(set(pool.map(lambda _: (meeting.wait(), threading.get_ident())[1], range(50)))) == 5


def test_wait_and_as_completed_race_with_completion(Pool):
    def client():
        for _ in range(30):
            futures = [pool.submit(abs, n) for n in range(20)] + [other.submit(abs, 20)]
            assert cf.wait(futures, PATIENCE, cf.FIRST_COMPLETED).done
            assert sorted(future.result(0) for future in cf.as_completed(futures, PATIENCE)) == list(range(21))

    with Pool(3) as pool, cf.ThreadPoolExecutor(1) as other:
        in_threads(client, client, client)


def test_cancel_races_with_start(Pool):
    ran, called = [], []
    with Pool(2) as pool:
        futures = [pool.submit(ran.append, n) for n in range(3000)]
        in_threads(
            lambda: [future.cancel() for future in reversed(futures)],
            lambda: [future.add_done_callback(called.append) for future in futures],
        )
    assert sorted(ran) == [n for n, future in enumerate(futures) if not future.cancelled()]
    assert len(called) == len(set(called)) == 3000


def test_a_failing_callback_is_logged_and_the_next_still_runs(Pool, gate, caplog, log):
    called = []
    with Pool(1) as pool:
        future = pool.submit(gate)
        future.add_done_callback(lambda _: throw())
        future.add_done_callback(called.append)
        gate.open()
    assert called == [future]
    assert [record.exc_info[0] for record in caplog.records] == [Boom]
    log.records.clear()


def test_map(Pool, gate):
    with Pool(2) as pool:
        assert list(pool.map(pow, range(99), itertools.repeat(2), chunksize=7)) == [n * n for n in range(99)]
        results = pool.map(lambda item: 1 / item, [1, 0, 2])
        assert next(results) == 1
        with pytest.raises(ZeroDivisionError):
            next(results)
        results = pool.map(gate, range(9), timeout=0.002)
        gate.reached(2)  # it is eager
        with pytest.raises(TimeoutError):
            next(results)
        gate.open()


def test_map_with_a_buffersize(Pool):
    with Pool(2) as pool:
        source = itertools.count()
        assert list(itertools.islice(pool.map(abs, source, buffersize=4), 10)) == list(range(10))
        assert next(source) <= 14
        for buffersize, error in (0, ValueError), (1.5, TypeError):
            with pytest.raises(error):
                pool.map(abs, [1], buffersize=buffersize)


def test_the_initializer_runs_once_on_each_thread_first(Pool):
    local, meeting = threading.local(), threading.Barrier(3, timeout=PATIENCE)
    with Pool(3, initializer=lambda tag: vars(local).setdefault("tags", []).append(tag), initargs=("x",)) as pool:
        assert list(pool.map(lambda _: (meeting.wait(), local.tags)[1], range(9))) == [["x"]] * 9


def test_a_failing_initializer_breaks_the_pool(Pool, gate, caplog, log):
    with Pool(1, initializer=lambda: gate() or throw()) as pool:
        futures = [pool.submit(int) for _ in range(3)]
        gate.open()
        assert all(isinstance(future.exception(PATIENCE), cf.thread.BrokenThreadPool) for future in futures)
        with pytest.raises(cf.thread.BrokenThreadPool):
            pool.submit(int)
    assert [record.exc_info[0] for record in caplog.records] == [Boom]
    log.records.clear()


def test_an_exception_leaving_the_block_still_waits_for_the_backlog(Pool):
    with pytest.raises(Boom), Pool(1) as pool:
        futures = [pool.submit(abs, n) for n in range(500)]
        raise Boom
    assert [future.result(0) for future in futures] == list(range(500))


def test_after_shutdown_even_its_own_tasks_cannot_submit(Pool, gate):
    with Pool(1) as pool:
        future = pool.submit(lambda: gate() or pool.submit(int))
        pool.shutdown(wait=False)
        gate.open()
    assert isinstance(future.exception(), RuntimeError)


def test_an_unreferenced_pool_finishes_its_work_and_its_threads_end(Pool, gate):
    pool = Pool(1)
    first, last, watch = pool.submit(gate), pool.submit(threading.current_thread), weakref.ref(pool)
    del pool
    gc.collect()
    assert watch() is None and not first.done()
    gate.open()
    eventually(lambda: not last.result(PATIENCE).is_alive())


def test_an_idle_pool_keeps_no_argument_or_result(Pool):
    with Pool(1) as pool:
        watches = [weakref.ref(token := Token()), weakref.ref(pool.submit(lambda _: Token(), token).result())]
        del token
        eventually(lambda: gc.collect() >= 0 and not any(watch() for watch in watches))


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("raise SystemExit(3)", 3), ("1 / 0", 1)])
def test_exit_waits_for_the_backlog(ending, status):
    script = f"""
        import concurrent.futures, os, time, fastq
        for pool in concurrent.futures.ThreadPoolExecutor(1), fastq.Executor(1):
            pool.submit(time.sleep, 0.05)
            pool.submit(os.write, 1, b"ran ")
        {ending}
    """
    assert run_script(script, returncode=status, quiet=status != 1).stdout == "ran ran "


def test_asyncio(Pool, run, gate):
    async def main():
        loop, pool = asyncio.get_running_loop(), Pool(1, "mine")
        loop.set_default_executor(pool)
        assert (await asyncio.to_thread(thread_name)).startswith("mine")
        assert await asyncio.gather(*(loop.run_in_executor(pool, abs, n) for n in range(99))) == list(range(99))
        with pytest.raises(Boom):
            await asyncio.wrap_future(pool.submit(throw))
        pool.submit(gate)
        queued = pool.submit(int)
        asyncio.wrap_future(queued).cancel()
        await asyncio.sleep(0)
        gate.open()
        return queued.cancelled()

    assert run(main())


def test_dask(Pool):
    dask = pytest.importorskip("dask")
    with Pool(2, "graph") as pool:
        total = dask.delayed(sum)([dask.delayed(pow)(n, 2) for n in range(20)])
        value, name = dask.compute(total, dask.delayed(thread_name)(), scheduler=pool)
        assert value == 2470 and name.startswith("graph")
        with pytest.raises(Boom):
            dask.delayed(throw)().compute(scheduler=pool)
