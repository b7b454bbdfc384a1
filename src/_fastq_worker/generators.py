"""Giving each worker its own stream from a random generator that the program keeps."""

import sys


def reseed(value: object, depth: int = 2) -> None:
    """The value itself, or what it holds directly. Those in a list or dict are meant one a call, and stay exact."""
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
            reseed(part, depth - 1)


def _parts(value: object) -> list[object]:
    kind = type(value)
    if kind.__name__ in ("method", "builtin_function_or_method"):
        return [value.__self__]  # type: ignore[attr-defined]
    if kind.__module__ == "functools" and kind.__name__ == "partial":
        return [value.func, *value.args, *value.keywords.values()]  # type: ignore[attr-defined]
    if not kind.__dictoffset__ or issubclass(kind, type | type(sys)):
        return []
    return list(object.__getattribute__(value, "__dict__").values())
