"""Closes the async generators that a runtime's tasks abandon."""

import contextlib
import weakref
from collections.abc import AsyncGenerator
from typing import Any

from fastq import _core

Generator = AsyncGenerator[Any, Any]


class Generators:
    def __init__(self, runtime: _core.RuntimeCore) -> None:
        self.runtime = runtime
        self.live: set[weakref.ref[Generator]] = set()  # a WeakSet cannot be copied while threads add to it

    def remember(self, generator: Generator) -> None:
        self.live.add(weakref.ref(generator, self.live.discard))

    def close(self, generator: Generator) -> None:
        """Runs on whichever thread drops the generator."""
        with contextlib.suppress(RuntimeError):  # the runtime has stopped
            _core.spawn_inside(self.runtime, _close(generator))

    def close_all(self) -> bool:
        """False if there was none to close."""
        found = False
        while self.live:
            with contextlib.suppress(KeyError):
                generator = self.live.pop()()
                if generator is not None and getattr(generator, "ag_frame", None) is not None:
                    self.close(generator)
                    found = True
        return found


async def _close(generator: Generator) -> None:
    await generator.aclose()
