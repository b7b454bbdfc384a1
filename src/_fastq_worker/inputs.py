"""A worker's view of the parent's file."""

import mmap
from _weakref import ref

from _fastq_worker._memory import MemoryFile

PAGE = 4096  # a location is a serial number << 32 | a page of the file


def offset_of(location: int) -> int:
    return location % (1 << 32) * PAGE


class Inputs:
    """The parent must not recycle a buffer that is mapped here, so it is told of each that outlasts its call."""

    def __init__(self, descriptor: int) -> None:
        self.file = MemoryFile(descriptor)
        self.mappings: dict[int, tuple[int, ref[mmap.mmap]]] = {}  # with their locations, by id
        self.changes: list[tuple[int, int]] = []  # locations, each with how many more mappings of it there are

    def read(self, location: int) -> memoryview:
        return self.file.read(offset_of(location))

    def map(self, location: int) -> memoryview:
        view = self.file.map_private(offset_of(location))
        key, mappings, changes = id(view.obj), self.mappings, self.changes

        def on_unmap(_: object) -> None:
            del mappings[key]
            changes.append((location, -1))

        mappings[key] = location, ref(view.obj, on_unmap)  # type: ignore[arg-type]
        changes.append((location, 1))
        return view

    def take_changes(self) -> dict[int, int]:
        """Those that have not cancelled out. Any thread may add to them meanwhile."""
        net: dict[int, int] = {}
        while self.changes:
            location, change = self.changes.pop()
            net[location] = net.get(location, 0) + change
        return {location: change for location, change in net.items() if change}

    def before_fork(self) -> None:
        """The parent will not hear of the child's mappings, so every page is copied now."""
        for _, get in self.mappings.copy().values():
            if (mapping := get()) is not None:
                mapping[:: mmap.PAGESIZE] = mapping[:: mmap.PAGESIZE]
