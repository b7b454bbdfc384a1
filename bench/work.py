"""What the tasks do. Each function returns its argument plus one, so one check serves them all.

Amounts of work are fixed, so that every process does the same. The durations in the names are
nominal; the serial contender shows the real ones.
"""

import hashlib
import time
from collections.abc import Awaitable, Callable

_STEPS_PER_US = 55
_BLOCK = bytes(190_000)


def trivial(i: int) -> int:
    return i + 1


def _compute(microseconds: int) -> int:
    total = 0
    for step in range(microseconds * _STEPS_PER_US):
        total += step & 3
    return 1


def python_20us(i: int) -> int:
    return i + _compute(20)


def python_50us(i: int) -> int:
    return i + _compute(50)


def python_100us(i: int) -> int:
    return i + _compute(100)


def python_2ms(i: int) -> int:
    return i + _compute(2_000)


def python_40ms(i: int) -> int:
    return i + _compute(40_000)


def pause(seconds: float) -> float:
    """This one returns its argument."""
    if seconds:
        time.sleep(seconds)
    return seconds


def sha256_100us(i: int) -> int:
    hashlib.sha256(_BLOCK).digest()  # releases the GIL
    return i + 1


def sleep_2ms(i: int) -> int:
    time.sleep(0.002)
    return i + 1


async def async_sleep_2ms(sleep: Callable[[float], Awaitable[None]], i: int) -> int:
    await sleep(0.002)
    return i + 1


async def async_trivial(i: int) -> int:
    return i + 1
