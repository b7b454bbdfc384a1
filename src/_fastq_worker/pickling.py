"""The pickler for both directions. It is slow to import, so neither side does that until it has an object to send."""

import copyreg
import functools
import io
import marshal
import random
import sys
import types
import typing
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import cloudpickle

from _fastq_worker import errors, skeletons

CachedFunction = type(functools.cache(int))
# With bare objects, these can go by token.
DEFINED = types.FunctionType, type, CachedFunction, types.ModuleType, ContextVar

REDUCERS: dict[type, Callable[[Any], Any]] = {
    types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),  # cloudpickle's own drops the file's name
    random.SystemRandom: lambda _: (random.SystemRandom, ()),
    weakref.WeakKeyDictionary: lambda mapping: (weakref.WeakKeyDictionary, (dict(mapping),)),
    weakref.WeakValueDictionary: lambda mapping: (weakref.WeakValueDictionary, (dict(mapping),)),
    functools.cached_property: lambda each: (functools.cached_property, (each.func,), {"attrname": each.attrname}),
    functools.partialmethod: lambda each: (functools.partialmethod, (each.func,), vars(each)),
    typing.NewType: lambda each: (typing.NewType, (each.__name__, each.__supertype__), vars(each)),
    # Its own rule is by name, which the script's does not have in a worker.
    typing.TypeAliasType: lambda each: (
        (functools.partial(typing.TypeAliasType, type_params=each.__type_params__), (each.__name__, each.__value__))
        if each.__module__ == "__main__"
        else NotImplemented
    ),
}
CLOUDPICKLES_REDUCERS = cloudpickle.Pickler.dispatch_table.maps[0]


def module_of_generator(value: object) -> tuple[str, str] | None:
    """Where it is, if it is the generator behind a module's own functions. Each process has its own of those."""
    for module, name in ("random", "_inst"), ("numpy.random.mtrand", "_rand"):
        if getattr(sys.modules.get(module), name, None) is value:
            return module, name
    return None


class Reduced:
    """Pickles as a call."""

    def __init__(self, make: Callable[..., Any], *args: Any) -> None:
        self.make, self.args = make, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.make, self.args


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """token_of gives the token of a function, class or the like that the other side knows by one, and else None."""

    dispatch_table = copyreg.dispatch_table  # cloudpickle's chain of tables is slow for the types that are in neither

    def __init__(self, token_of: Callable[[Any], int | None]) -> None:
        self.buffer, self.token_of = io.BytesIO(), token_of
        self.ordinary: set[type] = set()  # the types that it has found to need nothing of it
        super().__init__(self.buffer, protocol=5)

    def dumps(self, value: object) -> bytes:
        """Call once."""
        self.dump(value)
        self.clear_memo()
        return self.buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if (kind := type(value)) in self.ordinary:
            return NotImplemented
        if kind is types.FunctionType and value.__module__ == skeletons.__name__:
            return NotImplemented
        if kind is object or issubclass(kind, DEFINED):
            token = self.token_of(value)
            if token is not None:
                return skeletons.definition, (token,)
            if issubclass(kind, types.ModuleType) and sys.modules.get(name := value.__name__) is value:
                return skeletons.module, (name,)  # cloudpickle's way would have the worker import it
            return super().reducer_override(value)
        if issubclass(kind, BaseException):
            return errors.reduce(value, self.portable)
        if kind.__name__ in ("Random", "RandomState"):
            place = module_of_generator(value)
            return (skeletons.imported, place) if place else NotImplemented
        if reducer := REDUCERS.get(kind) or CLOUDPICKLES_REDUCERS.get(kind):
            return reducer(value)
        self.ordinary.add(kind)
        return NotImplemented

    def portable(self, value: object) -> object:
        """For a part of an exception or a log record, which is better sent without that part than not at all."""
        if not isinstance(value, str | int | float | BaseException | None):
            try:
                trial = Pickler(self.token_of)
                trial.portable = lambda each: each  # type: ignore[assignment,method-assign]
                trial.dumps(value)
            except Exception:
                return repr(value)
        return value
