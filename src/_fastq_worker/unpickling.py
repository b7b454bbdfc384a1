"""Loading what pickling.py has made."""

import io
import marshal
from _pickle import Unpickler as BaseUnpickler

from _fastq_worker import skeletons
from _fastq_worker.errors import noted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Data = bytes | memoryview
    OpenBuffers = Callable[[list[Any]], Iterable[Any]]

MIN_LARGE_BYTES = 128 << 10  # from which a buffer goes apart from its pickle
# Headers before a pickle: what an exception was, in case it cannot be loaded; and the places of its buffers.
ERROR, BUFFERS = b"!B"


class Unpickler(BaseUnpickler):
    stand_ins: dict[str, Callable[..., Any]]  # for the functions of skeletons.py

    def find_class(self, module: str, name: str) -> Any:
        if module == skeletons.__name__ and name in self.stand_ins:
            return self.stand_ins[name]
        return super().find_class(module, name)

    def persistent_load(self, location: int) -> Any:
        return self.stand_ins["argument"](location)


def header(kind: int, contents: bytes) -> bytes:
    return bytes([kind]) + len(contents).to_bytes(8) + contents


def split_header(kind: int, data: Data) -> tuple[bytes, Data]:
    if data[0] != kind:
        return b"", data
    end = 9 + int.from_bytes(data[1:9])
    return bytes(data[9:end]), data[end:]


def loads(data: Data, stand_ins: dict[str, Callable[..., Any]], what: str, open_buffers: OpenBuffers = iter) -> Any:
    places, data = split_header(BUFFERS, data)
    try:
        unpickler = Unpickler(reader(data), buffers=open_buffers(marshal.loads(places)) if places else None)
        unpickler.stand_ins = stand_ins
        return unpickler.load()
    except BaseException as error:
        noted(error, f"unpickling {what}")
        raise


def reader(data: Data) -> Any:
    if isinstance(data, bytes) or len(data) < MIN_LARGE_BYTES:
        return io.BytesIO(data)
    from _fastq_worker._memory import Reader  # which a subinterpreter could not import, and does not need

    return Reader(data)


def load_outcome(
    data: Data, definition: Callable[[int], Any], open_buffers: OpenBuffers = iter
) -> tuple[Any, BaseException | None]:
    """(value, error). It does not raise."""
    text, data = split_header(ERROR, data)
    try:
        outcome = loads(data, {"definition": definition}, "the exception" if text else "the result", open_buffers)
    except BaseException as error:
        if text:
            vars(error)["__notes__"].append(f"That exception was:\n{text.decode()}")
        return None, BaseException.with_traceback(error, None)
    return (None, outcome) if text else (outcome, None)
