"""Which modules a worker imports, and which of those are the program's own, whose globals follow the parent's."""

import dis
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from _fastq_worker.pickling import CachedFunction
from fastq._core import MISSING

LIBRARIES = sys.stdlib_module_names | {"fastq", "_fastq_worker"}
IS_IMMUTABLE_TYPE = 1 << 8  # a flag that no class statement sets
LOADS_CONSTANT = "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"


def module_of(namespace: dict[str, Any]) -> ModuleType | None:
    module = sys.modules.get(str(namespace.get("__name__")))
    return module if getattr(module, "__dict__", None) is namespace else None


def is_named(value: Any) -> bool:
    """Whether its module has it under its own name."""
    found: Any = sys.modules.get(getattr(value, "__module__", None))  # type: ignore[arg-type]
    for part in getattr(value, "__qualname__", "<none>").split("."):
        found = getattr(found, part, None)
    return found is value


def is_importable(value: Any) -> bool:
    if isinstance(value, type) and value.__flags__ & IS_IMMUTABLE_TYPE:
        return True
    if not isinstance(value, ModuleType):
        return is_named(value) and (module := sys.modules[value.__module__]) is not sys.modules["__main__"] and (
            is_importable(module) if isinstance(module, ModuleType) else True
        )  # fmt: skip
    name = value.__name__
    if value is sys.modules["__main__"] or "." in name:  # a package may make its submodules in any way
        is_found = sys.modules.get(name) is value
    else:
        is_found = sys.modules.get(name) is value and (value.__spec__ is not None or hasattr(value, "__file__"))
    by_value = cloudpickle.list_registry_pickle_by_value()
    return is_found and not any(name == each or name.startswith(f"{each}.") for each in by_value)


def is_library(module: object) -> bool:
    """Whether it has been installed. A worker uses its own import of such a module, as that left it."""
    if type(module) is not ModuleType or module is sys.modules["__main__"] or not is_importable(module):
        return False
    file = str(vars(module).get("__file__") or vars(module).get("__path__"))
    return module.__name__.partition(".")[0] in LIBRARIES or "site-packages" in file or "dist-packages" in file


def is_own(module: object) -> bool:
    """Whether a worker imports it, though it is a part of the program."""
    is_imported = type(module) is ModuleType and module is not sys.modules["__main__"] and is_importable(module)
    return is_imported and not is_library(module)


def is_foreign(kind: type) -> bool:
    """Whether it is from a library other than the standard one, whose objects may be tied to their process."""
    module = sys.modules.get(name := str(kind.__module__))
    return name.partition(".")[0] not in sys.stdlib_module_names and is_library(module)


def is_made_by_import(namespace: dict[str, Any], name: str, value: object) -> bool:
    """Whether it is a library's object, such as a model or a client, of which the worker's import makes its own."""
    kind = type(value)
    is_data = hasattr(kind, "__array__") or str(kind.__module__).startswith("numpy.")
    return is_foreign(kind) and not is_data and name in _computed_names(module_of(namespace))


@lru_cache(256)
def _computed_names(module: Any) -> frozenset[str]:
    """Those that its top level assigns something other than a constant."""
    with suppress(Exception):
        pairs = pairwise(each for each in dis.get_instructions(module.__spec__.loader.get_code(module.__name__))
                         if each.opname != "EXTENDED_ARG")  # fmt: skip
        stores = "STORE_NAME", "STORE_GLOBAL"
        return frozenset(b.argval for a, b in pairs if b.opname in stores and a.opname not in LOADS_CONSTANT)
    return frozenset(vars(module))


def home_of(value: object) -> tuple[str, str] | None:
    """The first importable module that has it as a global, and its name there."""
    for module in sys.modules.copy().values():
        if type(module) is ModuleType and module is not sys.modules["__main__"]:
            for name, each in vars(module).copy().items():
                if each is value and is_importable(module):
                    return module.__name__, name
    return None


def functions_in(value: object) -> Iterator[FunctionType]:
    """Of a function or class that a worker imports: itself, its methods, and what their decorators have wrapped."""
    pending, seen = [value], {}
    while pending:
        if id(each := pending.pop()) not in seen:
            seen[id(each)] = each
            pending += _parts(each)
            if type(each) is FunctionType:
                yield each


def _parts(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is FunctionType:
        return [vars(value).get("__wrapped__"), *map(contents_of, value.__closure__ or ())]
    if issubclass(kind, type):
        return vars(value).copy().values() if is_own(sys.modules.get(value.__module__)) else ()
    if kind in (classmethod, staticmethod, MethodType):
        return [value.__func__]
    if kind is property:
        return value.fget, value.fset, value.fdel
    if kind is CachedFunction:
        return [value.__wrapped__]
    return [value.func] if kind.__module__ == "functools" and hasattr(value, "func") else ()


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
