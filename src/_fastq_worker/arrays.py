"""Rules for pickling NumPy's arrays. NumPy is not a dependency, and is loaded wherever there is an array."""

import mmap
import os
import sys
from pickle import PickleBuffer
from typing import Any

from _fastq_worker.unpickling import MIN_LARGE_BYTES


def is_array(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))


def reduce(array: Any) -> Any:
    """NumPy's own rule is slow for the dtype of plain numbers, and has no buffer for times or a strided view."""
    kind, dtype = type(array), array.dtype
    if kind is not sys.modules["numpy"].ndarray:
        return NotImplemented
    if array.size and array.flags.c_contiguous and dtype.isbuiltin == 1 and dtype.kind in "biufc":
        return kind, (array.shape, dtype.char, PickleBuffer(array))
    if array.nbytes < MIN_LARGE_BYTES or dtype.hasobject:
        return NotImplemented
    if dtype.kind in "mM":
        return kind.view, (array.view("i8"), dtype)
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return NotImplemented if array.transpose(axes).flags.c_contiguous else array.copy().__reduce_ex__(5)


def bases(array: Any) -> list[Any]:
    """Itself, and each owner of its memory in turn."""
    found = [array]
    while is_array(last := found[-1]) or isinstance(last, memoryview):
        found.append(last.obj if isinstance(last, memoryview) else last.base)
    return found


def reduce_mapped(value: object) -> Any:
    """For a memmap or a view of one, which the other side then maps too, so that its writes reach the file."""
    if not is_array(value):
        return None
    array: Any = value
    *_, root, owner = bases(array)
    file = getattr(root, "filename", None)
    if not (isinstance(owner, mmap.mmap) and file and root.mode != "c" and os.path.exists(file)):
        return None
    mode = "r+" if array.flags.writeable else "r"
    mapped = file, root.dtype, mode, root.offset, root.shape, "C" if root.flags.c_contiguous else "F"
    if array is root:
        return type(root), mapped
    start = array.ctypes.data - root.ctypes.data
    return view_of_mapped, (type(array), mapped, array.shape, array.dtype, start, array.strides)


def view_of_mapped(kind: type, mapped: Any, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    numpy = sys.modules["numpy"]
    return numpy.ndarray.__new__(kind, shape, dtype, numpy.memmap(*mapped), start, strides)
