"""Pickling the locks, queues, shared values and proxies of multiprocessing, which go only to a process's children."""

import os
import sys
from functools import partial
from types import SimpleNamespace
from typing import Any


class Inheritance:
    """To multiprocessing, it is the Popen of a child that is being started."""

    def __init__(self, files: set[int]) -> None:
        self.files = files  # the descriptors that each new worker gets
        self.is_starting = False
        self.is_lending = False  # the pickle is loaded once, by a worker that can fetch a descriptor from this process

    def reduce(self, value: Any) -> Any:
        """None if it is not one of those."""
        if (context := sys.modules.get("multiprocessing.context")) is None:
            return None
        kind = type(value)
        modules = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
        if not (modules & {"multiprocessing", "socket"} or ("_ctypes" in modules and hasattr(value, "_wrapper"))):
            return None
        reducer = context.reduction.ForkingPickler._extra_reducers.get(kind)
        context.set_spawning_popen(self)
        try:
            return reducer(value) if reducer else value.__reduce_ex__(5)
        finally:
            context.set_spawning_popen(None)

    def duplicate_for_child(self, file: int) -> int:
        if self.is_starting:
            self.files.add(file)
        return file

    def DupFd(self, file: int) -> object:
        if file in self.files:
            return SimpleNamespace(detach=partial(os.dup, file))
        if not self.is_lending:
            raise RuntimeError("a socket, or a queue, pipe or value of multiprocessing, has to go to the initializer")
        from multiprocessing.resource_sharer import DupFd

        return DupFd(file)
