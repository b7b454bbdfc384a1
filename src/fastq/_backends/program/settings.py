"""The settings of the program's own modules, which follow the parent's though a worker imports those modules.

A *setting* is a global or class attribute that its module's source gives a literal, so a change in it can be told. Any
other value may be tied to the process that imported the module, as a file or a registry of plugins is.
"""

import ast
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from _fastq_worker.generators import is_generator
from _fastq_worker.pickling import CachedFunction
from fastq._backends.program.modules import contents_of, is_named, is_own, module_of, values_of
from fastq._backends.program.names import names_in
from fastq._core import MAX_SETTING_VALUES, Guards

SCALARS = type(None), bool, int, float, complex, str, bytes
CONTAINERS = tuple, list, dict, set, frozenset
LITERAL = (  # with arithmetic, as in 60 * 60
    ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.Load, ast.UnaryOp, ast.unaryop, ast.BinOp, ast.operator,
)  # fmt: skip


class Setting(NamedTuple):
    holder: dict[str, Any] | type
    name: str
    literal: object


class Reach:
    """What a function or class can reach in the program's own modules."""

    def __init__(self, root: object) -> None:
        self.settings: dict[tuple[int, str], Setting] = {}
        self.variables: list[ContextVar[Any]] = []
        self.names: set[str] = set()  # that its code uses,
        self.assigned: set[str] = set()  # and assigns
        pending, seen = [root], {}
        while pending:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending += self._parts(value, is_root=value is root)

    def _parts(self, value: Any, is_root: bool) -> Iterable[object]:
        kind = type(value)
        if kind is FunctionType:
            wrapped = [vars(value).get("__wrapped__"), *map(contents_of, value.__closure__ or ())]
            module = module_of(value.__globals__)
            if is_own(module):
                return [*wrapped, *self._attributes(value), *self._read(module, names_in(value.__code__).globals)]
            return self._attributes(value) if is_root else wrapped  # a root's own values are sent with it
        if issubclass(kind, type):
            if is_own(module := sys.modules.get(value.__module__)) and is_named(value):
                return [*value.__bases__, *self._read(module, list(vars(value)), value)]
        elif kind in (classmethod, staticmethod, MethodType):
            return [value.__func__]
        elif kind is property:
            return value.fget, value.fset, value.fdel
        elif kind is CachedFunction:
            return [value.__wrapped__]
        elif kind in CONTAINERS:  # such as a table of functions
            parts = list(value.values() if kind is dict else value) if len(value) <= MAX_SETTING_VALUES else ()
            return [each for each in parts if type(each) not in (*SCALARS, *CONTAINERS)]
        elif kind is ContextVar:
            self.variables.append(value)
        else:
            return [value.func] if kind.__module__ == "functools" and hasattr(value, "func") else [kind]
        return ()

    def _attributes(self, function: FunctionType) -> Iterator[object]:
        """Those of modules that it may use."""
        names, package = names_in(function.__code__), function.__globals__.get("__package__")
        self.names |= names.all
        self.assigned |= names.assigned
        imported = [sys.modules.get(each) for name in names.all for each in (name, f"{package}.{name}")]
        pending, seen = [*values_of(function), *imported], set()
        while pending:
            if type(each := pending.pop()) is ModuleType and each not in seen and is_own(each):
                seen.add(each)
                pending += (values := self._read(each, sorted(names.all)))
                yield from values

    def _read(self, module: Any, names: Iterable[str], kind: type | None = None) -> list[object]:
        holder, prefix = (vars(module), "") if kind is None else (kind, f"{kind.__qualname__}.")
        literals, values = literals_in(module, id(module.__spec__)), []
        for name in names:
            values.append(vars(module if kind is None else kind).get(name))
            if prefix + name in literals or is_generator(values[-1]):  # which is sent, and so gets its own stream
                self.settings[id(holder), name] = Setting(holder, name, literals.get(prefix + name))
        return values


@lru_cache(4096)
def literals_in(module: Any, load: int) -> dict[str, object]:
    """By their qualified names. `load` changes with a reload."""
    with suppress(Exception):  # it has no source
        return dict(_literals(ast.parse(module.__spec__.loader.get_source(module.__name__)).body, ""))
    return {}


def _literals(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, object]]:
    statements = [each for each in body if not isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)]
    names = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)]
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    for statement in body:
        match statement:
            case ast.ClassDef(name=name, body=inner):
                yield from _literals(inner, f"{prefix}{name}.")
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if stores[name] == 1 and name[:2] != "__" and all(isinstance(it, LITERAL) for it in ast.walk(value)):
                    literal = eval(compile(ast.Expression(value), "<literal>", "eval"), {})
                    if literal or not isinstance(literal, dict | list):  # an empty one is a registry or a cache
                        yield prefix + name, literal


def watch_plain(value: Any, guards: Guards) -> bool:
    """Whether it is a small value of the built-in types and paths. The guards see a change in one that is."""
    found = [value]
    for each in found:
        if type(each) in CONTAINERS and len(found) + len(each) <= MAX_SETTING_VALUES:
            found += [*each, *each.values()] if type(each) is dict else each
        elif type(each) not in SCALARS and not issubclass(type(each), PurePath):
            return False
    for each in found:
        if type(each) in (list, dict, set):
            guards.watch(each)
    return True
