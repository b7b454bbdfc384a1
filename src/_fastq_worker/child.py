"""What makes a ProcessExecutor's worker a child of its parent, as multiprocessing sees it."""

import multiprocessing
from collections.abc import Callable
from multiprocessing import resource_tracker
from typing import Any


def start_as_child(tracker: int, key: bytes, initializer: Callable[..., Any] | None, args: tuple[Any, ...]) -> None:
    # A tracker of its own would unlink the parent's SharedMemory when the worker ends.
    resource_tracker._resource_tracker._fd = tracker  # type: ignore[attr-defined]
    multiprocessing.current_process().authkey = key
    if initializer is not None:
        initializer(*args)
