"""The file in which the parent keeps pickles and buffers for its workers to read."""

import os
import weakref
from collections import defaultdict, deque
from collections.abc import Buffer
from dataclasses import dataclass
from itertools import count

from _fastq_worker._memory import HEADER, MemoryFile
from _fastq_worker.inputs import PAGE, offset_of
from _fastq_worker.platform import require_memory
from _fastq_worker.unpickling import MIN_LARGE_BYTES
from fastq import _core
from fastq._core import Extent

MAX_SERIAL = (1 << 31) - 1


@dataclass(slots=True)
class Block:
    """A power of two of pages, of which those that have never been written cost nothing."""

    offset: int
    size: int
    backed: int = 0  # bytes that have memory
    is_idle: bool = False  # since the last give_back


class ExtentFile:
    """For the manager, though any thread may drop an extent."""

    def __init__(self) -> None:
        self.file = MemoryFile(_core.memory_file())
        self.added = 0  # bytes, in all
        self.large = 0  # blocks that have memory for large data, whether in use or free
        self._end = 0
        self._serials, self._environments = count(), count()
        self._extents: dict[int, weakref.ref[Extent]] = {}  # by location
        self._dropped: deque[tuple[int, Block]] = deque()
        self._free: defaultdict[int, list[Block]] = defaultdict(list)  # by size

    def add(self, *parts: Buffer, is_environment: bool = False) -> Extent:
        """Workers compare the locations of environments, so those have their own serials, too few to wrap round."""
        serial = 1 + next(self._environments if is_environment else self._serials) % MAX_SERIAL
        size = sum(map(len, parts))  # type: ignore[arg-type]
        block = self._allocate(size)
        extent = Extent(location := serial << 32 | block.offset // PAGE, size)
        dropped = self._dropped
        self._extents[location] = weakref.ref(extent, lambda _: dropped.append((location, block)))
        backed = block.backed
        self._set_backed(block, max(backed, HEADER + size))
        self.file.write(block.offset, [*parts], block.offset + backed)
        self.added += size
        return extent

    def at(self, location: int) -> Extent | None:
        return self._extents[location]()

    def read(self, extent: Extent) -> memoryview:
        return self.file.read(offset_of(extent.location))

    def _allocate(self, size: int) -> Block:
        self._collect()
        free = self._free[rounded := max(PAGE, 1 << (HEADER + size - 1).bit_length())]
        try:
            require_memory(size - (free[-1].backed if free else 0))
        except MemoryError:
            self.give_back()
            self.give_back()  # all that is free
            require_memory(size)
        if not free:
            free.append(Block(self._end, rounded))
            self._end += rounded
        block = free.pop()
        block.is_idle = False
        return block

    def _collect(self) -> None:
        while self._dropped:
            location, block = self._dropped.popleft()
            del self._extents[location]
            self._free[block.size].append(block)

    def _set_backed(self, block: Block, backed: int) -> None:
        self.large += (backed >= MIN_LARGE_BYTES) - (block.backed >= MIN_LARGE_BYTES)
        block.backed = backed

    def give_back(self) -> bool:
        """The memory of the blocks that have been free since the last time, for fresh memory is far slower.

        Returns whether other free blocks still have theirs.
        """
        self._collect()
        blocks = [block for free in self._free.values() for block in free if block.backed]
        for block in blocks:
            if block.is_idle:
                self.file.discard(block.offset, block.size)
                self._set_backed(block, 0)
            block.is_idle = True
        return any(block.backed for block in blocks)

    def close(self) -> None:
        """Tasks and tracebacks may keep it mapped, so it is emptied too."""
        self.file.discard(0, self._end)
        os.close(self.file.descriptor)
