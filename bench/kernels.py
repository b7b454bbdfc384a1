"""One native loop body, compiled by Numba for each way to run it.

A row holds its cost, and is replaced by the sum of that many square roots.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types

numba.config.THREADING_LAYER = "omp"  # type: ignore[attr-defined]


@numba.njit(cache=True)
def _sum_roots(count: float) -> float:
    total = 0.0
    for k in range(1, int(count) + 1):
        total += math.sqrt(k)
    return total


@numba.njit(cache=True)
def serial(rows: np.ndarray) -> None:
    for i in range(len(rows)):
        rows[i] = _sum_roots(rows[i])


@numba.njit(cache=True, parallel=True)
def prange(rows: np.ndarray) -> None:
    for i in numba.prange(len(rows)):
        rows[i] = _sum_roots(rows[i])


@numba.cfunc(types.intc(types.int64, types.int64, types.voidptr), cache=True)
def ranged(start: int, stop: int, data: Any) -> int:
    serial(numba.carray(data, stop, np.float64)[start:])
    return 0


def problem(costs: list[int]) -> tuple[np.ndarray, list[float]]:
    """Rows with these costs, and what they must become."""
    sums = np.cumsum(np.sqrt(np.arange(max(costs) + 1)))
    return np.array(costs, np.float64), sums[costs].tolist()
