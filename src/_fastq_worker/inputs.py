"""A worker's view of the parent's file."""

from _weakref import ref

from _fastq_worker._memory import MemoryFile, copy_pages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PAGE = 4096  # a location is a serial number << 32 | a page of the file


def offset_of(location: int) -> int:
    return location % (1 << 32) * PAGE


class Inputs:
    """The parent must not recycle a buffer that is mapped here, so it is told of each that outlasts its call."""

    def __init__(self, descriptor: int) -> None:
        self.file = MemoryFile(descriptor)
        self.mappings: dict[int, tuple[int, ref[Any]]] = {}  # their locations, by the ids of weak references to them
        self.changes: list[int | ref[Any]] = []  # the location of each new mapping, and the reference to each dead one

    def read(self, location: int) -> memoryview:
        return self.file.read(offset_of(location))

    def map(self, location: int) -> memoryview:
        view = self.file.map_private(offset_of(location))
        reference = ref(view.obj, self.changes.append)  # a Python callback could swallow a forced cancellation
        self.mappings[id(reference)] = location, reference
        self.changes.append(location)
        return view

    def take_changes(self) -> dict[int, int]:
        """Locations, each with how many more mappings of it there are. Any thread may add a change meanwhile."""
        net: dict[int, int] = {}
        while self.changes:
            change = self.changes.pop()
            location, count = (change, 1) if isinstance(change, int) else (self.mappings.pop(id(change))[0], -1)
            net[location] = net.get(location, 0) + count
        return {location: count for location, count in net.items() if count}

    def before_fork(self) -> None:
        """The parent will not hear of the child's mappings, so every page is copied now."""
        for _, get in self.mappings.copy().values():
            if (mapping := get()) is not None:
                copy_pages(mapping)
