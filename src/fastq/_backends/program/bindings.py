"""The bindings that a definition needs, and reading them."""

import abc
import contextlib
import enum
import sys
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from _fastq_worker import skeletons
from _fastq_worker.generators import is_generator
from _fastq_worker.pickling import CachedFunction, Reduced
from _fastq_worker.replica import IMPORTS, MEMBERS, REGISTRY, SHARED
from _fastq_worker.shared import Shared
from fastq._backends.program.definitions import Definition, Definitions
from fastq._backends.program.modules import contents_of, is_library, module_of, values_of
from fastq._backends.program.names import names_in
from fastq._backends.program.settings import Reach, watch_plain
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
        return is_special or self.name in ("__annotations__", IMPORTS, MEMBERS, REGISTRY, SHARED)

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
        if isinstance(holder, dict):
            return guards.watch_name(holder, name)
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
    if definitions.follows_modules and isinstance(value, FunctionType | type | CachedFunction):
        yield from changed_settings(definition, value, definitions, guards)
    if definition.is_imported:
        return
    if isinstance(value, Shared):
        value, names = value._cell, [SHARED]
    elif isinstance(value, CellType):
        names = ["cell_contents"]
    elif isinstance(value, type):
        names = class_names(value, guards)
    elif isinstance(value, FunctionType):
        names = function_names(value, guards)
        for cell in value.__closure__ or ():
            yield Binding(definitions.of_cell(cell), "cell_contents", cell)
        yield from globals_of(value, definitions, guards)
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


def changed_settings(definition: Definition, value: Any, definitions: Definitions, guards: Guards) -> Iterator[Binding]:
    """Those that it can reach, and that are or have been other than their literals."""
    used = values_of(value) if isinstance(value, FunctionType) else []
    modules = len(sys.modules), [id(vars(each).get("__spec__")) for each in used if type(each) is ModuleType]
    guards.watch_length(sys.modules)
    if definition.reach is None or definition.modules != modules:
        definition.reach, definition.modules = Reach(value), modules
    for key, (holder, name, literal) in definition.reach.settings.items():
        if name in definition.reach.assigned:  # so it is state, such as whether this process has been set up
            definitions.assigned.add(key)
        current = guards.watch_name(holder, name) if isinstance(holder, dict) else guards.watch_attribute(holder, name)
        if key not in definitions.assigned and (is_generator(current) or watch_plain(current, guards)):
            owner = definitions.of_module(holder) if isinstance(holder, dict) else definitions.of(holder)
            if owner and (name in owner.records or current != literal or type(current) is not type(literal)):
                yield Binding(owner, name, holder)


def own_state(member: enum.Enum) -> dict[str, Any]:
    return {name: value for name, value in vars(member).items() if name == "_value_" or not name[0] == "_" == name[-1]}


def function_names(function: FunctionType, guards: Guards) -> list[str]:
    names = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    with contextlib.suppress(Exception):
        names += ["__annotations__"] * bool(function.__annotations__)
    guards.watch(vars(function))
    guards.watch(function)
    return [*names, *vars(function), *[IMPORTS] * bool(submodules(function))]


def globals_of(function: FunctionType, definitions: Definitions, guards: Guards) -> Iterator[Binding]:
    namespace, names = function.__globals__, names_in(function.__code__)
    if is_library(module_of(namespace)):
        return
    used, owner = list(names.globals), definitions.of_namespace(namespace)
    if names.prefixes:
        guards.watch_length(namespace)
        used += [name for name in namespace.copy() if name.startswith(names.prefixes)]
    for name in used:
        if name in owner.records or name in namespace or guards.watch_name(namespace, name) is not MISSING:
            yield Binding(owner, name, namespace)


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
