"""The file in which the parent keeps pickles for its workers to read."""

import mmap
import os
from collections import defaultdict, deque
from itertools import count

from _fastq_worker import store
from fastq import _core, _platform


class ExtentFile:
    """Each extent has a power of two of pages, of which those that it does not write cost nothing. For the manager."""

    def __init__(self) -> None:
        self.file = _core.memory_file()
        self._pages = 0
        self._serials = count(1)
        self._dropped: deque[tuple[int, int]] = deque()  # from any thread
        self._free: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # offsets and bytes held, by pages

    def add(self, data: bytes) -> _core.Extent:
        self.collect()
        pages = pages_for(len(data))
        if self._free[pages]:
            offset, _ = self._free[pages].pop()
        else:
            offset, self._pages = self._pages * store.PAGE, self._pages + pages
        extent = _core.Extent(next(self._serials) << 32 | offset // store.PAGE, len(data), self._dropped.append)
        _core.write_sized(self.file, offset, data)
        return extent

    def collect(self) -> None:
        while self._dropped:
            location, size = self._dropped.popleft()
            self._free[pages_for(size)].append((store.offset_of(location), size))

    def give_back(self) -> None:
        """The memory of the extents that are free. Until then they keep it, since fresh memory is far slower."""
        self.collect()
        for pages, extents in self._free.items():
            if pages * store.PAGE >= mmap.ALLOCATIONGRANULARITY:
                for offset, held in extents:
                    if held:
                        _platform.discard(self.file, offset, pages * store.PAGE)
            extents[:] = [(offset, 0) for offset, _ in extents]

    def close(self) -> None:
        os.close(self.file)


def pages_for(size: int) -> int:
    return 1 << ((size + store.HEADER - 1) // store.PAGE).bit_length()
