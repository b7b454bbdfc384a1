import asyncio
import threading

import pytest
from support import PATIENCE, eventually, forever, in_threads, wait

import fastq


@pytest.fixture
def bounded(runtime):
    def enter(capacity=2, **options):
        return runtime(queues=[fastq.Queue("other", 1), fastq.Queue("bounded", 1, capacity=capacity, **options)])

    return enter


def fill(gate):
    gate.occupy()
    return [fastq.spawn(int), fastq.spawn(int)]


def test_a_full_queue_refuses_and_recovers(bounded, gate):
    bounded()
    queued, ran = fill(gate), []
    for work in (ran.append, 1), (forever(),):
        with pytest.raises(fastq.QueueFull, match="bounded"):
            fastq.spawn(*work)
    assert isinstance(fastq.spawn(fastq.spawn, int, queue="other").join(), fastq.Task)
    with pytest.raises(fastq.QueueFull):
        fastq.spawn(lambda: fastq.spawn(int, queue="bounded"), queue="other").join()
    gate.open()
    fastq.join(*queued)
    assert fastq.join(fastq.spawn(abs, -1), fastq.spawn(abs, -2)) == [1, 2] and not ran


def test_cancelling_a_queued_task_makes_room(bounded, gate):
    bounded()
    fill(gate)[0].cancel()
    task = fastq.spawn(abs, -1)
    gate.open()
    assert task.join(PATIENCE) == 1


def test_with_block_a_fast_producer_is_held_to_the_capacity(bounded):
    rt, started = bounded(block=True), []

    def produce():
        for _ in range(500):
            rt.spawn(started.append, None)
            assert rt.stats()["bounded"].queued <= 2 + 3  # the figure is read without stopping the others

    in_threads(produce, produce, produce)
    eventually(lambda: len(started) == 1500)


def test_with_block_spawn_waits_for_room(bounded, gate):
    rt, spawned = bounded(block=True), threading.Event()
    fill(gate)

    def open_later():
        assert not spawned.wait(0.02)
        gate.open()

    assert in_threads(lambda: (rt.spawn(abs, -1), spawned.set())[0].join(), open_later)[0] == 1


def test_block_never_stops_an_event_loop(bounded, gate, run):
    bounded(block=True)
    fill(gate)

    async def main():
        fastq.spawn(int)

    with pytest.raises(fastq.QueueFull):
        run(main())


@pytest.mark.parametrize("block", [False, True])
def test_a_task_spawning_onto_its_own_full_queue_is_not_refused(bounded, gate, block):
    bounded(block=block)
    parent = fastq.spawn(lambda: gate() or fastq.join(*[fastq.spawn(abs, n) for n in range(10)]))
    gate.reached()
    fastq.spawn(int), fastq.spawn(int)
    gate.open()
    assert parent.join(PATIENCE) == list(range(10))


def test_tasks_that_have_started_take_no_room_and_their_wake_ups_are_not_refused(bounded, gate):
    bounded()
    release, waiters = fastq.Event(), []

    async def waiter(started):
        started.set()
        return await release.wait()

    for _ in range(5):
        waiters.append(fastq.spawn(waiter(started := threading.Event())))
        wait(started)
    fill(gate)
    release.set()
    gate.open()
    assert fastq.join(*waiters) == [True] * 5


def test_a_spawn_that_waits_for_room_does_not_hang_shutdown(bounded, gate):
    rt = bounded(block=True)
    fill(gate)

    def produce():
        with pytest.raises(RuntimeError):
            while True:
                rt.spawn(int)

    def stop():
        with pytest.raises(TimeoutError):
            rt.shutdown(timeout=0.02)
        gate.open()
        rt.shutdown(timeout=PATIENCE)

    in_threads(produce, stop)


@pytest.mark.parametrize("block", [False, True])
def test_map_and_executor_work_on_a_bounded_queue(bounded, block):
    rt = bounded(block=block)

    async def main():
        return [item async for item in fastq.map(abs, range(300))]

    assert list(fastq.map(abs, range(300))) == asyncio.run(main()) == list(range(300))
    assert rt.executor().submit(abs, -1).result(PATIENCE) == 1


@pytest.mark.parametrize("capacity", [0, -1])
def test_capacity_must_be_positive(capacity):
    with pytest.raises(ValueError, match="capacity"):
        fastq.Runtime(queues=[fastq.Queue("q", capacity=capacity)])
