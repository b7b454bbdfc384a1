"""Which objects go by token, and their skeletons."""

import enum
import marshal
import sys
import weakref
from collections.abc import Buffer, Callable, Hashable
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial
from itertools import count
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from _fastq_worker import skeletons
from _fastq_worker.pickling import CachedFunction, Pickler, Place, Reduce, Reduced
from _fastq_worker.shared import Shared
from fastq._backends.program.modules import home_of, is_importable, is_library, is_named, is_own, module_of
from fastq._backends.program.settings import Reach
from fastq._core import Extent

type See = Callable[[Any], int | None] | None  # a pickler's persistent_id


class Definition:
    def __init__(self, token: int, get: Callable[[], Any]) -> None:
        self.token = token
        self.get = get  # its object, or None for a cell or namespace that only a function reaches
        self.skeleton = b""
        self.name: str | None = None  # in the script
        self.needs: list[Definition] = []  # for its skeleton
        self.code: CodeType | None = None
        self.is_imported = False  # by the worker, from one of the program's own modules
        self.reach: Reach | None = None
        self.modules: object = None  # as they were when that was found
        self.ties: set[int] = set()  # definitions with one of these in common are sent together
        self.records: dict[str, Any] = {}  # what was last sent for each of its bindings


class Definitions:
    """A function's or class's lasts as long as that does. Any other lasts as long as one that needs it."""

    def __init__(
        self, follows_modules: bool, store: Callable[[memoryview], Extent] | None = None, reduce: Reduce | None = None
    ) -> None:
        """`store` puts a large buffer in shared memory."""
        self.follows_modules, self.store, self._reduce = follows_modules, store, reduce
        self.shared: weakref.WeakKeyDictionary[Shared[Any], object] = weakref.WeakKeyDictionary()  # with their pieces
        self.by_token: weakref.WeakValueDictionary[int, Definition] = weakref.WeakValueDictionary()
        self._by_id: weakref.WeakValueDictionary[Hashable, Definition] = weakref.WeakValueDictionary()
        self._lasting: dict[Hashable, Definition] = {}
        self.assigned: set[tuple[int, str]] = set()  # the settings that some call or initializer may assign
        self._tokens = count(1)

    def next_token(self) -> int:
        return next(self._tokens)

    def object_of(self, token: int) -> Any:
        definition = self.by_token.get(token)
        if definition is None or (value := definition.get()) is None:
            raise LookupError("it refers to a function or class that this program has since dropped")
        return value

    def dumps(self, value: object, see: See = None, place: Place | None = None) -> tuple[bytes, list[Definition]]:
        parts, needs = self.dump_parts(value, see, place)
        return b"".join(parts), needs

    def dump_parts(self, value: object, see: See, place: Place | None) -> tuple[list[Buffer], list[Definition]]:
        """Its pickle, and the definitions that this needs. The caller must keep the value alive while it uses those."""
        needs: dict[Definition, None] = {}

        def token_of(each: Any) -> int | None:
            if definition := self.of(each):
                needs[definition] = None
            return definition.token if definition else None

        pickler = Pickler(token_of, place, self._reduce)
        if see:
            pickler.persistent_id = see
        return pickler.dump_parts(value), list(needs)

    def of(self, value: Any) -> Definition | None:
        """For a function, class, module, context variable, Shared or bare object. None if importing it is enough."""
        known = self._by_id.get(id(value))
        if known is not None and known.get() is value and (known.code is None or known.code is value.__code__):
            return known
        if type(value) is object:
            return self._add(id(value), Reduced(object), lambda: value)
        if type(value) is ContextVar:
            return self._add(id(value), variable_skeleton(value), lambda: value)
        if not is_importable(value):
            definition = self._add(id(value), self._skeleton(value))
        elif self._is_followed(value):
            definition = self._add(id(value), Reduced(skeletons.imported, value.__module__, value.__qualname__))
            definition.is_imported = True
        else:
            return None
        definition.code = value.__code__ if type(value) is FunctionType else None
        definition.name = value.__qualname__ if is_named(value) and value.__module__ == "__main__" else None
        definition.get = self._watch(id(value), definition, value)
        return definition

    def _is_followed(self, value: Any) -> bool:
        is_defined = self.follows_modules and not isinstance(value, ModuleType)
        return is_defined and is_own(sys.modules.get(value.__module__)) and is_named(value)

    def of_cell(self, cell: CellType) -> Definition:
        return self._by_id.get(id(cell)) or self._add(id(cell), Reduced(skeletons.empty_cell))

    def box(self, fn: object) -> Definition:
        """A cell that holds the function, so that any callable is just a captured value."""
        if known := self._by_id.get(key := (key_of(fn),)):
            return known
        definition = self._add(key, Reduced(skeletons.empty_cell), lambda: CellType(fn))
        with suppress(TypeError):
            get = self._watch(key, definition, fn)
            definition.get = lambda: CellType(get())
        return definition

    def of_namespace(self, namespace: dict[str, Any]) -> Definition:
        if known := self._by_id.get(id(namespace)):
            return known
        module, names = module_of(namespace), ("__name__", "__package__", "__file__")
        basics = {name: namespace[name] for name in names if isinstance(namespace.get(name), str)}
        is_script = module is sys.modules["__main__"]
        definition = self._add(id(namespace), Reduced(skeletons.script if is_script else dict, basics))
        if module is not None:
            self._lasting[id(namespace)], definition.get = definition, lambda: namespace
        return definition

    def of_module(self, namespace: dict[str, Any]) -> Definition:
        """The worker's own import of it. A lambda or closure from it has a copy of the namespace instead."""
        if (key := (id(namespace), "imported")) not in self._lasting:
            skeleton = Reduced(skeletons.namespace_of, namespace["__name__"])
            self._lasting[key] = self._add(key, skeleton, lambda: namespace)
            self._lasting[key].is_imported = True
        return self._lasting[key]

    def _watch(self, key: Hashable, definition: Definition, value: Any) -> Callable[[], Any]:
        """Keep the definition for as long as the value lives. Returns a weak reference to that."""
        lasting, by_id = self._lasting, self._by_id
        parts = (value.__func__, value.__self__) if isinstance(value, MethodType) else (value,)
        first, *rest = [weakref.ref(part, lambda _: (lasting.pop(key, None), by_id.pop(key, None))) for part in parts]
        lasting[key] = definition
        return (lambda: MethodType(first(), rest[0]())) if rest else first  # type: ignore[arg-type]

    def _add(self, key: Hashable, skeleton: Reduced, get: Callable[[], Any] = lambda: None) -> Definition:
        definition = Definition(self.next_token(), get)
        definition.skeleton, definition.needs = self.dumps(skeleton)
        definition.needs += getattr(skeleton, "needs", ())
        self.by_token[definition.token] = self._by_id[key] = definition
        return definition

    def _skeleton(self, value: Any) -> Reduced:
        if isinstance(value, type):
            return self._class_skeleton(value)
        if isinstance(value, ModuleType):
            return Reduced(skeletons.empty_module, value.__name__)
        if isinstance(value, Shared):
            return Reduced(Shared, None)
        if isinstance(value, CachedFunction):
            return Reduced(skeletons.cached, value.__wrapped__, value.cache_parameters())
        cells = [self.of_cell(cell) for cell in value.__closure__ or ()]
        if is_library(module_of(value.__globals__)):
            namespace, needs = Reduced(skeletons.namespace_of, value.__globals__["__name__"]), cells
            for cell in cells:  # one may cache what another holds, as in singledispatch
                cell.ties.add(-cells[0].token)
        else:
            needs = [self.of_namespace(value.__globals__), *cells]
            namespace = Reduced(skeletons.definition, needs[0].token)
        closure = tuple(Reduced(skeletons.definition, cell.token) for cell in cells)
        names = {name: getattr(value, name) for name in ("__name__", "__qualname__", "__module__", "__doc__")}
        skeleton = Reduced(skeletons.function, marshal.dumps(value.__code__), namespace, closure, names)
        skeleton.needs = needs  # type: ignore[attr-defined]
        return skeleton

    def _class_skeleton(self, kind: type) -> Reduced:
        own, body = vars(kind), {"__module__": kind.__module__}
        if isinstance(kind, enum.EnumType):
            body |= {name: made_from(member) for name, member in kind.__members__.items()}  # type: ignore[var-annotated]
        elif "__slots__" in own and not issubclass(kind, tuple):  # NamedTuple refuses them
            body["__slots__"] = own["__slots__"]
        copied = [each for each in (*kind.__mro__[1:], *type(kind).__mro__) if not is_importable(each)]
        bases = own.get("__orig_bases__", kind.__bases__)
        return Reduced(skeletons.class_, type(kind), kind.__name__, kind.__qualname__, bases, body, copied)


def variable_skeleton(variable: ContextVar[Any]) -> Reduced:
    if home := home_of(variable):
        return Reduced(skeletons.imported, *home)
    try:
        return Reduced(partial(ContextVar, default=Context().run(variable.get)), variable.name)
    except LookupError:
        return Reduced(ContextVar, variable.name)


def made_from(member: Any) -> Any:
    """With a __new__ of its own, a member that is also a str or the like may be another one than its value."""
    kind = member._member_type_
    is_apart = "__new_member__" in vars(type(member)) and kind in (str, bytes, int, float)
    return kind.__getnewargs__(member)[0] if is_apart else member._value_


def key_of(fn: object) -> Hashable:
    """A bound method is made afresh for each use."""
    return (id(fn.__self__), id(fn.__func__)) if isinstance(fn, MethodType) else id(fn)
