"""Running a batch of calls on an executor's worker. It needs no extension, so a subinterpreter can import it."""

from collections.abc import Callable, Coroutine
from contextvars import copy_context
from time import perf_counter
from typing import Any, NamedTuple

from _fastq_worker import calling
from _fastq_worker.replica import Replica

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})  # immutable, and certain to survive pickling


class Pickled(NamedTuple):
    data: bytes


class Failed(NamedTuple):
    error: BaseException


class Limits(NamedTuple):
    """Past either of these, the items of a map that have not run are given back."""

    seconds: float
    bytes: int


class Group(NamedTuple):
    """Calls of one function."""

    fn: Any  # or, once sealed, its manifest
    items: list[Any]
    star: bool  # each item is a tuple of arguments
    settings: Any  # decimal's
    limits: Limits | None


# The outcomes of a group's first items, their sizes if it has limits, and the seconds that they took.
Reply = tuple[list[Any], list[int], float]


def perform(group: Group, call: Callable[[Any], Any], size_of: Callable[[Any], int]) -> Reply:
    """call gives an item's outcome."""
    start, size, outcomes, sizes = perf_counter(), 0, [], []
    for item in group.items:
        outcomes.append(outcome := call(item))
        if group.limits:
            sizes.append(size_of(outcome))
            size += sizes[-1]
            if size > group.limits.bytes or perf_counter() - start > group.limits.seconds:
                break
    return outcomes, sizes, perf_counter() - start


def outcome_of(fn: Callable[..., Any], item: Any, group: Group) -> Any:
    try:
        context = copy_context()
        value = context.run(calling.call, fn, item if group.star else (item,), None, group.settings)
        return context.run(calling.run, value) if type(value) not in ATOMS and isinstance(value, Coroutine) else value
    except BaseException as error:
        return Failed(error)


class SealedBatch:
    """A batch in another process. It stays sealed until it is called, since a scheduler may only be passing it on.

    Items and outcomes are pickled one by one, so that a failure is one call's alone, and no two calls share a copy.
    """

    def __init__(self, groups: list[Group], adopts: dict[str, str] | None) -> None:
        self._groups, self._adopts = groups, adopts

    def __call__(self) -> list[Reply]:
        replica = Replica({}, adopts=self._adopts)
        return [self._perform(group, replica) for group in self._groups]

    def _perform(self, group: Group, replica: Replica) -> Reply:
        try:
            fn = replica.load(group.fn).cell_contents
        except BaseException as error:
            return [seal(replica, None, error)] * len(group.items), [], 0

        def call(item: Any) -> Any:
            try:
                outcome = outcome_of(fn, open_item(item, replica) if type(item) is SealedItem else item, group)
            except BaseException as error:
                outcome = Failed(error)
            if type(outcome) is Failed:
                return seal(replica, None, outcome.error)
            return outcome if type(outcome) in ATOMS else seal(replica, outcome, None)

        return perform(group, call, size_of_sealed)


def seal(replica: Replica, value: object, error: BaseException | None) -> Pickled:
    return Pickled(b"".join(replica.dump_outcome(value, error)))


class SealedItem(NamedTuple):
    manifest: bytes | None  # of the script's functions and classes in it
    data: bytes
    is_error: bool


def open_item(item: SealedItem, replica: Replica) -> Any:
    if item.manifest is not None:
        replica.load(item.manifest)
    loaded = replica.loads(item.data, "the arguments")
    if item.is_error:
        raise loaded
    return loaded


def size_of_sealed(outcome: Any) -> int:
    return len(outcome.data) if type(outcome) is Pickled else len(outcome) if type(outcome) in (str, bytes) else 0
