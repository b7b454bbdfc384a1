"""What a worker follows of the parent's process."""

import logging
import os
import sys
import warnings
from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import partial
from itertools import count
from types import ModuleType
from typing import Any

from _fastq_worker import filters
from fastq._core import Guards
from fastq._errors import require_internal

THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS",
)  # fmt: skip
PROBE_LEVEL = -1  # logging forgets that it was asked about this whenever any level changes
_specs: dict[str, tuple[object, int]] = {}  # a reload gives a module a new spec
_serials = count()

require_internal(type(getattr(os.environ, "_data", None)) is dict, "the dict behind os.environ")
require_internal(type(getattr(logging.root, "_cache", None)) is dict, "logging's cache of levels")


def variables(threads: int) -> dict[str, str]:
    """The others fall back on OpenMP's, so a user who has set that has set them all."""
    own = dict(os.environ)
    return own if "OMP_NUM_THREADS" in own else dict.fromkeys(THREAD_VARIABLES, str(threads)) | own


def describe(threads: int, guards: Guards) -> dict[str, Any]:
    """Each thing is watched before it is read, so a change in between makes the guards fail."""
    guards.watch_process()
    guards.watch(os.environ._data)  # type: ignore[attr-defined]
    guards.watch(guards.watch_name(vars(sys), "path"))
    guards.watch(guards.watch_name(vars(sys), "argv"))
    guards.watch_length(sys.modules)
    guards.watch(guards.watch_name(vars(warnings), "filters"))
    guards.watch(logging.root.handlers)
    logging.root.isEnabledFor(PROBE_LEVEL)
    guards.watch_name(logging.root._cache, PROBE_LEVEL)  # type: ignore[attr-defined]
    return {
        "directory": _directory(),
        "recursion_limit": sys.getrecursionlimit(),
        "variables": variables(threads),
        "path": [str(entry) for entry in sys.path if isinstance(entry, str)],
        "argv": [str(each) for each in sys.argv],
        "modules": _modules(),
        "loads": _loads(guards),
        "filters": filters.describe(warnings.filters),
        "logging": _logging(),
    }


def library_settings() -> dict[ContextVar[Any], Callable[[], Callable[[], object]]]:
    """The context variables in which libraries keep settings. Each has a way to get a call that copies those."""
    found: dict[ContextVar[Any], Callable[[], Callable[[], object]]] = {}
    if (numpy := sys.modules.get("numpy")) and hasattr(numpy, "seterr"):
        (probe := Context()).run(numpy.seterr)
        found |= dict.fromkeys(probe, lambda: partial(numpy.seterr, **numpy.geterr()))
    if getattr(sys.flags, "context_aware_warnings", False):
        variable, read = vars(warnings)["_warnings_context"], vars(warnings)["_get_filters"]
        found[variable] = lambda: partial(filters.follow_in_context, filters.describe(read()))
    return found


def _loads(guards: Guards) -> dict[str, int]:
    """A number for each module outside the libraries, which changes when that is reloaded."""
    if type(last := guards.watch_last(sys.modules)) is ModuleType:  # loading a module moves it to the end
        guards.watch_name(vars(last), "__spec__")
    for name, module in sys.modules.copy().items():
        if type(module) is ModuleType and name.partition(".")[0] not in sys.stdlib_module_names:
            file = vars(module).get("__file__")
            if type(file) is str and "-packages" not in file and name != "__main__":
                spec = vars(module).get("__spec__")
                if name not in _specs or _specs[name][0] is not spec:
                    _specs[name] = spec, next(_serials)
    return {name: serial for name, (_, serial) in sorted(_specs.copy().items(), key=lambda item: item[1][1])}


def _directory() -> tuple[str, int]:
    try:
        return os.getcwd(), os.stat(".").st_ino
    except OSError:  # it has been deleted
        return "", 0


def _modules() -> dict[str, str | None]:
    """The file of each, or None for a package that has none."""
    files: dict[str, str | None] = {}
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType) and name.partition(".")[0] not in sys.stdlib_module_names:
            own = object.__getattribute__(module, "__dict__")  # which does not load a lazy module
            file = own.get("__file__")
            if own.get("__name__") == name and module is not sys.modules["__main__"]:
                files[name] = file if type(file) is str else None
    packages = {name.rpartition(".")[0] for name in files}
    return {name: file for name, file in files.items() if file or name in packages}


def _logging() -> tuple[dict[str, int], dict[str, list[str]], int]:
    manager = logging.root.manager
    loggers = [logging.root, *(each for each in manager.loggerDict.copy().values() if isinstance(each, logging.Logger))]
    levels = {each.name: int(each.level) for each in loggers if each.level or each is logging.root}
    handlers = {each.name: [type(handler).__name__ for handler in each.handlers] for each in loggers if each.handlers}
    return levels, handlers, int(manager.disable)
