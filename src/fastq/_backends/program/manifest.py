"""Finding all that a function needs, as it is now."""

import marshal
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from _fastq_worker.replica import SHARED
from fastq._backends.program.bindings import Binding, bindings_of
from fastq._backends.program.definitions import Definition, Definitions
from fastq._backends.program.names import names_in
from fastq._backends.program.pieces import Piece
from fastq._core import MISSING, Guards

Key = tuple[Definition, str]
ATTEMPTS = 3  # to pickle a value that another thread changes meanwhile


class Manifest:
    """A piece that was checked at `since` or later is taken as it is. The times are counts of spawns."""

    def __init__(self, definitions: Definitions, roots: list[Definition], since: int, now: int) -> None:
        self.roots, self._definitions, self._since, self._now = list(roots), definitions, since, now
        self._structure = Guards()
        self._objects: dict[Definition, Any] = {}
        self._keys: dict[Definition, list[Key]] = {}
        self._pieces: dict[Key, Piece] = {}
        self._visit(roots)
        has_subclasses = self._add_subclasses()  # and no guard sees a new one
        while group := self._sharing():
            bindings = {each[:2]: each for piece in group for each in piece.bindings}
            ordered = sorted(bindings.values(), key=lambda each: (each.owner.token, each.name))
            self._visit(self._add(self._new_piece(ordered)))
        self.pieces = list(dict.fromkeys(self._pieces.values()))
        for piece in self.pieces:
            if not piece.version:
                piece.commit(definitions.next_token())
        self.guards = [self._structure, *(each for p in self.pieces for each in (p.guards, p.content_guards))]
        self.is_guarded = not has_subclasses and all(piece.is_guarded for piece in self.pieces)
        reached = [variable for each in self._objects if each.reach for variable in each.reach.variables]
        self.variables = tuple({*reached, *(each for each in self._objects.values() if type(each) is ContextVar)})
        self.checked = min((piece.checked for piece in self.pieces), default=now)

    def _visit(self, definitions: Iterable[Definition]) -> None:
        pending = list(definitions)
        while pending:
            if (definition := pending.pop()) not in self._objects:
                value = self._objects[definition] = definition.get()
                bindings = list(bindings_of(definition, value, self._definitions, self._structure))
                self._keys[definition] = [binding[:2] for binding in bindings]
                pending += definition.needs
                for binding in bindings:
                    if binding[:2] not in self._pieces:
                        pending += self._add(self._piece_for(binding))

    def _add_subclasses(self) -> bool:
        """If some function asks for those. Returns whether one does."""
        names = [names_in(each.__code__).all for each in self._objects.values() if type(each) is FunctionType]
        if not any("__subclasses__" in each for each in (*names, *(d.reach.names for d in self._objects if d.reach))):
            return False
        classes = [each for each in self._objects.values() if isinstance(each, type)]
        for kind in classes:
            subclasses: list[type] = type.__subclasses__(kind)
            for subclass in subclasses:
                if (definition := self._definitions.of(subclass)) and definition not in self.roots:
                    self.roots.append(definition)
                    classes.append(subclass)
        self._visit(self.roots)
        return True

    def _add(self, piece: Piece) -> list[Definition]:
        """Returns what it needs."""
        self._pieces.update((binding[:2], piece) for binding in piece.bindings)
        if piece.bindings[0].name == SHARED:
            self._definitions.shared[self._objects[piece.bindings[0].owner]] = piece
        return [*piece.needs, *piece.owners()]

    def _piece_for(self, binding: Binding) -> Piece:
        record = binding.owner.records.get(binding.name)
        piece: Piece | None = record and record.piece()
        if piece is None or piece.guards.is_void:
            return self._new_piece([binding])
        if piece.checked >= self._since:
            return piece
        holds = piece.guards_hold()
        again = self._new_piece(piece.bindings) if holds and not piece.is_guarded else None
        if holds and (again is None or again.fingerprint == piece.fingerprint):
            piece.checked, piece.mutables = self._now, (again or piece).mutables
            return piece
        piece.retire()
        return again if again and len(piece.bindings) == 1 else self._new_piece([binding])

    def _new_piece(self, bindings: list[Binding]) -> Piece:
        for _ in range(ATTEMPTS):
            piece = Piece(bindings, self._definitions, self._now)
            if not (piece.is_error and b"during iteration" in piece.data):
                break
        return piece

    def _sharing(self) -> list[Piece]:
        """Some pieces that have an object in common. The largest is only looked into, never gone through."""
        pieces = [piece for piece in dict.fromkeys(self._pieces.values()) if piece.mutables]
        pieces.sort(key=lambda piece: len(piece.mutables))
        holders: dict[int, Piece] = {}
        for piece in pieces:
            if others := {holders[address]: None for address in holders.keys() & piece.mutables.keys()}:
                return [piece, *others]
            if piece is not pieces[-1]:
                holders |= dict.fromkeys(piece.mutables, piece)
        return []

    def is_like(self, other: Manifest) -> bool:
        return self.pieces == other.pieces and self._keys == other._keys

    def encode(self, place: Callable[[Piece], bytes | int]) -> bytes:
        """place gives a piece's pickle, or its location."""
        entries = {
            each.token: (each.skeleton, each.name, tokens(each.needs), [self._pieces[key].version for key in keys])
            for each, keys in self._keys.items()
        }
        pieces = {}
        for piece in self.pieces:
            pairs = zip(piece.bindings, piece.values, strict=True)
            bindings = [(each.owner.token, each.name, it is not MISSING, each.owner.is_imported) for each, it in pairs]
            pieces[piece.version] = bindings, place(piece), piece.is_error, piece.runs_code, tokens(piece.needs)
        return marshal.dumps((tokens(self.roots), entries, pieces))


def tokens(definitions: list[Definition]) -> list[int]:
    return [definition.token for definition in definitions]
