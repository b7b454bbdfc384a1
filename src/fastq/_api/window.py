"""How far ahead of its consumer a map may read."""

import math
import time

from fastq import _core


class Window:
    """It grows only while the consumer waits for something other than the work itself."""

    def __init__(self, fixed: int | None, workers: int, remote: bool) -> None:
        self.size = self.least = fixed or min(2 * workers, _core.MAX_WINDOW)
        self.most = fixed or _core.MAX_WINDOW
        # The floor is the size that stragglers call for. The window shrinks no further while the consumer waits.
        self.floor = self.least
        self.highest_floor = self.least if remote or fixed else min(_core.MAX_STRAGGLER_WINDOW * workers, self.most)
        self.cycle = (_core.REMOTE_CYCLE if remote else _core.THREAD_CYCLE) / 1e9  # seconds for a window to go round
        self.growth = _core.REMOTE_GROWTH if remote else 2  # the most at once
        self.handed, self.handed_at = 1, math.inf  # the results that the consumer got last, and when
        self.restart(time.monotonic())

    def shrink(self) -> None:
        """Its results have filled their memory."""
        self.size = self.floor = max(self.size // 2, self.least)
        self.restart(time.monotonic())

    def restart(self, now: float) -> None:
        self.since, self.count, self.waited = now, 0, 0.0

    def record(self, count: int, asked_at: float) -> None:
        """The consumer gets count results, having asked at that time."""
        now = time.monotonic()
        self.count += count
        self.waited += now - asked_at
        seconds_an_item = (asked_at - self.handed_at) / self.handed  # that the consumer took over its last results
        self.handed, self.handed_at = count or 1, now
        if self.size < self.highest_floor and self._met_straggler(count, now - asked_at, seconds_an_item):
            self.size = self.floor = min(2 * self.size, self.highest_floor)
        elif self.count >= 2 * self.size:  # by now it has consumed a whole window, so its own pace shows
            self._fit_cycle(now - self.since)
            self.restart(now)

    def _met_straggler(self, count: int, waited: float, seconds_an_item: float) -> bool:
        """Whether a whole window came at once after a long wait, which means that workers stood idle behind one item.

        The wait must also be long beside the consumer's own time for a window. If not, a wider one would gain little.
        """
        return count >= self.size and waited > max(2 * self.cycle, 4 * self.size * seconds_an_item)

    def _fit_cycle(self, elapsed: float) -> None:
        """Grow a window that goes round too fast while the consumer waits, and halve one that is far too slow."""
        cycle = elapsed * self.size / self.count
        is_waiting = self.waited > elapsed / 10
        if cycle < self.cycle and is_waiting:
            factor = math.ceil(self.cycle / max(cycle, self.cycle / self.growth))
            self.size = min(factor * self.size, self.most)
        elif cycle > 4 * self.cycle:
            self.floor = self.floor if is_waiting else self.least
            self.size = max(self.size // 2, self.floor)
