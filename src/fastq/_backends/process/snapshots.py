"""The snapshots that a process queue keeps for further calls."""

import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from _fastq_worker.arrays import reduce_mapped
from _fastq_worker.errors import noted
from _fastq_worker.joblib_batch import JoblibBatch
from _fastq_worker.pickling import CachedFunction
from _fastq_worker.replica import Live
from _fastq_worker.shared import Shared
from fastq import _core
from fastq._backends.process.arguments import Arguments
from fastq._backends.process.buffers import Buffers
from fastq._backends.process.extents import ExtentFile
from fastq._backends.process.inheritance import Inheritance
from fastq._backends.program.definitions import Definition, Definitions, key_of
from fastq._backends.program.manifest import Manifest
from fastq._backends.program.modules import is_named
from fastq._backends.program.pieces import Piece
from fastq._core import Extent, ProgramSnapshot


@dataclass
class StoredValue:
    """Of a binding, whose piece is large or has a Shared. It keeps none of the program's objects alive."""

    version: int
    piece: weakref.ref[Piece]
    address: int
    buffers: list[Extent]  # without which the same value would get a new version


class Snapshots:
    """For the manager. A snapshot keeps its function alive, so those of passing functions are dropped now and then."""

    def __init__(self, queue: _core.ProcessCore, file: ExtentFile, inherited: set[int], is_drop_in: bool) -> None:
        buffers, self._inheritance = Buffers(file), Inheritance(inherited)
        self.definitions = Definitions(follows_modules=True, store=buffers.store, reduce=self._reduce)
        self._arguments = Arguments(self.definitions, file, buffers)
        self._queue, self._cache, self._file = queue, queue.snapshots, file
        self._is_drop_in = is_drop_in  # as in a ProcessPoolExecutor, each call gets its own copy of a callable object
        self._is_for_joblib = False  # whose programs write their results to memmaps
        self._stored: weakref.WeakKeyDictionary[Definition, dict[str, StoredValue]] = weakref.WeakKeyDictionary()
        self._seen: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._new_count = self._new_bytes = 0  # since the last sweep
        self._swept_at = 0  # as a count of spawns

    def pack(
        self, fn: Any, call: tuple[Any, ...], context: Context, is_plain: bool, is_item: bool, spawn: int, given: int
    ) -> tuple[ProgramSnapshot | None, Extent | None, int]:
        is_kept = is_item or is_function(fn) or (not self._is_drop_in and self._was_seen(fn))
        before, self._is_for_joblib = self._file.added, type(fn) is JoblibBatch
        settings = self._queue.environment(spawn).contents if context else {}
        setters = [context.run(read) for variable, read in settings.items() if variable in context]
        is_sent = is_plain and is_kept and not setters
        snapshot, pickled = self._pack(fn, is_kept, None if is_sent else (*call, setters), spawn, given)
        if context and snapshot and (more := self._setters(snapshot, context)):
            pickled = None  # or its arguments would seem to be repeated
            snapshot, pickled = self._pack(fn, is_kept, (*call, setters + more), spawn, given)
        if self._new_count > _core.MAX_SNAPSHOTS or self._new_bytes > _core.MAX_SNAPSHOT_BYTES:
            self.sweep()
        return snapshot, pickled, self._file.added - before

    def _pack(
        self, fn: Any, is_kept: bool, call: tuple[Any, ...] | None, spawn: int, given: int
    ) -> tuple[ProgramSnapshot | None, Extent | None]:
        roots, pickled = [self.definitions.box(fn)] if is_kept else [], None
        if call is not None:
            try:
                self._inheritance.is_lending = self._is_drop_in
                pickled, needs = self._arguments.dump((None if is_kept else fn, *call), given, self._queue.spawns)
            except Exception as error:
                noted(error, "pickling the arguments" if is_kept else "pickling the function and the arguments")
                raise
            finally:
                self._inheritance.is_lending = False
            roots += needs
            self._arguments.last = pickled.kept if self._queue.demand()[0] > 1 else None
        key = key_of(fn) if is_kept and len(roots) == 1 else tuple(roots)
        return self._snapshot(key, roots, spawn) if roots else None, pickled

    def _reduce(self, value: object) -> Any:
        return (self._is_for_joblib and reduce_mapped(value)) or self._inheritance.reduce(value)

    def close(self) -> None:
        """Its pickler refers back to it."""
        vars(self).clear()

    def _setters(self, snapshot: ProgramSnapshot, context: Context) -> list[Callable[[], object]]:
        """Calls that give the context variables which the function can reach their values. Not all can be pickled."""
        setters: list[Callable[[], object]] = []
        for variable in snapshot.contents.variables:
            with suppress(Exception):
                self.definitions.dumps(context[variable])
                setters.append(partial(variable.set, context[variable]))
        return setters

    def of_initializer(self, fn: object, spawn: int) -> ProgramSnapshot:
        self._inheritance.is_starting, self._is_for_joblib = True, False
        try:
            return self._snapshot(key_of(fn), [self.definitions.box(fn)], spawn)
        finally:
            self._inheritance.is_starting = False

    def _was_seen(self, fn: object) -> bool:
        """An object that is called once goes as an argument would. From the second call on, workers keep it."""
        subject = fn.__self__ if isinstance(fn, MethodType) else fn
        if self._seen.get(id(subject)) is subject:
            return True
        with suppress(TypeError):
            self._seen[id(subject)] = subject
        return False

    def _snapshot(self, key: Hashable, roots: list[Definition], spawn: int) -> ProgramSnapshot:
        old, now = self._cache.get(key), self._queue.spawns
        if old is not None and old.serves(spawn, now):
            return old
        manifest = Manifest(self.definitions, roots, spawn, now)
        extent = old.extent if old and manifest.is_like(old.contents) else self._file.add(manifest.encode(self._place))
        self._new_count += old is None or extent is not old.extent
        self._cache[key] = new = ProgramSnapshot(
            extent, manifest, manifest.variables, manifest.guards, manifest.is_guarded, manifest.checked
        )
        return new

    def _place(self, piece: Piece) -> bytes | int:
        is_inline = piece.size <= _core.MAX_INLINE_PIECE
        if piece.extent is None and (not is_inline or any(type(each) is Shared for each in piece.kept)):
            piece.extent, piece.data = self._file.add(piece.data), b""
            self._new_bytes += piece.size
            for binding, value in zip(piece.bindings, piece.values, strict=True):
                stored = StoredValue(piece.version, weakref.ref(piece), id(value), piece.buffers)
                self._stored.setdefault(binding.owner, {})[binding.name] = stored
        return piece.data if piece.extent is None else piece.extent.location

    def live(self) -> Live:
        """What workers are to keep.

        A large value that the program has replaced stays until a call needs the new one, since the worker's own objects
        may use it. One that has been deleted, or set to None, goes.
        """
        cleared = []
        for owner, values in self._stored.items():
            holder = owner.get()
            if isinstance(holder, dict | type) and not owner.is_imported:
                for name, stored in values.items():
                    value = (holder if isinstance(holder, dict) else vars(holder)).get(name, _core.MISSING)
                    if name.isidentifier() and id(value) != stored.address and stored.piece() is None:
                        stored.buffers = []
                        if value is None or value is _core.MISSING:
                            cleared.append((owner.token, name, stored.version, value is None))
        return list(self.definitions.by_token), cleared, self.definitions.next_token()

    def kept_buffers(self) -> set[int]:
        """The locations that workers may have mapped for good."""
        values = [stored for each in self._stored.values() for stored in each.values()]
        return {extent.location for stored in values for extent in stored.buffers}

    def sweep(self) -> bool:
        """Drop the unused snapshots that may hold what the program has dropped. Returns whether any is left."""
        for key, snapshot in self._cache.copy().items():
            is_unused = key is not None and snapshot.checked <= self._swept_at
            if is_unused and not (is_lasting(snapshot.contents) and snapshot.holds()):
                del self._cache[key]
                self._new_count += 1
        self._swept_at, self._arguments.last = self._queue.spawns, None
        if self._new_count:
            self._cache.pop(None, None)  # the next environment tells the workers what to forget
        self._new_count = self._new_bytes = 0
        return any(key is not None for key in self._cache.copy())


def is_function(fn: object) -> bool:
    if isinstance(fn, BuiltinFunctionType):
        return isinstance(fn.__self__, ModuleType | None)
    return isinstance(fn, FunctionType | type | CachedFunction) or is_named(fn)


def is_lasting(manifest: Manifest) -> bool:
    roots = [root.get() for root in manifest.roots]
    return all(is_named(getattr(root, "cell_contents", root)) for root in roots)
