"""C functions as tasks, which workers take, run and finish without the GIL."""

import ctypes
import operator
import re
import sys
from typing import Any

from fastq import _core
from fastq._errors import NativeError, require_internal
from fastq._platform import INT64_C_TYPES
from fastq._values import Priority

__all__ = ["NativeError", "parallel_for", "spawn"]

require_internal({"_CFuncPtr", "_FUNCFLAG_PYTHONAPI", "_Pointer"} <= vars(ctypes).keys(), "ctypes' types")

_CALL = "int (pointer)"
_RANGE = "int (int64, int64, pointer)"

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def spawn(
    fn: object, data: object = None, *, priority: Priority | None = None, queue: str | None = None
) -> _core.Task[None]:
    """Run `int fn(void *data)`. A return that is not 0 fails the task with NativeError."""
    return _core.spawn_native(_address(fn, _CALL), None, _pin(data), fn, _name(fn), priority, queue)


def parallel_for(
    fn: object, n: int, data: object = None, *, priority: Priority | None = None, queue: str | None = None
) -> _core.Task[None]:
    """Run `int fn(int64_t start, int64_t stop, void *data)` over pieces of range(n), on all the queue's workers."""
    if not 0 <= operator.index(n) < 2**63:
        raise ValueError(f"n must be between 0 and 2**63 - 1, got {n}")
    return _core.spawn_native(_address(fn, _RANGE), n, _pin(data), fn, _name(fn), priority, queue)


def _name(fn: object) -> str:
    return str(getattr(fn, "__name__", "native"))


def _pin(data: Any) -> memoryview | None:
    if data is None:
        return None
    view = memoryview(data)
    if not view.contiguous:
        raise ValueError("data must be a contiguous buffer")
    return view


def _address(fn: Any, expected: str) -> int:
    address, declared = _inspect(fn)
    if declared is not None and declared != expected:
        raise TypeError(f"the function's signature must be {expected}, not {declared}")
    if not address:
        raise ValueError("the function pointer is NULL")
    return address


def _inspect(fn: Any) -> tuple[int | None, str | None]:
    """A function's address, and its signature if it declares one."""
    if type(fn).__module__.startswith("numba") and hasattr(fn, "address"):
        fn = fn.ctypes
    if isinstance(fn, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        if fn._flags_ & ctypes._FUNCFLAG_PYTHONAPI:  # type: ignore[attr-defined]
            raise TypeError("this function needs the GIL, so it cannot be a native task")
        address = ctypes.c_void_p.from_address(ctypes.addressof(fn)).value  # cast would make a cycle
        if fn.argtypes is None and fn.restype is ctypes.c_int:
            return address, None
        return address, _signature([_ctypes_kind(each) for each in (fn.restype, *(fn.argtypes or ()))])
    if type(fn).__name__ == "PyCapsule":
        name = _capsule_name(fn)
        parts = re.fullmatch(r"([^()]+)\((.*)\)", (name or b"").decode(errors="replace"))
        declared = _signature([_c_kind(each) for each in (parts[1], *parts[2].split(","))]) if parts else None
        return _capsule_pointer(fn, name), declared
    if backend := sys.modules.get("_cffi_backend"):
        ffi = backend.FFI()
        if isinstance(fn, ffi.CData) and (kind := ffi.typeof(fn)).kind == "function":
            return int(ffi.cast("uintptr_t", fn)), _signature([_c_kind(c.cname) for c in (kind.result, *kind.args)])
    raise TypeError(f"expected a ctypes or cffi function pointer, Numba cfunc or PyCapsule, not {type(fn).__name__}")


def _signature(kinds: list[str]) -> str:
    return f"{kinds[0]} ({', '.join(kinds[1:])})"


def _ctypes_kind(kind: Any) -> str:
    if isinstance(kind, type) and issubclass(kind, ctypes.c_void_p | ctypes.c_char_p | ctypes._Pointer):  # or ndpointer
        return "pointer"
    return {ctypes.c_int: "int", ctypes.c_int64: "int64", None: "void"}.get(kind) or getattr(kind, "__name__", "?")


def _c_kind(name: str) -> str:
    name = name.strip()
    if "*" in name:
        return "object" if "PyObject" in name else "pointer"
    if re.search(r"(?<!u)int64_t$", name) or name in INT64_C_TYPES:
        return "int64"
    return "int" if re.search(r"(?<!u)int32_t$", name) else name
