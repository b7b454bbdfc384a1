"""How far ahead of its consumer a map may read."""

import math
import time

MOST_WINDOW = 4096
MOST_FOR_STRAGGLERS = 64  # items a worker
THREAD_CYCLE = 0.001  # seconds; a window that goes round faster than this is mostly hand-over
REMOTE_CYCLE = 0.25  # room for a few parcels a worker


class Window:
    """It grows only while the consumer waits for something other than the work itself."""

    def __init__(self, fixed: int | None, workers: int, remote: bool) -> None:
        self.size = self.least = self.floor = fixed or min(2 * workers, MOST_WINDOW)
        self.most = fixed or MOST_WINDOW
        self.highest_floor = self.least if remote or fixed else min(MOST_FOR_STRAGGLERS * workers, self.most)
        self.cycle = REMOTE_CYCLE if remote else THREAD_CYCLE
        self.growth = 64 if remote else 2  # at most; each step on the way costs a remote queue several round trips
        self.handed, self.handed_at = 1, math.inf
        self.restart(time.monotonic())

    def restart(self, now: float) -> None:
        self.since, self.count, self.waited = now, 0, 0.0

    def record(self, count: int, asked_at: float) -> None:
        """The consumer gets count results, having asked at that time."""
        now = time.monotonic()
        self.count += count
        self.waited += now - asked_at
        # Beside a slow consumer a wait gains little from a wider window, and may be just the OS's doing.
        long_wait = max(2 * self.cycle, 4 * self.size * (asked_at - self.handed_at) / self.handed)
        self.handed, self.handed_at = count or 1, now
        if count >= self.size and now - asked_at > long_wait and self.size < self.highest_floor:
            # All the rest were done before the first, so workers stood idle behind a straggler.
            self.size = self.floor = min(2 * self.size, self.highest_floor)
        elif self.count >= 2 * self.size:  # by now it has consumed a whole window, so its own pace shows
            elapsed = now - self.since
            cycle = elapsed * self.size / self.count
            is_waiting = self.waited > elapsed / 10
            if cycle < self.cycle and is_waiting:
                self.size = min(math.ceil(self.cycle / max(cycle, self.cycle / self.growth)) * self.size, self.most)
            elif cycle > 4 * self.cycle:
                self.floor = self.floor if is_waiting else self.least
                self.size = max(self.size // 2, self.floor)
            self.restart(now)
