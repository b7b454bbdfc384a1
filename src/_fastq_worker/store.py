"""Reading byte strings from a file that several processes have open. Each follows its length."""

import os
import sys

HEADER = 8
PAGE = 4096  # a location is a serial number << 32 | a page of the parent's file


def size_at(file: int, offset: int) -> int:
    return HEADER + int.from_bytes(os.pread(file, HEADER, offset), sys.byteorder)


def read(file: int, offset: int, size: int) -> bytes:
    parts, done = [], HEADER
    while done < size:
        parts.append(os.pread(file, size - done, offset + done))
        if not parts[-1]:
            raise EOFError("the shared file is shorter than what it should hold")
        done += len(parts[-1])
    return b"".join(parts)


def offset_of(location: int) -> int:
    return location % (1 << 32) * PAGE


def read_extent(file: int, location: int) -> bytes:
    return read(file, offset_of(location), size_at(file, offset_of(location)))
