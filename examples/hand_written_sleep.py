"""What `fastq.sleep` does, written by hand: a future that something outside the runtime wakes."""

import threading

import fastq


class Sleep(fastq.Pollable[None]):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.timer: threading.Timer | None = None
        self.elapsed = False

    def poll(self, waker: fastq.Waker):
        if self.elapsed:
            return None
        if self.timer is None:
            self.timer = threading.Timer(self.seconds, self.ring, [waker])
            self.timer.start()
        return fastq.PENDING  # the worker is free until the wake

    def ring(self, waker: fastq.Waker) -> None:
        self.elapsed = True  # before the wake, so that the next poll sees it
        waker.wake()

    def close(self) -> None:
        """Called if the sleep is abandoned."""
        if self.timer is not None:
            self.timer.cancel()
        print("timer stopped")


async def nap(seconds: float) -> None:
    print(f"sleeping for {seconds} s")
    await Sleep(seconds)
    print(f"woke after {seconds} s")


with fastq.Runtime(queues=[fastq.Queue("only", workers=1)]):
    long = fastq.spawn(nap(3600))
    fastq.spawn(nap(0.05)).join()  # the long sleep does not hold the only worker
    long.cancel()
