"""One of joblib's batches, as a worker runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

initialized: set[bytes] = set()  # the keys of the backends whose initializers have run here


@dataclass(slots=True)
class JoblibBatch:
    calls: Callable[[], Any]
    key: bytes
    initializer: Callable[[], object] | None

    def __call__(self) -> tuple[Any, float]:
        """Its results, and the seconds that they took."""
        if self.initializer and self.key not in initialized:
            self.initializer()
            initialized.add(self.key)
        start = perf_counter()
        return self.calls(), perf_counter() - start
