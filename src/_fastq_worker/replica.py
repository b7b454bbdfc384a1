"""A worker's lasting copy of the parent's program.

A *definition* is a function, class, cell or namespace that a token names. Its *skeleton* makes it empty. A *binding* is
one name in it. A *piece* holds the values of some bindings, and has a version. A *manifest* lists the definitions and
pieces that one function needs. A piece replaces only what an older one set, so what calls did to the rest stays.
"""

import marshal
import sys
from functools import cached_property

from _fastq_worker import unpickling
from _fastq_worker.errors import noted
from _fastq_worker.generators import reseed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Buffer, Callable
    from typing import Any
    from weakref import WeakValueDictionary

    from _fastq_worker.inputs import Inputs

    Adopted = dict[str, str] | None
    # Its skeleton; its name, if it is the script's; the definitions that it needs; and the versions of its pieces.
    Entry = tuple[bytes, str | None, list[int], list[int]]
    # Its bindings, each with whether it is bound and whether it is a setting; its pickle or where that is; whether
    # that is of an error instead; whether loading it can run the program's code; and the definitions that it needs.
    Piece = tuple[list[tuple[int, str, bool, bool]], bytes | int, bool, bool, list[int]]

# Not real attributes: the classes that are registered with an abstract one, the state of an enum's members, the
# modules that a function counts on having been imported, and the value of a Shared.
REGISTRY, MEMBERS, IMPORTS, SHARED = "<registry>", "<members>", "<imports>", "<shared>"
CACHE = "<cache>"

# The parent's tokens; the bindings that it has cleared, each with the last version that had a value and whether it is
# None or unbound; and its next token.
type Live = tuple[list[int], list[tuple[int, str, int, bool]], int]


class SharedBytes(bytearray):
    """A small buffer of a shared value. Unlike its base class, it can be weakly referred to."""


class Replica:
    def __init__(self, script: dict[str, Any], inputs: Inputs | None = None, adopts: Adopted = None) -> None:
        """`inputs` has the pieces and buffers that are stored apart from their manifests.

        With `adopts`, this process has run the script itself, and its own functions and classes are used. So are
        its own values of the globals that are listed, each with the function that has assigned it.
        """
        self.inputs: Any = inputs
        self.script, self.adopts = script, adopts
        self.objects: dict[int, Any] = {}
        self.tokens: dict[int, int] = {}  # by id
        self.named: dict[str, Any] = {}  # what it has put in the script under its own name
        self.versions: dict[int, dict[str, int]] = {}  # of each definition's bindings
        self.entries: dict[int, Entry] = {}  # of the manifest that is being loaded
        self.stand_ins: dict[str, Callable[..., Any]] = {"definition": self.definition, "script": self.open_script}

    def loads(self, data: bytes | int, what: str, is_read_only: bool = False, **stand_ins: Callable[..., Any]) -> Any:
        def open_buffers(places: list[int | bytes]) -> list[memoryview]:
            views = [self.inputs.map(it) if isinstance(it, int) else memoryview(SharedBytes(it)) for it in places]
            if is_read_only:
                self.read_only.update({id(view.obj): view.obj for view in views})
            return [view.toreadonly() for view in views] if is_read_only else views

        pickle = self.inputs.read(data) if isinstance(data, int) else data
        return unpickling.loads(pickle, self.stand_ins | stand_ins, what, open_buffers)

    def load_call(self, location: int) -> Any:
        """An argument that other calls have too is stored apart. Each call still gets its own copy."""
        loaded = {}

        def argument(location: int) -> Any:
            if location not in loaded:
                loaded[location] = self.loads(location, "an argument")
            return loaded[location]

        return self.loads(location, "the arguments", argument=argument)

    @cached_property
    def read_only(self) -> WeakValueDictionary[int, Any]:
        """The memory of shared values, by id."""
        from weakref import WeakValueDictionary

        return WeakValueDictionary()

    def reduce_shared(self, value: Any) -> Any:
        """A result that is a part of a shared array is writable again."""
        from _fastq_worker.arrays import bases, is_array

        is_shared = is_array(value) and not value.flags.writeable and id(bases(value)[-1]) in self.read_only
        return value.copy("K").__reduce_ex__(5) if is_shared else None

    def open_script(self, names: dict[str, Any]) -> dict[str, Any]:
        self.script.update(names)
        return self.script

    def definition(self, token: int) -> Any:
        if token not in self.objects:
            skeleton, name, _, _ = self.entries[token]
            self.remember(token, made := self.loads(skeleton, "the function"))
            if name and name.isidentifier() and self.script.get(name) is self.named.get(name):
                self.script[name] = self.named[name] = made  # where a call that pickles it will look
        return self.objects[token]

    def remember(self, token: int, value: object) -> None:
        self.objects[token], self.tokens[id(value)] = value, token

    def forget(self, live: Live) -> bool:
        """Drop what the parent has dropped. Returns whether there was any."""
        kept, cleared, next_token = live
        tokens = [token for token in self.objects.keys() - set(kept) if token < next_token]
        for token in tokens:
            self.tokens.pop(id(self.objects.pop(token)), None)
            self.versions.pop(token, None)
        cleared = [each for each in cleared if 0 < self.versions.get(each[0], {}).get(each[1], 0) <= each[2]]
        for token, name, _, is_none in cleared:
            del self.versions[token][name]
            if is_none:
                bind(self.objects[token], name, None)
            else:
                unbind(self.objects[token], name)
        return bool(tokens or cleared)

    def load(self, manifest: Buffer, is_initializer: bool = False) -> Any:
        """Returns its first root."""
        roots, self.entries, pieces = marshal.loads(manifest)
        try:
            tokens, versions = self.in_order(roots, pieces)
            for version in sorted(versions, key=lambda version: pieces[version][3]):  # first those that run no code
                self.apply(version, pieces[version], is_initializer)
            for token in tokens:
                if type(self.definition(token)).__name__ == "_lru_cache_wrapper":
                    self.refresh_cache(token, max(self.in_order([token], pieces)[1], default=0))
            return self.objects[roots[0]]
        finally:
            self.entries = {}

    def refresh_cache(self, token: int, newest: int) -> None:
        """The parent's cache_clear() leaves no trace, so a cache is cleared when what its function uses has changed."""
        known = self.versions.setdefault(token, {})
        if known.setdefault(CACHE, newest) < newest:
            known[CACHE] = newest
            self.objects[token].cache_clear()

    def in_order(self, roots: list[int], pieces: dict[int, Piece]) -> tuple[list[int], list[int]]:
        """The tokens and versions that the roots need. But for cycles, a piece comes after all that it needs."""
        seen: set[int] = set()  # pieces by their negative versions, here and on the stack
        tokens, versions = [], []
        stack = [(root, False) for root in reversed(roots)]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                versions.append(-node)
            elif node not in seen:
                seen.add(node)
                if node < 0:
                    stack += [(node, True), *((token, False) for token in pieces[-node][4])]
                elif not self.adopt(node):
                    tokens.append(node)
                    _, _, needs, own = self.entries[node]
                    stack += [(-version, False) for version in own] + [(token, False) for token in needs]
        return tokens, versions

    def adopt(self, token: int) -> bool:
        name = self.entries[token][1]
        own: Any = sys.modules["__main__"]
        for part in name.split(".") if self.adopts is not None and name else [""]:
            own = getattr(own, part, None)
        if own is not None:
            self.remember(token, own)
        return own is not None

    def apply(self, version: int, piece: Piece, is_initializer: bool) -> None:
        bindings, data, is_error, _, _ = piece
        stale = [(token, name) for token, name, *_ in bindings if self.versions.get(token, {}).get(name, 0) < version]
        if not stale:
            return
        what = ", ".join(sorted({repr(name) for _, name, *_ in bindings if name.isidentifier()} - {"'cell_contents'"}))
        is_shared = bindings[0][1] == SHARED
        values = self.loads(data, what := what or ("a shared value" if is_shared else "the function"), is_shared)
        if is_error:
            if not all(self.can_do_without(token, name, is_initializer) for token, name in stale):
                raise noted(values, f"pickling {what}")
            return
        for (token, name, is_bound, is_setting), value in zip(bindings, values, strict=True):
            known = self.versions.setdefault(token, {})
            if known.get(name, 0) < version:
                if self.adopts and name in self.adopts and self.definition(token) is self.script:
                    assigner = getattr(sys.modules["__main__"], self.adopts[name], None)
                    self.script[name] = getattr(assigner, "__globals__", {}).get(name, value)
                elif is_bound:
                    (bind_setting if is_setting else bind)(self.definition(token), name, value)
                elif name in known:
                    unbind(self.definition(token), name)
                known[name] = version

    def freeze(self) -> None:
        """No later piece replaces what it has so far."""
        for known in self.versions.values():
            known.update(dict.fromkeys(known, sys.maxsize))

    def forget_module(self, namespace: dict[str, Any]) -> None:
        """It has been reloaded, so what the parent had set in it has to be set again."""
        self.versions.pop(self.tokens.get(id(namespace), 0), None)

    def can_do_without(self, token: int, name: str, is_initializer: bool) -> bool:
        """A value that cannot be pickled, such as a connection, is not missed if the initializer makes one here."""
        owner = self.definition(token)
        if name in self.versions.get(token, ()) or name.startswith("__annot"):
            return name.startswith("__annot")
        if isinstance(owner, dict):
            return is_initializer or name in owner
        return isinstance(owner, type) and name in vars(owner)

    def dump_outcome(self, value: object, error: BaseException | None) -> list[Buffer]:
        if error is None:
            try:
                return self.dump(value)
            except BaseException as failure:
                error = noted(failure, "pickling the result")
        header = unpickling.header(unpickling.ERROR, describe(error).encode(errors="backslashreplace"))
        try:
            return [header, *self.dump(error)]
        except BaseException as failure:
            from pickle import PicklingError

            stand_in = PicklingError(f"cannot pickle the task's exception, {describe(error)}: {describe(failure)}")
            return [header, *self.dump(stand_in.with_traceback(error.__traceback__))]

    def dump(self, value: object) -> list[Buffer]:
        """In a worker process, large buffers follow the pickle, which has their sizes."""
        from _fastq_worker.pickling import Pickler

        buffers = []

        def place(buffer: memoryview) -> int | None:
            if self.inputs is None or len(buffer) < unpickling.MIN_LARGE_BYTES:
                return None
            buffers.append(buffer)
            return len(buffer)

        reduce = self.reduce_shared if vars(self).get("read_only") else None
        return [*Pickler(lambda each: self.tokens.get(id(each)), place, reduce).dump_parts(value), *buffers]

    def dump_record(self, record: dict[str, Any]) -> bytes:
        from _fastq_worker.pickling import Pickler

        pickler = Pickler(lambda each: self.tokens.get(id(each)))
        return pickler.dumps({key: pickler.portable(value) for key, value in record.items()})


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__qualname__}: {error}"
    except Exception:
        return type(error).__qualname__


def bind(owner: Any, name: str, value: Any) -> None:
    defaults = value if name == "__defaults__" else value.values() if name == "__kwdefaults__" else [value]
    for each in defaults:
        reseed(each)
    if name == REGISTRY:
        for subclass in value:
            owner.register(subclass)
    elif name == SHARED:
        owner.__init__(value)
    elif name == MEMBERS:
        states, by_value = value
        for member, state in states.items():
            vars(owner[member]).update(state)
        owner._value2member_map_ = {key: owner[member] for key, member in by_value}
    elif isinstance(owner, dict):
        owner[name] = value
    elif name != IMPORTS:
        (type.__setattr__ if isinstance(owner, type) else setattr)(owner, name, value)


def bind_setting(owner: Any, name: str, value: Any) -> None:
    """A container is changed in place, since other modules may have imported it."""
    own: Any = (owner if isinstance(owner, dict) else vars(owner)).get(name)
    if type(own) in (dict, list, set) and isinstance(value, type(own)):
        own.clear()
        (own.extend if isinstance(own, list) else own.update)(value)
    else:
        bind(owner, name, value)


def unbind(owner: Any, name: str) -> None:
    if isinstance(owner, dict):
        owner.pop(name, None)
    elif name in ("cell_contents", "__defaults__", "__kwdefaults__") or name in vars(owner):
        (type.__delattr__ if isinstance(owner, type) else delattr)(owner, name)
