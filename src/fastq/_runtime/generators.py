"""Closes the async generators that tasks abandon."""

import contextlib
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from fastq import _core, _platform

Generator = AsyncGenerator[Any, Any]


class Generators:
    def __init__(self, run: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        self.run = run
        self.live: set[weakref.ref[Generator]] = set()  # a WeakSet cannot be copied while threads add to it

    def remember(self, generator: Generator) -> None:
        self.live.add(weakref.ref(generator, self.live.discard))

    def close(self, generator: Generator) -> None:
        """Runs on whichever thread drops the generator."""
        with contextlib.suppress(RuntimeError):  # the runtime has stopped
            self.run(_close(generator))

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


def _run_anywhere(coroutine: Coroutine[Any, Any, None]) -> None:
    """On the current runtime, or on this thread if that has stopped."""

    async def run() -> None:
        await coroutine

    try:
        _core.spawn_inside(_core.current_runtime()._inner, run())
    except RuntimeError:
        _core.block_on(coroutine)


# One of these may be used by several calls of block_on in turn, so it is closed only when it is dropped, or at exit.
under_block_on = Generators(_run_anywhere)
_core.set_generator_hooks(under_block_on.remember, under_block_on.close)
_platform.after_fork_in_child(under_block_on.live.clear)
