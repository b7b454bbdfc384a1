"""Priorities, and the values that polls and try_join give."""

from dataclasses import dataclass
from enum import Enum
from typing import ClassVar, Final, Literal, NoReturn


class Priority(Enum):
    """Which of a runtime's two standard queues a task goes to."""

    HIGH = "high"
    LOW = "low"


class Pending(Enum):
    """The type of PENDING, for annotating Pollable.poll."""

    PENDING = "pending"

    def __repr__(self) -> str:
        return "fastq.PENDING"


HIGH: Final = Priority.HIGH
LOW: Final = Priority.LOW
PENDING: Final = Pending.PENDING


@dataclass(frozen=True, slots=True)
class Ok[T]:
    """The outcome of an item that returned."""

    value: T
    ok: ClassVar[Literal[True]] = True

    def unwrap(self) -> T:
        """Return the value."""
        return self.value


@dataclass(frozen=True, slots=True)
class Err:
    """The outcome of an item that failed or was cancelled."""

    error: BaseException
    ok: ClassVar[Literal[False]] = False

    def unwrap(self) -> NoReturn:
        """Raise the error."""
        raise self.error
