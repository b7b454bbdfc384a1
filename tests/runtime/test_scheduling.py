"""Priorities, stealing, fairness and capacity."""

import asyncio
import threading

import pytest
from support import PATIENCE, Gate, Manual, eventually, run_script, thread_name, wait

import fastq
from fastq import HIGH, LOW, Queue
from fastq._platform import usable_cpus


def stays_queued(task):
    with pytest.raises(TimeoutError):
        task.join(0.03)
    return True


@pytest.mark.parametrize("priority", [HIGH, LOW])
@pytest.mark.parametrize("stealing", [True, False])
def test_workers_steal_from_the_very_first_task_unless_told_not_to(runtime, gate, priority, stealing):
    rt = runtime(high=1, low=1, stealing=stealing)
    first, second = [fastq.spawn(lambda: gate(thread_name()), priority=priority) for _ in range(2)]
    gate.reached(1 + stealing)
    assert stays_queued(second)
    assert rt.stats()[second.queue].running == 1 + stealing
    gate.open()
    assert (first.join() != second.join()) is stealing
    assert sum(stats.stolen for stats in rt.stats().values()) == stealing


def test_by_default_low_fills_every_core_and_high_still_starts_at_once(runtime, gate):
    rt = runtime()
    backlog = [fastq.spawn(gate) for _ in range(200)]
    gate.reached(usable_cpus())
    assert stays_queued(backlog[-1])
    assert rt.stats()["low"].running == usable_cpus()
    assert fastq.spawn(thread_name, priority=HIGH).join(PATIENCE).startswith("fastq-high-")


def test_giving_high_reserves_no_worker(runtime, gate):
    runtime(high=2, low=1)
    for _ in range(3):
        gate.occupy(priority=LOW)
    assert stays_queued(fastq.spawn(int, priority=HIGH))


def test_reserved_workers_never_steal(runtime, gate):
    runtime(queues=[Queue("a", workers=3, steals_from=["b"], reserve=2), Queue("b", workers=0)])
    gate.occupy(queue="b")
    assert stays_queued(fastq.spawn(int, queue="b"))
    assert fastq.spawn(int, queue="a").join(PATIENCE) == 0


def test_a_worker_serves_its_own_queue_and_then_its_victims_in_order(runtime, gate):
    runtime(queues=[Queue("c", workers=0), Queue("b", workers=0), Queue("a", workers=1, steals_from=["b", "c"])])
    order = []
    gate.occupy(queue="a")
    tasks = [fastq.spawn(order.append, name, queue=name) for name in "cba" * 50]
    gate.open()
    fastq.join(*tasks)
    assert order == sorted(order)


def test_high_overtakes_a_backlog_that_its_worker_has_begun_to_steal(runtime, gate):
    runtime(high=1, low=0)
    order, second = [], Gate()
    gate.occupy()
    backlog = [fastq.spawn(second)] + [fastq.spawn(order.append, "low") for _ in range(200)]
    gate.open()
    second.reached()
    fastq.spawn(order.append, "high", priority=HIGH)
    second.open()
    fastq.join(*backlog)
    assert order.index("high") == 0


@pytest.mark.parametrize("held", [True, False])
def test_tasks_from_outside_start_in_order_on_one_worker(solo, gate, held):
    order = []
    if held:
        gate.occupy()
    tasks = [fastq.spawn(order.append, n) for n in range(5000)]
    gate.open()
    fastq.join(*tasks)
    assert order == list(range(5000))


def ping_pong(stop):
    async def player(mine, theirs):
        while not stop.is_set():
            theirs.set()
            await mine.wait()
            mine.clear()
        theirs.set()

    a, b = fastq.Event(), fastq.Event()
    return fastq.gather(player(a, b), player(b, a))


def respawn(stop):
    if not stop.is_set():
        fastq.spawn(respawn, stop)


async def spawn_and_await(stop):
    while not stop.is_set():
        await fastq.spawn(int)


async def await_what_is_ready(stop):
    done = fastq.spawn(int)
    while not stop.is_set():
        await done


@pytest.mark.parametrize("hog", [ping_pong, respawn, spawn_and_await, await_what_is_ready])
@pytest.mark.parametrize("victim", ["from outside", "older sibling", "yielding"])
def test_no_task_starves(solo, hog, victim):
    stop, begun = threading.Event(), threading.Event()

    async def yield_then_stop():
        await fastq.yield_now()
        stop.set()

    def parent():
        if victim != "from outside":
            fastq.spawn(stop.set if victim == "older sibling" else yield_then_stop)
        fastq.spawn(lambda: begun.set() or hog(stop))

    fastq.spawn(parent)
    try:
        wait(begun)
        if victim == "from outside":
            fastq.spawn(stop.set)
        wait(stop)
    finally:
        stop.set()


def test_low_advances_under_a_flood_of_high(runtime):
    runtime()
    stop = threading.Event()
    for _ in range(20):
        fastq.spawn(respawn, stop, priority=HIGH)
    try:
        assert [fastq.spawn(int).join(PATIENCE) for _ in range(10)] == [0] * 10
    finally:
        stop.set()


def test_a_batch_is_not_left_behind_a_busy_worker(runtime, gate):
    runtime(queues=[Queue("pair", workers=2)])
    stuck = Gate()
    gate.occupy()
    gate.occupy()
    fastq.spawn(stuck)
    tasks = [fastq.spawn(int) for _ in range(500)]
    gate.open()
    assert [task.join(PATIENCE) for task in tasks] == [0] * 500


def test_a_queue_full_of_blocked_tasks_leaves_the_others_answering(runtime, gate):
    runtime(queues=[Queue("stuck", workers=2), Queue("free", workers=1)])
    for _ in range(10):
        fastq.spawn(gate, queue="stuck")
    gate.reached(2)
    assert [fastq.spawn(int, queue=name).join(PATIENCE) for name in ("free", "blocking")] == [0, 0]


def test_an_idle_runtime_sleeps_and_a_trickle_costs_little():
    script = """
        import pathlib, time, fastq

        def wake_ups():
            texts = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/status")]
            return sum(int(text.split("voluntary_ctxt_switches:")[1].split()[0]) for text in texts)

        def share_of_a_core(action):
            cpu, wall = time.process_time(), time.monotonic()
            for _ in range(20):
                action()
                time.sleep(0.01)
            return (time.process_time() - cpu) / (time.monotonic() - wall)

        fastq.join(*[fastq.spawn(int) for _ in range(1000)])
        while share_of_a_core(lambda: fastq.spawn(int)) > 0.05:  # tried until the script's time is up
            pass
        while (wake_ups(), time.sleep(0.2))[0] + 3 < wake_ups():
            pass
        print("asleep")
    """
    assert run_script(script).stdout == "asleep\n"


@pytest.fixture
def full(runtime, gate):
    """Makes a queue of capacity 2 whose worker is at the gate, and returns the two tasks that fill it."""

    def fill(first=gate, **options):
        runtime(queues=[Queue("other", workers=1), Queue("small", workers=1, capacity=2, **options)])
        running = fastq.spawn(first)
        gate.reached()
        return running, [fastq.spawn(int) for _ in range(2)]

    return fill


async def nothing():
    pass


def test_a_full_queue_refuses_until_a_task_starts_or_is_cancelled(full, gate):
    _, waiting = full()
    for work in int, nothing():
        with pytest.raises(fastq.QueueFull, match="small"):
            fastq.spawn(work)
    assert isinstance(fastq.spawn(lambda: fastq.spawn(int, queue="small"), queue="other").exception(), fastq.QueueFull)
    waiting.pop().cancel()
    waiting.append(fastq.spawn(int))
    gate.open()
    assert fastq.join(*waiting) == fastq.join(fastq.spawn(int), fastq.spawn(int)) == [0, 0]


@pytest.mark.parametrize("producer", ["other", "blocking"])
def test_with_block_a_producer_waits_for_room(full, gate, producer):
    full(block=True)

    def produce():
        depths = []
        for _ in range(200):
            fastq.spawn(int, queue="small")
            depths.append(fastq.current_runtime().stats()["small"].queued)
        return max(depths)

    task = fastq.spawn(produce, queue=producer)
    assert stays_queued(task)
    gate.open()
    assert task.join() <= 2


def test_an_event_loop_is_refused_rather_than_blocked(full):
    async def main():
        with pytest.raises(fastq.QueueFull):
            fastq.spawn(int)

    full(block=True)
    asyncio.run(main())


@pytest.mark.parametrize("block", [False, True])
def test_a_task_spawning_onto_its_own_full_queue_is_never_refused(full, gate, block):
    running, _ = full(lambda: gate() or fastq.join(*[fastq.spawn(int) for _ in range(10)]), block=block)
    gate.open()
    assert running.join(PATIENCE) == [0] * 10


def test_a_wake_up_is_never_refused_and_takes_no_room(runtime, gate):
    runtime(queues=[Queue("small", workers=1, capacity=1)])
    task = fastq.spawn(future := Manual())
    wait(future.polled)
    gate.occupy()
    future.waker.wake()
    fastq.spawn(int)
    future.finish(42)
    gate.open()
    assert task.join() == 42


def test_shutdown_releases_a_producer_that_waits_for_room(full, gate):
    full(block=True)
    rt, errors = fastq.current_runtime(), []

    def produce():
        try:
            rt.spawn(nothing())
        except RuntimeError as error:
            errors.append(error)

    threading.Thread(target=produce, daemon=True).start()
    with pytest.raises(TimeoutError):
        rt.shutdown(timeout=0.03)
    gate.open()
    eventually(lambda: errors)
