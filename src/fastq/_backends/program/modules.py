"""Which modules a worker imports, and which of those are the program's own."""

import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from fastq._backends.program.names import names_in
from fastq._core import MISSING

LIBRARIES = sys.stdlib_module_names | {"fastq", "_fastq_worker"}
IS_IMMUTABLE_TYPE = 1 << 8  # a flag that no class statement sets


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


def home_of(value: object) -> tuple[str, str] | None:
    """The first importable module that has it as a global or an attribute of a class, and its name there."""
    for module in sys.modules.copy().values():
        if type(module) is ModuleType and module is not sys.modules["__main__"]:
            for name, each in vars(module).copy().items():
                attributes = vars(each).copy() if issubclass(type(each), type) else {}
                for path, found in (name, each), *((f"{name}.{key}", it) for key, it in attributes.items()):
                    if found is value and is_importable(module):
                        return module.__name__, path
    return None


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def values_of(function: FunctionType) -> list[Any]:
    """Its global and captured ones."""
    used = names_in(function.__code__).globals
    return [*map(function.__globals__.get, used), *map(contents_of, function.__closure__ or ())]
