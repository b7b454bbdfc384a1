"""The bindings that a definition needs, and reading them."""

import abc
import contextlib
import enum
import sys
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from _fastq_worker import skeletons
from _fastq_worker.pickling import DEFINED, Reduced
from _fastq_worker.replica import BASES, IMPORTS, MEMBERS, REGISTRY
from fastq._backends.program import modules
from fastq._backends.program.definitions import Definition, Definitions
from fastq._backends.program.modules import contents_of
from fastq._backends.program.names import names_in
from fastq._core import MISSING, Guards

# The skeleton has these, or the worker's Python makes its own.
NOT_COPIED = frozenset({
    "__module__", "__slots__", "__slotnames__", "__orig_bases__", "_abc_impl", "__annotate_func__", "__annotate__",
    "__builtins__", "__loader__", "__spec__",
})  # fmt: skip
SLOTS = GetSetDescriptorType, MemberDescriptorType


class Binding(NamedTuple):
    owner: Definition
    name: str
    holder: Any  # the owner's object

    @property
    def is_constant(self) -> bool:
        """Whether only rebinding it counts as a change. Such values are costly to watch, and nobody changes them."""
        is_special = self.name[:2] == "__" == self.name[-2:] and isinstance(self.holder, type)
        return is_special or self.name in ("__annotations__", BASES, IMPORTS, MEMBERS, REGISTRY)

    @property
    def is_imported_data(self) -> bool:
        value = self.holder.get(self.name) if isinstance(self.holder, dict) else None
        return self.owner.is_imported and isinstance(self.holder, dict) and not issubclass(type(value), DEFINED)

    def read(self, guards: Guards) -> Any:
        """Its value or MISSING, which the guards then watch."""
        holder, name = self.holder, self.name
        if name == IMPORTS:
            return [Reduced(skeletons.module, module) for module in submodules(holder)]
        if name == REGISTRY:
            return [each() for each in abc._get_dump(holder)[0] if each()]  # type: ignore[attr-defined]
        if name == MEMBERS:
            members, by_value = holder.__members__, holder._value2member_map_.copy()
            named = [(value, member._name_) for value, member in by_value.items() if member._name_ in members]
            return {key: own_state(member) for key, member in members.items()}, named
        if name == BASES:
            return holder.__bases__
        if isinstance(holder, dict):
            value = guards.watch_name(holder, name)
            return MISSING if self.owner.is_imported and modules.is_made_by_import(holder, name, value) else value
        if isinstance(holder, type):
            return guards.watch_attribute(holder, name)
        if isinstance(holder, CellType):
            guards.watch(holder)
            return contents_of(holder)
        if isinstance(holder, FunctionType) and name in ("__defaults__", "__kwdefaults__", "__annotations__"):
            guards.watch(holder)
            return getattr(holder, name) or MISSING
        return guards.watch_name(vars(holder), name)


def bindings_of(definition: Definition, value: Any, definitions: Definitions, guards: Guards) -> Iterator[Binding]:
    """The guards fail when there may be others. A name that has been unbound since it was sent is one too."""
    names: Iterable[str]
    if definition.is_imported and not isinstance(value, dict):
        names = imported_class_names(value, guards) if isinstance(value, type) else []
        for function in modules.functions_in(value):
            yield from globals_of(function, definitions, guards, only_imported=True)
    elif isinstance(value, CellType):
        names = ["cell_contents"]
    elif isinstance(value, type):
        names = class_names(value, guards)
    elif isinstance(value, FunctionType):
        names = function_names(value, guards)
        for cell in value.__closure__ or ():
            yield Binding(definitions.of_cell(cell), "cell_contents", cell)
        yield from globals_of(value, definitions, guards, only_imported=False)
    elif isinstance(value, ModuleType):
        guards.watch(vars(value))
        names = vars(value).keys() - NOT_COPIED
    else:
        return
    for name in {**dict.fromkeys(names), **definition.records}:
        yield Binding(definition, name, value)


def class_names(kind: type, guards: Guards) -> list[str]:
    if vars(kind).get("__annotate_func__"):
        with contextlib.suppress(Exception):
            kind.__annotations__  # noqa: B018 - this computes them
    guards.watch(kind)
    own = dict(vars(kind))
    names = [
        name
        for name, value in own.items()
        if name not in NOT_COPIED
        and not (isinstance(value, SLOTS) and value.__objclass__ in (kind, object))  # from 3.15, __dict__ is object's
    ]
    if isinstance(kind, enum.EnumType):
        made = {*kind.__members__, "__new__", *(name for name in own if name[0] == "_" == name[-1] and name[1] != "_")}
        names = [name for name in names if name not in made - {"_missing_", "_boundary_"}] + [MEMBERS]
    if isinstance(kind, abc.ABCMeta) and abc._get_dump(kind)[0]:  # type: ignore[attr-defined]
        names.append(REGISTRY)
    return names


def imported_class_names(kind: type, guards: Guards) -> list[str]:
    """Its data, unless a library or the enum module has had a hand in making it."""
    guards.watch(kind)
    if isinstance(kind, enum.EnumType) or any(map(modules.is_foreign, (*kind.__mro__, *type(kind).__mro__))):
        return [BASES]
    own = {name: value for name, value in dict(vars(kind)).items() if name[:2] != "__" and name not in NOT_COPIED}
    return [BASES, *(name for name, value in own.items() if not hasattr(type(value), "__get__"))]


def own_state(member: enum.Enum) -> dict[str, Any]:
    return {name: value for name, value in vars(member).items() if name == "_value_" or not name[0] == "_" == name[-1]}


def function_names(function: FunctionType, guards: Guards) -> list[str]:
    names = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    with contextlib.suppress(Exception):
        names += ["__annotations__"] * bool(function.__annotations__)
    guards.watch(vars(function))
    guards.watch(function)
    return [*names, *vars(function), *[IMPORTS] * bool(submodules(function))]


def globals_of(
    function: FunctionType, definitions: Definitions, guards: Guards, only_imported: bool
) -> Iterator[Binding]:
    """Its own, and those of the program's modules that it may use as attributes."""
    namespace, names = function.__globals__, names_in(function.__code__)
    module = modules.module_of(namespace)
    if modules.is_library(module) or (only_imported and not definitions.follows(module)):
        return
    used = list(names.globals)
    if names.prefixes:
        guards.watch_length(namespace)
        used += [name for name in namespace.copy() if name.startswith(names.prefixes)]
    definitions.of_namespace(namespace).lazy.update(names.lazy)
    yield from _bound(namespace, used, definitions, guards)
    pending, seen = [*values_of(function), *map(sys.modules.get, names.all)], set()
    while pending:
        if type(each := pending.pop()) is ModuleType and each not in seen and definitions.follows(each):
            seen.add(each)
            attributes = sorted(name for name in names.all if name[:2] != "__")
            yield from _bound(vars(each), attributes, definitions, guards)
            pending += map(vars(each).get, attributes)


def _bound(namespace: dict[str, Any], names: list[str], definitions: Definitions, guards: Guards) -> Iterator[Binding]:
    owner = definitions.of_namespace(namespace)
    for name in names:
        if name in owner.records or name in namespace or guards.watch_name(namespace, name) is not MISSING:
            yield Binding(owner, name, namespace)


def values_of(function: FunctionType) -> list[Any]:
    """Its global and captured ones."""
    used = names_in(function.__code__).globals
    return [*map(function.__globals__.get, used), *map(contents_of, function.__closure__ or ())]


def submodules(function: FunctionType) -> list[str]:
    """Those that it reaches as attributes of a package, as after `import xml.dom`."""
    names, values = names_in(function.__code__).all, values_of(function)
    packages = [value.__name__ for value in values if type(value) is ModuleType and "__path__" in vars(value)]
    found: list[str] = []
    while packages:
        package = packages.pop()
        inner = [f"{package}.{name}" for name in names if f"{package}.{name}" in sys.modules]
        found += inner
        packages += inner
    return sorted(found)
