"""Making the empty functions, classes and namespaces that pieces then fill in. Pickles call these by name."""

import marshal
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def definition(token: int) -> Any:
    """Stands for a lookup in whichever table the unpickler has."""
    raise RuntimeError("this pickle can be loaded only by the fastq queue that made it")


def script(names: dict[str, Any]) -> dict[str, Any]:
    """Stands for the replica's own namespace for the script, with these names in it."""
    return names


def module(name: str) -> Any:
    __import__(name)
    return sys.modules[name]


def namespace_of(name: str) -> dict[str, Any]:
    namespace: dict[str, Any] = vars(module(name))
    return namespace


def imported(module_name: str, qualname: str) -> Any:
    found = module(module_name)
    for part in qualname.split("."):
        found = getattr(found, part)
    return found


def empty_cell() -> types.CellType:
    return types.CellType()


def empty_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


def function(code: bytes, namespace: dict[str, Any], closure: Any, names: dict[str, Any]) -> Any:
    namespace.setdefault("__builtins__", vars(module("builtins")))  # an import from C looks for it there
    made = types.FunctionType(marshal.loads(code), namespace, closure=closure)
    for attribute, value in names.items():
        setattr(made, attribute, value)
    return made


def cached(wrapped: Any, parameters: dict[str, Any]) -> Any:
    from functools import lru_cache

    return lru_cache(**parameters)(wrapped)


def class_(
    metaclass: type, name: str, qualname: str, bases: tuple[Any, ...], body: dict[str, Any], copied: list[type]
) -> Any:
    """The hooks of the bases and metaclasses in `copied` have run in the parent, and what they did is copied too."""
    hooks = [
        (kind, hook, vars(kind)[hook])
        for kind in copied
        for hook in (("__new__", "__init__", "__prepare__") if issubclass(kind, type) else ("__init_subclass__",))
        if hook in vars(kind)
    ]

    def fill(namespace: dict[str, Any]) -> None:
        for key, value in body.items():  # one by one, since an enum's namespace watches that
            namespace[key] = value

    for kind, hook, _ in hooks:
        type.__delattr__(kind, hook)
    try:
        made = types.new_class(name, bases, {"metaclass": metaclass}, fill)
    finally:
        for kind, hook, value in hooks:
            type.__setattr__(kind, hook, value)
    type.__setattr__(made, "__qualname__", qualname)
    return made
