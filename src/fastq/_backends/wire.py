"""How calls travel to an executor's worker, run there and come back.

A batch is what one `submit` carries: several call groups, each a function and the items to call it on. Every item
and value is pickled apart from the others, so that one that cannot be pickled or unpickled fails only its own call,
and no two calls share a copy. None of that happens unless the executor itself pickles the batch.
"""

import asyncio
import io
import os
import pickle
import traceback
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from time import perf_counter
from typing import Any, NamedTuple

# Immutable, and certain to survive pickling: these need not be kept apart.
ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})

Errors = dict[int, BaseException]  # by the index of the call in its group


class CallGroup(NamedTuple):
    fn: Callable[..., Any]
    items: list[Any]
    star: bool  # each item is a tuple of arguments


@dataclass(slots=True)
class Outcome:
    values: list[Any]  # None for a call that failed
    errors: Errors
    seconds: float


class Packed(NamedTuple):
    """Items or values on their way, and the errors of the calls that have failed so far."""

    objects: list[Any]
    pickled: bool
    errors: dict[int, tuple[bytes, str]]  # each with its traceback


class RemoteTraceback(Exception):
    """The cause given to an error from another process, to show where it was raised."""


class Batch:
    def __init__(self, groups: list[CallGroup]) -> None:
        self._groups = groups

    def __call__(self) -> list[Outcome]:
        return [_perform(group, {}) for group in self._groups]

    def __dask_tokenize__(self) -> bytes:
        return os.urandom(16)  # Dask would run batches with equal contents only once

    def __reduce__(self) -> tuple[Any, ...]:
        return SealedBatch, (self._sealed,)

    @cached_property  # Dask may pickle a task twice
    def _sealed(self) -> list[tuple[bytes, Packed, bool]]:
        packer = Packer()
        functions: dict[int, bytes] = {}
        sealed = []
        for fn, items, star in self._groups:
            errors: Errors = {}
            try:
                if id(fn) not in functions:
                    functions[id(fn)] = packer.dumps(fn)
            except BaseException as error:
                errors = dict.fromkeys(range(len(items)), _noted(error, "pickling the function"))
            sealed.append((functions.get(id(fn), b""), packer.pack(items, errors, "the arguments", star), star))
        return sealed


class SealedBatch:
    """A batch in another process. It stays sealed until it is called, since a scheduler may only be passing it on."""

    def __init__(self, groups: list[tuple[bytes, Packed, bool]]) -> None:
        self._groups = groups

    def __call__(self) -> list[tuple[Packed, float]]:
        packer = Packer()
        load_function = cache(pickle.loads)
        reply = []
        for function, packed, star in self._groups:
            start = perf_counter()  # pickling counts, so that calls with large items or values travel in small batches
            items, errors = _unpack(packed, "the arguments")
            try:
                fn = load_function(function)
            except BaseException as error:
                values = [None] * len(items)
                errors = dict.fromkeys(range(len(items)), _noted(error, "unpickling the function")) | errors
            else:
                values = _perform(CallGroup(fn, items, star), errors).values
            reply.append((packer.pack(values, errors, "the result"), perf_counter() - start))
        return reply


def open_reply(reply: list[Outcome] | list[tuple[Packed, float]]) -> list[Outcome]:
    """The outcome of each call group, from what a batch returned."""
    return [each if isinstance(each, Outcome) else Outcome(*_unpack(each[0], "the result"), each[1]) for each in reply]


def _perform(group: CallGroup, errors: Errors) -> Outcome:
    """Make the calls that have not failed already."""
    fn, items, star = group
    start = perf_counter()
    values: list[Any] = [None] * len(items)
    for index, item in enumerate(items):
        if index not in errors:
            try:
                value = fn(*item) if star else fn(item)
                if type(value) not in ATOMS and isinstance(value, Coroutine):
                    value = asyncio.run(value)
                values[index] = value
            except BaseException as error:
                errors[index] = error
    return Outcome(values, errors, perf_counter() - start)


class Packer:
    """Pickles many objects, each by itself. Making a pickler for each would take longer than using it."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()

    @cached_property
    def _pickler(self) -> pickle.Pickler:
        import cloudpickle

        pickler: pickle.Pickler = cloudpickle.Pickler(self._buffer)
        return pickler

    def dumps(self, value: object) -> bytes:
        try:
            self._pickler.dump(value)
            return self._buffer.getvalue()
        finally:
            self._pickler.clear_memo()
            self._buffer.seek(0)
            self._buffer.truncate()

    def pack(self, objects: list[Any], errors: Errors, what: str, star: bool = False) -> Packed:
        pickled = not ATOMS.issuperset(map(type, chain.from_iterable(objects) if star else objects))
        if pickled:
            objects = _convert_each(self.dumps, objects, errors, f"pickling {what}")
        return Packed(objects, pickled, {index: self._pack_error(errors.pop(index)) for index in list(errors)})

    def _pack_error(self, error: BaseException) -> tuple[bytes, str]:
        # An error that has travelled already keeps the traceback that it came with.
        cause = error.__cause__
        travelled = error.__traceback__ is None and isinstance(cause, RemoteTraceback)
        text = str(cause) if travelled else "\n" + "".join(traceback.format_exception(error)).rstrip()
        try:
            return self.dumps(error), text
        except BaseException as reason:
            return self.dumps(pickle.PicklingError(f"cannot pickle the task's {type(error).__name__}: {reason}")), text


def _unpack(packed: Packed, what: str) -> tuple[list[Any], Errors]:
    errors = {index: _unpack_error(*error) for index, error in packed.errors.items()}
    if packed.pickled:
        return _convert_each(pickle.loads, packed.objects, errors, f"unpickling {what}"), errors
    return packed.objects, errors


def _unpack_error(data: bytes, text: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(data)
        error.__cause__ = RemoteTraceback(text)
    except BaseException as reason:
        error = pickle.UnpicklingError(f"cannot unpickle the task's exception: {reason}")
        error.__cause__ = RemoteTraceback(text)
    return error


def _convert_each(convert: Callable[[Any], Any], objects: list[Any], errors: Errors, doing: str) -> list[Any]:
    converted: list[Any] = [None] * len(objects)
    for index, each in enumerate(objects):
        if index not in errors:
            try:
                converted[index] = convert(each)
            except BaseException as error:
                errors[index] = _noted(error, doing)
    return converted


def _noted(error: BaseException, doing: str) -> BaseException:
    error.add_note(f"fastq was {doing} of a task that runs in another process")
    return error
