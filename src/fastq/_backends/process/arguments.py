"""Pickling a call's arguments, so that what many waiting calls have in common is done once for them all.

Times are counts of spawns. What was read at some time serves every call that had been given its arguments by then.
"""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import MethodType
from typing import Any

from _fastq_worker._memory import address_of
from _fastq_worker.unpickling import MIN_LARGE_BYTES
from fastq._backends.process.buffers import Buffers
from fastq._backends.process.extents import ExtentFile
from fastq._backends.program.definitions import Definition, Definitions
from fastq._backends.program.pieces import mutability_of
from fastq._core import MAX_REPEATED_NODES, Extent, Inspector


@dataclass
class StoredBuffer:
    buffer: memoryview  # so that no other can have its address
    extent: Extent
    checked: int


@dataclass
class Argument:
    """A part of a waiting call that has a large pickle. If another call has it too, it is pickled by itself."""

    value: object
    checked: int = -1
    extent: Extent | None = None  # if that pickle is large
    needs: list[Definition] = field(default_factory=list)
    inspector: Any = None
    is_apart_from: dict[int, bool] = field(default_factory=dict)  # others, by their locations


class Overlap(Exception):
    """Two parts of a call have an object in common, so they must be in one pickle."""


class Arguments:
    """For the manager. A call's extent keeps alive the entries that it uses."""

    def __init__(self, definitions: Definitions, file: ExtentFile, buffers: Buffers) -> None:
        self._definitions, self._file, self._buffers = definitions, file, buffers
        self._stored: weakref.WeakValueDictionary[tuple[int, int], StoredBuffer] = weakref.WeakValueDictionary()
        self._waiting: weakref.WeakValueDictionary[int, Argument] = weakref.WeakValueDictionary()  # by id
        self.last: object = None  # the last call's entries, which may end before the next that waits is pickled

    def dump(self, call: tuple[Any, ...], given: int, now: int) -> tuple[Extent, list[Definition]]:
        """Its pickle, and the definitions that this needs."""
        known = [self._waiting.get(id(node)) for node in self._nodes(call)] if self._waiting else []
        repeated = [self._refresh(each, given, now) for each in known if each]
        try:
            extent, needs = self._dump_rest(call, [each for each in repeated if each.extent], given, now)
        except Overlap:
            extent, needs = self._dump(call, None, given, now)
        if extent.size >= MIN_LARGE_BYTES:
            repeated += [self._waiting.setdefault(id(node), Argument(node)) for node in self._nodes(call)]
        extent.kept = extent.kept, repeated
        return extent, needs

    def _nodes(self, call: tuple[Any, ...]) -> Iterator[object]:
        """The first few objects in it that could be large, outer ones first."""
        nodes = [call[0], *call[1], *(call[2] or {}).values()]
        for node in islice(nodes, MAX_REPEATED_NODES):
            kind = type(node)
            if node is None or kind in (int, float, bool) or (kind in (str, bytes) and len(node) < MIN_LARGE_BYTES):
                continue
            if id(node) not in self._waiting:
                nodes += islice(parts_of(node), MAX_REPEATED_NODES)
            yield node

    def _refresh(self, old: Argument, given: int, now: int) -> Argument:
        if old.checked >= given or (old.checked >= 0 and old.extent is None):
            return old
        if old.inspector and old.inspector.is_guarded and old.inspector.guards.hold():
            old.checked = now
            return old
        inspector = Inspector(mutability_of)
        extent, needs = self._dump(old.value, inspector.see, given, now)
        inspector.finish()
        checked = min([now, *(each.checked for each in extent.kept)])  # its buffers may have been read earlier
        is_large = extent.size >= MIN_LARGE_BYTES
        new = Argument(old.value, checked, extent, needs, inspector) if is_large else Argument(old.value, now)
        self._waiting[id(old.value)] = new
        return new

    def _dump_rest(
        self, call: tuple[Any, ...], repeated: list[Argument], given: int, now: int
    ) -> tuple[Extent, list[Definition]]:
        if not all(are_apart(one, other) for one in repeated for other in repeated if one is not other):
            raise Overlap
        locations = {id(each.value): each.extent.location for each in repeated if each.extent}

        def persistent_id(value: object) -> int | None:
            if id(value) not in locations and any(id(value) in each.inspector.mutables for each in repeated):
                raise Overlap
            return locations.get(id(value))

        extent, needs = self._dump(call, persistent_id if repeated else None, given, now)
        return extent, list(dict.fromkeys([*needs, *(need for each in repeated for need in each.needs)]))

    def _dump(self, value: object, persistent_id: Any, given: int, now: int) -> tuple[Extent, list[Definition]]:
        kept = []

        def place(buffer: memoryview) -> int | None:
            if len(buffer) < MIN_LARGE_BYTES:
                return None
            stored = self._stored.get(key := (address_of(buffer), len(buffer)))
            if stored is None or stored.checked < given:
                stored = self._stored[key] = StoredBuffer(buffer, self._buffers.store(buffer), now)
            kept.append(stored)
            return stored.extent.location

        parts, needs = self._definitions.dump_parts(value, persistent_id, place)
        extent = self._file.add(*parts)
        extent.kept = kept
        return extent, needs


def parts_of(node: Any) -> Any:
    if isinstance(node, partial):
        return node.func, *node.args, *node.keywords.values()
    if type(node) is MethodType:
        return (node.__self__,)
    if type(node) in (tuple, list, dict) and len(node) <= MAX_REPEATED_NODES:
        return list(node.values() if type(node) is dict else node)
    return ()


def are_apart(one: Argument, other: Argument) -> bool:
    assert other.extent
    if (location := other.extent.location) not in one.is_apart_from:
        one.is_apart_from[location] = one.inspector.mutables.keys().isdisjoint(other.inspector.mutables.keys())
    return one.is_apart_from[location]
