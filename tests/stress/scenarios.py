"""What the soak mixes. Each scenario checks its own results, and returns how many tasks it spawned.

Any number run at once, on plain threads, against the current runtime. `size` is about how many tasks to spawn.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import ctypes
import operator
import os
import queue
import time

import fastq

SCENARIOS = {}  # each with its largest size
VARIABLE = contextvars.ContextVar("variable")

# A real C function, so that no GIL is involved: getpagesize fails with its result, and sched_yield succeeds.
LIBC = ctypes.CDLL(None)
YIELD, FAIL = (ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)((name, LIBC)) for name in ("sched_yield", "getpagesize"))
YIELD_RANGE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(("sched_yield", LIBC))


class Planned(Exception):
    pass


def scenario(size):
    def register(function):
        SCENARIOS[function] = size
        return function

    return register


def priority(rng):
    return rng.choice([fastq.HIGH, fastq.LOW])


def mark(runs, index):
    runs[index] += 1
    return index


async def mark_later(runs, index):
    await fastq.yield_now()
    return mark(runs, index)


def check_once(runs, results):
    assert results == list(range(len(runs)))
    assert runs.count(1) == len(runs), f"run counts {set(runs)}"


def drive(rng, coroutine):
    """Run it under block_on, in asyncio or as a task. Returns how many tasks that took."""
    how = rng.choice([fastq.block_on, asyncio.run, fastq.join])
    how(coroutine)
    return how is fastq.join


@scenario(60_000)
def calls(rng, size):
    runs, level, work = bytearray(size), priority(rng), rng.choice([mark, mark, mark_later])
    check_once(runs, fastq.join(*[fastq.spawn(work, runs, i, priority=level) for i in range(size)]))
    return size


@scenario(60_000)
def tree(rng, size):
    async def grow(start, stop):
        if stop - start == 1:
            return mark(runs, start)
        middle = (start + stop) // 2
        return sum(await fastq.gather(grow(start, middle), grow(middle, stop)))

    runs = bytearray(size // 2)
    assert fastq.spawn(grow(0, len(runs)), priority=priority(rng)).join() == sum(range(len(runs)))
    assert runs.count(1) == len(runs)
    return 2 * len(runs) - 1


@scenario(2000)
def nested_joins(rng, size):
    def count(leaves):
        if leaves == 1:
            return 1
        other = fastq.spawn(count, leaves // 2)
        return count(leaves - leaves // 2) + other.join()

    assert fastq.spawn(count, size, priority=priority(rng)).join() == size
    return size


@scenario(300)
def one_by_one(rng, size):
    def set_and_get(value):
        before = VARIABLE.get()
        VARIABLE.set(value)
        return before

    for i in range(size):
        VARIABLE.set(i)
        task = fastq.spawn(set_and_get, None, priority=priority(rng))
        assert task.join(rng.choice([None, 600])) == i == VARIABLE.get()
    return size


@scenario(1500)
def endings(rng, size):
    """Success, failure, cancelling, dropping and detaching race each other."""

    async def work(index, delay):
        starts[index] += 1
        try:
            await fastq.sleep(delay)
            if index % 5 == 0:
                raise Planned(index)
            return index
        finally:
            ends[index] += 1

    starts, ends, heard, tasks = bytearray(size), bytearray(size), queue.SimpleQueue(), []
    for i in range(size):
        tasks.append(fastq.spawn(work(i, 3600 if i % 3 == 0 else rng.choice([0, 1e-4])), priority=priority(rng)))
        tasks[i].add_done_callback(heard.put)
        rng.choice([tasks[i].done, tasks[i].detach, rng.choice(tasks).cancel, tasks[i].cancel_on_drop])()
    for task in tasks[::3]:
        task.cancel()
    for i, outcome in enumerate(fastq.try_join(*tasks)):
        if outcome.ok:
            assert outcome.value == i
        else:
            assert isinstance(outcome.error, fastq.TaskCancelled if tasks[i].cancelled() else Planned), outcome.error
    assert starts == ends and max(starts) <= 1
    assert {heard.get() for _ in tasks} == set(tasks) and heard.empty()
    return size


@scenario(1000)
def pipeline(rng, size):
    """Timeouts and select lose no item, between coroutines and a thread."""

    async def send(items):
        for item in items:
            await channel.send(item)

    async def receive(patience):
        with contextlib.suppress(fastq.ChannelClosed):
            while True:
                index, item = await fastq.select(channel.recv(), fastq.sleep(patience))
                if index == 0:
                    received.append(item)
                with contextlib.suppress(TimeoutError):
                    async with fastq.timeout(patience):
                        received.append(await channel.recv())

    async def main():
        async with fastq.TaskGroup() as group:
            for patience in 1e-5, 1e-3:
                group.spawn(receive(patience))
            by_thread = group.spawn(list, channel, queue="blocking")
            await fastq.gather(*[send(range(i, size, 3)) for i in range(3)])
            channel.close()
        received.extend(by_thread.result())

    channel, received = fastq.Channel(rng.choice([None, 0, 1, 16])), []
    extra = drive(rng, main())
    assert sorted(received) == list(range(size))
    return 6 + extra


@scenario(300)
def locks(rng, size):
    async def add():
        await go.wait()
        async with permits, lock:
            before = total[0]
            await fastq.yield_now()
            total[0] = before + 1

    def add_blocking():
        go.wait_blocking()
        with permits, lock:
            total[0] += 1

    go, lock, permits, total = fastq.Event(), fastq.Lock(), fastq.Semaphore(3), [0]
    tasks = [fastq.spawn(add if i % 50 else add_blocking, priority=priority(rng)) for i in range(size)]
    go.set()
    assert len(set(fastq.as_completed(tasks))) == size == total[0]
    return size


@scenario(500)
def hand_written(rng, size):
    class Countdown(fastq.Pollable):
        left = 3

        def poll(self, waker):
            self.left -= 1
            if self.left <= 0:
                return self.left
            mail.put(waker.wake)
            return fastq.PENDING

    mail = queue.SimpleQueue()
    tasks = [fastq.spawn(Countdown(), priority=priority(rng)) for _ in range(size)]
    runnable, prepared = fastq.prepare(Countdown(), lambda runnable: mail.put(runnable.run))
    runnable.schedule()
    for _ in range(2 * size + 5):
        mail.get()()
    assert fastq.join(prepared, *tasks) == [0] * (size + 1) and mail.empty()
    return size


@scenario(500)
def awaiting(rng, size):
    async def ticks():
        try:
            async for _ in fastq.interval(1e-4):
                yield
        finally:
            await fastq.yield_now()

    async def main():
        tasks = [fastq.spawn(mark, runs, i) for i in range(size)]
        async with contextlib.aclosing(ticks()) as clock:
            await anext(clock)
        assert await fastq.shield(tasks[-1]) == size - 1
        check_once(runs, [await task for task in tasks])

    runs = bytearray(size)
    return size + drive(rng, main())


@scenario(200)
def other_queues(rng, size):
    runs, name = bytearray(size), rng.choice(["blocking", "io", "pool"])
    work = mark_later if name == "io" else mark
    tasks = [fastq.spawn(work, runs, i, queue=name) for i in range(size)]
    doomed = fastq.spawn(asyncio.sleep, 3600, queue="io")
    check_once(runs, fastq.join(*tasks))
    assert doomed.cancel() and not fastq.try_join(doomed)[0].ok
    return size + 1


@scenario(200)
def processes(rng, size):
    tasks = [fastq.spawn(operator.neg, -i, queue="process", priority=priority(rng)) for i in range(size)]
    assert fastq.join(*tasks) == list(fastq.map(abs, range(size), queue="process")) == list(range(size))
    return size


@scenario(20_000)
def mapping(rng, size):
    runs, ordered = bytearray(size), rng.random() < 0.5
    work = rng.choice([mark, mark, mark_later])
    items = rng.choice([range(size), (i for i in range(size))])  # a generator's are published one by one
    results = fastq.map(work, [runs] * size, items, ordered=ordered, window=rng.choice([None, 64]))
    check_once(runs, (list if ordered else sorted)(results))
    for _ in fastq.map(time.sleep, iter(int, 1)):
        break
    return 0


@scenario(60)
def large_results(rng, size):
    """The bound on memory stops and restarts the workers."""
    ordered, work = rng.random() < 0.5, rng.choice([mark, mark_later])

    async def later(i):
        return await work(runs, i), bytes(8_000_000)

    runs = bytearray(size)
    fn = later if work is mark_later else lambda i: (work(runs, i), bytes(8_000_000))
    check_once(runs, (list if ordered else sorted)(i for i, _ in fastq.map(fn, range(size), ordered=ordered)))
    return 0


@scenario(200)
def nested_futures(rng, size):
    def count(leaves):
        return 1 if leaves == 1 else pool.submit(count, leaves // 2).result() + count(leaves - leaves // 2)

    with fastq.Executor(rng.randint(1, 4)) as pool:
        assert pool.submit(count, size).result() == size
    return 0


@scenario(2000)
def executor(rng, size):
    runs = bytearray(size)
    shared = rng.random() < 0.5
    with fastq.current_runtime().executor() if shared else fastq.Executor(3, capacity=rng.choice([None, 64])) as pool:
        futures = [pool.submit(mark, runs, i) for i in range(size)]
        cancelled = {i for i in rng.sample(range(size), size // 8) if futures[i].cancel()}
        assert not concurrent.futures.wait(futures).not_done
    assert list(runs) == [i not in cancelled for i in range(size)]
    return size if shared else 0


@scenario(1000)
def native(rng, size):
    failing = fastq.native.spawn(FAIL, bytearray(8))
    endless = fastq.native.parallel_for(YIELD_RANGE, 2**40)
    tasks = [fastq.native.spawn(YIELD, priority=priority(rng)) for _ in range(size)]
    endless.cancel()
    tasks.append(fastq.native.parallel_for(YIELD_RANGE, 10_000, b"data", priority=priority(rng)))
    assert fastq.join(*tasks) == [None] * (size + 1)
    assert failing.exception().code == os.sysconf("SC_PAGESIZE")
    fastq.try_join(endless)
    return size + 3


@scenario(100)
def watching(rng, size):
    """Looks at the tasks that other scenarios have in flight."""
    with fastq.trace(os.devnull):
        count = calls(rng, size)
        assert isinstance(fastq.current_runtime().dump(), str)
    assert all(min(each.queued, each.running) >= 0 for each in fastq.current_runtime().stats().values())
    return count
