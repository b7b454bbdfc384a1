"""Periodic background maintenance: a detached task sweeps a cache until the program ends."""

import time

import fastq


class Cache:
    def __init__(self) -> None:
        self.expiry: dict[str, float] = {}
        self.lock = fastq.Lock()  # one lock for the main thread and the coroutine
        self.swept_clean = fastq.Event()

    def put(self, key: str, lifetime: float) -> None:
        with self.lock:
            self.expiry[key] = time.monotonic() + lifetime
            self.swept_clean.clear()

    async def sweep(self, period: float) -> None:
        try:
            async for _ in fastq.interval(period):  # no drift, and no worker is held between ticks
                async with self.lock:
                    for key in [key for key, expiry in self.expiry.items() if expiry <= time.monotonic()]:
                        del self.expiry[key]
                        print("expired", key)
                    if not self.expiry:
                        self.swept_clean.set()
        finally:
            print("sweeper stopped")


def main() -> None:
    cache = Cache()
    fastq.spawn(cache.sweep(0.02)).detach()  # detached: exit cancels it instead of waiting for it
    for n in range(1, 4):
        cache.put(f"session-{n}", lifetime=0.05 * n)
    cache.swept_clean.wait_blocking()
    print("cache is empty")


if __name__ == "__main__":
    main()
