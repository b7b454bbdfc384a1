"""A scheduler of your own from `prepare`: earliest deadline first, on this thread, with no runtime."""

import heapq
import itertools
from collections.abc import Awaitable

import fastq


class DeadlineQueue:
    """For one thread. If wakes can come from others, as a timer's do, use a `queue.PriorityQueue`."""

    def __init__(self) -> None:
        self.ready: list[tuple[int, int, fastq.Runnable]] = []
        self.arrivals = itertools.count()  # breaks ties

    def spawn(self, work: Awaitable[str], deadline: int) -> fastq.Task[str]:
        def schedule(runnable: fastq.Runnable) -> None:
            heapq.heappush(self.ready, (deadline, next(self.arrivals), runnable))

        runnable, task = fastq.prepare(work, schedule)
        runnable.schedule()  # each later wake calls schedule again
        return task

    def run(self) -> None:
        while self.ready:
            *_, runnable = heapq.heappop(self.ready)
            runnable.run()  # one step


async def job(name: str) -> str:
    print(f"{name}: begun")
    await fastq.yield_now()
    print(f"{name}: done")
    return name


queue = DeadlineQueue()
tasks = [queue.spawn(job("report"), 30), queue.spawn(job("reply"), 10), queue.spawn(job("index"), 30)]
queue.run()
print("results:", [task.join() for task in tasks])
