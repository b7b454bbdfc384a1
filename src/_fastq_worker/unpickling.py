"""Loading what pickling.py has made."""

import io
from _pickle import Unpickler as BaseUnpickler

from _fastq_worker import skeletons
from _fastq_worker.errors import noted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Unpickler(BaseUnpickler):
    stand_ins: dict[str, Callable[..., Any]]  # for the functions of skeletons.py

    def find_class(self, module: str, name: str) -> Any:
        if module == skeletons.__name__ and name in self.stand_ins:
            return self.stand_ins[name]
        return super().find_class(module, name)


def loads(data: bytes, stand_ins: dict[str, Callable[..., Any]], what: str) -> Any:
    unpickler = Unpickler(io.BytesIO(data))
    unpickler.stand_ins = stand_ins
    try:
        return unpickler.load()
    except BaseException as error:
        noted(error, f"unpickling {what}")
        raise


def load_outcome(data: bytes, definition: Callable[[int], Any]) -> tuple[Any, BaseException | None]:
    """(value, error). It does not raise."""
    is_error = data[:1] == b"!"
    text_end = 9 + int.from_bytes(data[1:9], "little") if is_error else 0
    try:
        outcome = loads(data[text_end:], {"definition": definition}, "the exception" if is_error else "the result")
    except BaseException as error:
        if is_error:
            vars(error)["__notes__"].append(f"That exception was:\n{data[9:text_end].decode()}")
        return None, BaseException.with_traceback(error, None)
    return (None, outcome) if is_error else (outcome, None)


def error_header(text: str) -> bytes:
    """Goes before a pickled exception, to say what it was in case it cannot be loaded."""
    encoded = text.encode(errors="backslashreplace")
    return b"!" + len(encoded).to_bytes(8, "little") + encoded
