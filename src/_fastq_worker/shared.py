"""Shared: a value that is sent to each worker process once."""

from types import CellType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Shared[T]:
    """A handle, from `share`, to a value that will not change."""

    __slots__ = "__weakref__", "_cell"

    def __init__(self, value: T) -> None:
        self._cell = CellType(value)  # by which a queue holds the value without keeping the handle alive

    @property
    def value(self) -> T:
        """The object itself, or in a worker process that worker's one copy of it."""
        value: T = self._cell.cell_contents
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.value,)

    def __repr__(self) -> str:
        return f"<Shared {type(self.value).__qualname__} at {id(self):#x}>"


def share[T](value: T) -> Shared[T]:
    """Promise that the value will not change, so that it is pickled once in all, and sent once to each worker."""
    return Shared(value)
