import threading

import pytest
from support import Boom, Manual, awaiting, eventually, in_threads, wait

import fastq

DRIVERS = {
    "spawned": fastq.spawn,
    "awaited": lambda future: fastq.spawn(awaiting(future)),
    "block_on": lambda future: fastq.spawn(fastq.block_on, future, queue="blocking"),
}


class Counter(fastq.Pollable[int]):
    def __init__(self, name="", order=None, wakes=1):
        self.name, self.order, self.wakes, self.count = name, [] if order is None else order, wakes, 0

    def poll(self, waker):
        self.count += 1
        self.order.append(self.name)
        for _ in range(self.wakes):
            waker.wake()
        return self.count if self.count == 3 else fastq.PENDING


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("wakes", [1, 5])
def test_a_wake_during_a_poll_brings_one_more_unless_it_finished(solo, driver, wakes):
    counter = Counter(wakes=wakes)
    assert DRIVERS[driver](counter).join() == 3
    solo.shutdown()
    assert counter.count == 3


def test_a_wake_during_a_poll_and_yield_now_go_to_the_back_of_the_queue(solo, gate):
    order = []

    async def yielder():
        for _ in range(3):
            order.append("c")
            await fastq.yield_now()

    gate.occupy()
    tasks = [fastq.spawn(work) for work in (Counter("a", order), Counter("b", order), yielder())]
    gate.open()
    fastq.join(*tasks)
    assert "".join(order) == "abcabcabc"


@pytest.mark.parametrize("driver", DRIVERS)
def test_it_is_polled_only_when_woken_and_never_after_it_finished(solo, driver):
    task = DRIVERS[driver](future := Manual())
    wait(future.polled)
    assert isinstance(future.waker, fastq.Waker)
    with pytest.raises(TimeoutError):
        task.join(0.01)
    future.finish(42)
    assert task.join() == 42
    future.waker.wake()
    solo.shutdown()
    future.waker.wake()
    assert (future.polls, future.closes) == (2, 0)


def test_a_stale_waker_does_not_poll_the_tasks_next_pollable(solo):
    async def both():
        return await first, await second

    first, second = Manual(), Manual()
    task = fastq.spawn(both())
    first.finish(1)
    wait(second.polled)
    first.waker.wake()
    fastq.spawn(int).join()
    second.finish(2)
    assert (task.join(), first.polls, second.polls) == ((1, 2), 2, 2)


def test_wakes_from_many_threads_never_overlap_polls_and_none_is_lost(rt):
    class Exclusive(Manual):
        lock = threading.Lock()

        def poll(self, waker):
            assert self.lock.acquire(blocking=False)
            try:
                return super().poll(waker)
            finally:
                self.lock.release()

    task = fastq.spawn(future := Exclusive())
    wait(future.polled)
    in_threads(*[lambda: [future.waker.wake() for _ in range(20_000)]] * 3)
    future.finish(42)
    assert task.join() == 42


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(("raised", "arrives"), [(Boom, Boom), (StopIteration, RuntimeError)])
def test_an_error_in_poll_finishes_it(solo, driver, raised, arrives):
    task = DRIVERS[driver](future := Manual())
    future.finish(raised())
    assert type(task.exception()) is arrives
    assert future.closes == 0


@pytest.mark.parametrize(("driver", "polls"), [("spawned", 0), ("spawned", 1), ("awaited", 1)])
def test_a_cancelled_pollable_is_closed_once_and_not_polled_again(solo, gate, driver, polls):
    future = Manual()
    if not polls:
        gate.occupy()
    task = DRIVERS[driver](future)
    if polls:
        gate.occupy()
        future.waker.wake()
    task.cancel()
    task.cancel()
    gate.open()
    eventually(task.cancelled)
    solo.shutdown()
    assert (future.polls, future.closes) == (polls, 1)


def test_an_error_in_close_is_logged(solo, log):
    class Unclean(Manual):
        def close(self):
            raise Boom

    task = fastq.spawn(Unclean())
    task.cancel()
    assert log.take().exc_info[0] is Boom
    eventually(task.cancelled)


def test_poll_must_be_defined(solo):
    with pytest.raises((NotImplementedError, TypeError), match="poll"):
        fastq.spawn(fastq.Pollable()).join()
