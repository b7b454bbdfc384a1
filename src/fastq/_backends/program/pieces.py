"""Pickling the values of bindings, and telling whether they have changed."""

import copyreg
import enum
import weakref
from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

from _fastq_worker.pickling import CLOUDPICKLES_REDUCERS, DEFINED, REDUCERS, Reduced, module_of_generator
from _fastq_worker.replica import SHARED
from _fastq_worker.unpickling import MIN_LARGE_BYTES
from fastq._backends.program.bindings import Binding
from fastq._backends.program.definitions import Definition, Definitions, key_of
from fastq._core import MISSING, Extent, Guards, Inspector, Mutability

# Objects of these have no state that a program changes, or are pickled by name.
IMMUTABLE_MODULES = frozenset({
    "_decimal", "dataclasses", "datetime", "fractions", "operator", "pathlib", "re", "typing", "uuid", "zoneinfo",
})  # fmt: skip
IMMUTABLE_NAMES = frozenset({
    "builtins.builtin_function_or_method", "builtins.classmethod", "builtins.code", "builtins.complex",
    "builtins.ellipsis", "builtins.method", "builtins.method_descriptor", "builtins.NotImplementedType",
    "builtins.object", "builtins.property", "builtins.range", "builtins.slice", "builtins.staticmethod",
    "builtins.wrapper_descriptor", "_collections._tuplegetter", "collections._tuplegetter", "decimal.Decimal",
    "functools.cached_property", "functools.partial", "logging.Logger", "logging.RootLogger",
    "numpy._ArrayFunctionDispatcher", "numpy.ufunc", "types.GenericAlias", "types.UnionType",
})  # fmt: skip


def mutability_of(value: object) -> Mutability:
    kind = type(value)
    is_constant = issubclass(kind, (*DEFINED, enum.Enum, Reduced)) or module_of_generator(value)
    if is_constant or has_immutable_name(kind.__module__, kind.__name__):
        return Mutability.IMMUTABLE
    return by_pickling(kind)


@lru_cache(1024)
def has_immutable_name(module: object, name: str) -> bool:
    return str(module).partition(".")[0] in IMMUTABLE_MODULES or f"{module}.{name}" in IMMUTABLE_NAMES


def by_pickling(kind: type) -> Mutability:
    """Pickle's default rule copies just what an object refers to."""
    if kind in (Counter, defaultdict):
        return Mutability.TRANSPARENT
    rules = "__reduce__", "__reduce_ex__", "__getstate__"
    is_default = all(getattr(kind, rule) is getattr(object, rule) for rule in rules)
    has_reducer = any(kind in table for table in (REDUCERS, CLOUDPICKLES_REDUCERS, copyreg.dispatch_table))
    if is_default and not has_reducer and not issubclass(kind, dict):
        return Mutability.TRANSPARENT
    return Mutability.UNKNOWN


class Record(NamedTuple):
    """What was last sent for a binding. It keeps none of the program's objects alive."""

    version: int
    fingerprint: tuple[object, ...]
    piece: weakref.ref[Piece]


class Piece:
    """Bindings whose values share an object are in one piece, so that they share it in a worker too."""

    version = 0  # until it is committed
    extent: Extent | None = None  # once it has been stored

    def __init__(self, bindings: list[Binding], definitions: Definitions, checked: int) -> None:
        self.bindings, self.checked, self.guards = bindings, checked, Guards()
        self.values = [binding.read(self.guards) for binding in bindings]
        is_constant = all(binding.is_constant for binding in bindings)
        is_shared = bindings[0].name == SHARED
        self.buffers: list[Extent] = []

        def place(buffer: memoryview) -> int | bytes | None:
            if definitions.store and len(buffer) >= MIN_LARGE_BYTES:
                self.buffers.append(definitions.store(buffer))
                return self.buffers[-1].location
            return bytes(buffer) if is_shared else None  # so that it arrives read-only

        inspector = Inspector(mutability_of)
        sent = tuple(None if value is MISSING else value for value in self.values)
        try:
            self.data, self.needs = definitions.dumps(sent, None if is_shared else inspector.see, place)
            self.is_error = False
        except Exception as error:  # which fails only the calls that turn out to need it
            self.data, self.needs = definitions.dumps(BaseException.with_traceback(error, None))
            self.is_error, is_constant = True, is_constant and not is_shared
        self.kept = [definition.get() for definition in self.needs]
        inspector.finish()
        self.runs_code = inspector.has_objects or is_shared
        self.is_guarded = is_constant or (inspector.is_guarded and not self.is_error)
        self.content_guards = Guards() if is_constant else inspector.guards
        self.mutables = {} if is_constant or self.is_error else inspector.mutables
        if not self.is_error:
            self.mutables.update((tie, None) for binding in bindings for tie in binding.owner.ties)
        # An equal value that is another object counts as a change too: a worker's copy may no longer be equal.
        identities = [key_of(value) for value, each in zip(self.values, bindings, strict=True) if each.name[0] != "<"]
        self.fingerprint = hash(self.data), *identities
        self.size = len(self.data) + sum(each.size for each in self.buffers)

    def owners(self) -> list[Definition]:
        return [binding.owner for binding in self.bindings]

    def guards_hold(self) -> bool:
        return self.guards.hold() and self.content_guards.hold()

    def retire(self) -> None:
        """For good: if the program changed back, workers would still have the newer version."""
        self.guards.is_void = True

    def commit(self, next_version: int) -> None:
        """It keeps the version that workers have, if it is the same as that."""
        records: list[Record | None] = [binding.owner.records.get(binding.name) for binding in self.bindings]
        known = {record and (record.version, record.fingerprint) for record in records}
        is_same = records[0] is not None and known == {(records[0].version, self.fingerprint)}
        self.version = records[0].version if records[0] and is_same else next_version
        for binding, record in zip(self.bindings, records, strict=True):
            if record and (old := record.piece()):
                old.retire()
            binding.owner.records[binding.name] = Record(self.version, self.fingerprint, weakref.ref(self))
