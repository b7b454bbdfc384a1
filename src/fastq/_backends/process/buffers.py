"""Large buffers on their way to and from workers."""

import weakref
from collections.abc import Hashable, Iterator

from _fastq_worker._memory import address_of, are_equal, private_copy
from _fastq_worker.platform import require_memory
from fastq._backends.process.extents import ExtentFile
from fastq._core import Extent

SAMPLES = 256  # bytes by which a buffer is looked up, where its address is new


class Buffers:
    """One that has not changed keeps its extent, so workers share its memory, and a global keeps its version."""

    def __init__(self, file: ExtentFile) -> None:
        self._file = file
        self._extents: weakref.WeakValueDictionary[Hashable, Extent] = weakref.WeakValueDictionary()

    def store(self, buffer: memoryview) -> Extent:
        size = len(buffer)
        # Pickling makes some buffers afresh each time.
        keys = (size, address_of(buffer)), (size, bytes(buffer[:: size // SAMPLES]))
        known = filter(None, dict.fromkeys(map(self._extents.get, keys)))
        extent = next((each for each in known if are_equal(buffer, self._file.read(each))), None)
        extent = extent or self._file.add(buffer)
        self._extents.update(dict.fromkeys(keys, extent))
        return extent


def copy_buffers(message: memoryview, sizes: list[int]) -> Iterator[bytearray]:
    """Those at the end of a worker's message. As ordinary memory they need no file, and outlive the queue."""
    start = len(message) - sum(sizes)
    require_memory(sum(sizes))
    for size in sizes:
        yield private_copy(message[start : start + size])
        start += size
