"""Giving each worker its own stream from a random generator that the program keeps."""

import sys
from types import BuiltinMethodType, MethodType, ModuleType


def reseed(value: object, depth: int = 2) -> None:
    """The value itself, or an attribute of it. Those in a list or dict are meant one a call, and stay exact."""
    random, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    kind = type(value)
    if random and issubclass(kind, random.Random):
        random.Random.seed(value)
    elif numpy and issubclass(kind, numpy.RandomState):
        value.seed(numpy.SeedSequence().generate_state(8))  # type: ignore[attr-defined]
    elif numpy and issubclass(kind, numpy.Generator | numpy.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        bits.state = type(bits)().state  # type: ignore[attr-defined]
    elif depth and (random or numpy):
        for part in _parts(value):
            reseed(part, depth - 1 if type(value) is MethodType else 0)


def is_generator(value: object) -> bool:
    random, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    kinds = (random.Random,) if random else ()
    return issubclass(type(value), (*kinds, numpy.RandomState, numpy.Generator) if numpy else kinds)


def _parts(value: object) -> list[object]:
    if type(value) in (MethodType, BuiltinMethodType):
        return [value.__self__]  # type: ignore[attr-defined]
    try:
        attributes = {} if issubclass(type(value), type | ModuleType) else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return []
    return [each for name, each in attributes.items() if name != "random_state"]  # which is meant as a seed
