"""The pickler for both directions. It is slow to import, so neither side does that until it has an object to send."""

import copyreg
import functools
import marshal
import random
import sys
import types
import typing
import weakref
from collections.abc import Buffer, Callable
from contextvars import ContextVar
from pickle import PickleBuffer
from typing import Any

import cloudpickle

from _fastq_worker import arrays, errors, skeletons
from _fastq_worker.shared import Shared
from _fastq_worker.unpickling import BUFFERS, header

type Place = Callable[[memoryview], int | bytes | None]
type Reduce = Callable[[Any], Any]

CachedFunction = type(functools.cache(int))
# With bare objects, these can go by token.
DEFINED = types.FunctionType, type, CachedFunction, types.ModuleType, ContextVar, Shared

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
    """token_of gives the token of a function, class or the like that the other side knows by one, and else None.

    place gives what tells the other side where a buffer is, or None to have it in the pickle. reduce gives a
    rule for an object, or None to leave that to pickle.
    """

    dispatch_table = copyreg.dispatch_table  # cloudpickle's chain of tables is slow for the types that are in neither

    def __init__(
        self, token_of: Callable[[Any], int | None], place: Place | None = None, reduce: Reduce | None = None
    ) -> None:
        self.token_of, self.reduce = token_of, reduce
        self.parts: list[Buffer] = []  # a large bytes object is one as it is, with no copy
        self.places = places = list[int | bytes]()
        self.ordinary: set[type] = set()  # the types that it has found to need nothing of it

        def is_in_band(buffer: PickleBuffer) -> bool:
            if (found := place and place(buffer.raw())) is not None:
                places.append(found)
            return found is None

        super().__init__(types.SimpleNamespace(write=self.parts.append), protocol=5, buffer_callback=is_in_band)

    def dump_parts(self, value: object) -> list[Buffer]:
        """Call once."""
        self.dump(value)
        self.clear_memo()
        parts: list[Buffer] = [part if type(part) is bytes else PickleBuffer(part).raw() for part in self.parts]
        return [header(BUFFERS, marshal.dumps(self.places)), *parts] if self.places else parts

    def dumps(self, value: object) -> bytes:
        return b"".join(self.dump_parts(value))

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
        if self.reduce and (rule := self.reduce(value)):
            return rule
        if arrays.is_array(value):
            return arrays.reduce(value)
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
