"""Two hand-written futures and a coroutine take turns on one worker."""

import threading

import fastq


class Counter(fastq.Pollable[int]):
    """Counts to three, one step for each poll."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count = 0

    def poll(self, waker: fastq.Waker):
        self.count += 1
        print(f"{self.name}: {self.count}")
        if self.count == 3:
            return self.count
        waker.wake()  # a wake during a poll sends the task to the back of its queue
        return fastq.PENDING


async def count(name: str) -> int:
    """The same, as a coroutine."""
    for step in 1, 2:
        print(f"{name}: {step}")
        await fastq.yield_now()
    print(f"{name}: 3")
    return 3


with fastq.Runtime(queues=[fastq.Queue("only", workers=1)]):
    all_queued = threading.Event()
    fastq.spawn(all_queued.wait)  # holds the worker, so that nobody has a head start
    tasks = [fastq.spawn(Counter("one")), fastq.spawn(Counter("two")), fastq.spawn(count("async"))]
    all_queued.set()
    print("results:", fastq.join(*tasks))
