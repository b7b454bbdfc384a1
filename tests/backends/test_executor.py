"""What ExecutorQueue sends and when, seen from an executor that runs nothing until the test says so."""

import gc
import json
import queue
import threading
import weakref
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from functools import partial

import pytest
from support import PATIENCE, Boom, Token, eventually, forever, in_threads, throw

import fastq
from _fastq_worker import batch

far = partial(fastq.spawn, queue="far")


class Stepped(Executor):
    """Time passes only as its calls say, so the sizes of batches do not depend on the machine."""

    _max_workers = 1

    def __init__(self):
        self.sent, self.ran, self.now = queue.SimpleQueue(), [], 0

    def submit(self, fn):
        self.sent.put((future := Future(), fn))
        return future

    def next(self):
        return self.sent.get(timeout=PATIENCE)

    def run(self, sent=None):
        """Run one batch. The names of its calls."""
        future, fn = sent or self.next()
        self.ran = []
        future.set_result(fn())
        return self.ran

    def run_all(self, calls):
        batches = []
        while sum(map(len, batches)) < calls:
            batches.append(self.run())
        return batches

    def short(self, name):
        self.ran.append(name)
        return name

    def long(self, name):
        self.now += 1
        return self.short(name)

    def hold(self):
        """Fill the queue's only place. Returns the batch."""
        far(self.long, "hold")
        return self.next()

    def warm_up(self, calls=100):
        tasks = [far(self.short, n) for n in range(calls)]
        self.run_all(calls)
        fastq.join(*tasks)


@pytest.fixture
def over(runtime):
    return lambda executor, **options: runtime(
        queues=[fastq.Queue("cpu", workers=1), fastq.ExecutorQueue("far", executor, **options)]
    )


@pytest.fixture
def stepped(monkeypatch):
    executor = Stepped()
    monkeypatch.setattr(batch, "perf_counter", lambda: executor.now)
    return executor


@pytest.fixture
def rt(over, stepped):
    return over(stepped, in_flight=1)


def test_high_goes_before_low_and_each_in_order(rt, stepped):
    held = stepped.hold()
    for name, priority in [("a", None), ("B", fastq.HIGH), ("c", fastq.LOW), ("D", fastq.HIGH)]:
        far(stepped.long, name, priority=priority)
    stepped.run(held)
    assert stepped.run_all(4) == [["B"], ["D"], ["a"], ["c"]]


def test_a_task_can_be_cancelled_until_it_is_sent(rt, stepped):
    sent, held = far(stepped.long, "sent"), stepped.next()
    argument = Token()
    waiting, last, argument = far(stepped.long, argument), far(stepped.long, "last"), weakref.ref(argument)
    assert waiting.cancel() and waiting.cancelled() and argument() is None
    assert sent.cancel() and not sent.done()
    stats = rt.stats()["far"]
    assert (stats.workers, stats.queued, stats.running, stats.cancelled) == (1, 1, 1, 1)
    assert [stepped.run(held), stepped.run()] == [["sent"], ["last"]]
    assert fastq.join(sent, last) == ["sent", "last"]


def test_short_calls_travel_in_batches_that_grow(rt, stepped):
    held = stepped.hold()
    tasks = [far(stepped.short, n) for n in range(255)]
    stepped.run(held)
    assert list(map(len, stepped.run_all(255))) == [1, 2, 4, 8, 16, 32, 64, 128]
    assert fastq.join(*tasks) == list(range(255))


def test_long_and_unknown_calls_travel_alone_among_short_ones(rt, stepped):
    stepped.warm_up()
    held = stepped.hold()
    calls = {".": stepped.short, "-": stepped.long, "?": lambda name: stepped.short(name)}
    for name in "..--..?..":
        far(partial(calls[name], name))
    stepped.run(held)
    assert list(map("".join, stepped.run_all(9))) == ["..", "-", "-", "..", "?", ".."]


def test_calls_that_turn_long_go_back_to_travelling_alone(rt, stepped):
    def call(long):
        (stepped.long if long else stepped.short)(long)

    held = stepped.hold()
    for long in [False] * 3 + [True] * 7:
        far(call, long)
    stepped.run(held)
    assert list(map(len, stepped.run_all(10))) == [1, 2, 4, 1, 1, 1]


def test_by_default_only_short_calls_are_sent_ahead(over, stepped):
    over(stepped)
    stepped.warm_up()
    held = stepped.hold()
    far(stepped.short, "ahead")
    ahead = stepped.next()
    far(stepped.long, "first"), far(stepped.long, "overtaken")
    stepped.run(held), stepped.run(ahead)
    first = stepped.next()
    far(stepped.long, "urgent", priority=fastq.HIGH)
    assert [stepped.run(first), *stepped.run_all(2)] == [["first"], ["urgent"], ["overtaken"]]


def test_a_lost_batch_fails_its_own_tasks_and_is_not_sent_again(rt, stepped):
    stepped.warm_up()
    held = stepped.hold()
    lost, spared = [far(stepped.short, n) for n in range(3)], far(stepped.long, "spared")
    stepped.run(held)
    stepped.next()[0].set_exception(BrokenExecutor())
    assert stepped.run() == [spared.join()] and stepped.sent.empty()
    assert [type(task.exception()) for task in lost] == [BrokenExecutor] * 3


def test_a_batch_that_the_executor_cancels_cancels_its_task(rt, stepped):
    task = far(int)
    stepped.next()[0].cancel()
    with pytest.raises(fastq.TaskCancelled):
        task.join()


def test_map_is_sliced_by_time_and_high_overtakes_it(rt, stepped):
    consumer = fastq.spawn(list, fastq.map(stepped.long, range(4), queue="far", window=64))
    first = stepped.next()
    far(stepped.long, "urgent", priority=fastq.HIGH)
    assert [stepped.run(first), *stepped.run_all(4)] == [[0], ["urgent"], [1], [2], [3]]
    assert consumer.join() == [0, 1, 2, 3]
    consumer = fastq.spawn(list, fastq.map(stepped.short, range(2000), queue="far", window=1000))
    assert len(stepped.run_all(2000)) < 200
    assert consumer.join() == list(range(2000))


def test_closing_a_map_sends_no_more_of_it(rt, stepped):
    results = fastq.map(stepped.long, range(100), queue="far", window=64)
    consumer = fastq.spawn(next, results)
    stepped.run()
    assert consumer.join() == 0
    second = stepped.next()
    results.close()
    far(stepped.long, "after")
    assert [stepped.run(second), stepped.run()] == [[1], ["after"]]


def test_a_map_whose_batch_is_lost_raises_at_its_place(rt, stepped):
    seen = []
    consumer = fastq.spawn(seen.extend, fastq.map(stepped.long, range(2), queue="far"))
    stepped.run()
    stepped.next()[0].set_exception(BrokenExecutor())
    assert (type(consumer.exception()), seen) == (BrokenExecutor, [0])


def test_shutdown_cancels_what_waits_and_waits_for_what_was_sent(rt, stepped):
    sent, held = far(stepped.long, "sent"), stepped.next()
    waiting = far(stepped.long, "waiting")
    with pytest.raises(TimeoutError):
        rt.shutdown(cancel=True, timeout=0.05)
    stepped.run(held)
    rt.shutdown()
    assert sent.join() == "sent" and waiting.cancelled() and stepped.sent.empty()


def test_a_coroutine_object_is_refused_with_the_reason(rt):
    with pytest.raises(TypeError, match="coroutine"):
        far(forever())


def test_a_done_callback_that_blocks_raises_instead_of_stopping_the_queue(rt, stepped, log):
    first, second = far(stepped.long, 1), far(stepped.long, 2)
    first.add_done_callback(lambda _: second.join())
    stepped.run_all(2)
    assert (log.take().exc_info[0], second.join()) == (RuntimeError, 2)


def test_trace_shows_the_task(rt, stepped, tmp_path):
    with fastq.trace(tmp_path / "run.json"):
        task = far(int, name="traced")
        stepped.run()
        task.join()
    assert "traced" in [event["name"] for event in json.loads((tmp_path / "run.json").read_text())["traceEvents"]]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def test_the_executor_stays_its_owners(over, pool):
    rt = over(pool)
    tasks = [far(abs, -n) for n in range(100)]
    rt.shutdown()
    assert [task.join(0) for task in tasks] == list(range(100))
    assert pool.submit(int).result() == 0
    assert "fastq-far-0" not in [thread.name for thread in threading.enumerate()]


def test_an_executor_that_refuses_fails_the_task(over, pool):
    over(pool)
    pool.shutdown()
    with pytest.raises(RuntimeError, match="after shutdown"):
        far(int).join()


def test_nothing_is_pickled_for_threads(over, pool):
    over(pool)
    lock = threading.Lock()
    assert far(lambda same: same, lock).join() is lock


def test_each_task_from_many_threads_runs_once_or_is_cancelled(over, pool):
    rt = over(pool)

    def produce():
        ran = []
        tasks = [rt.spawn(ran.append, n, queue="far") for n in range(2000)]
        for task in tasks[::3]:
            task.cancel()
        return [n for n, result in enumerate(fastq.try_join(*tasks)) if result.ok] == sorted(ran)

    assert in_threads(produce, produce, produce) == [True] * 3


def test_nothing_outlives_its_handle(over, pool, log):
    over(pool)
    gc.disable()
    try:
        argument = Token()
        task, argument = far(lambda same: same, argument), weakref.ref(argument)
        assert task.join() is argument()
        del task
        eventually(lambda: argument() is None)
        far(throw)
        assert log.take().exc_info[0] is Boom
    finally:
        gc.enable()
