"""Following the parent's working directory, variables, modules and levels of logging."""

import os
import sys

from _fastq_worker import filters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class Follower:
    """It changes only what the parent has changed, so an initializer's changes last. It is also a module finder."""

    def __init__(self, send_log: Callable[[dict[str, Any]], bool]) -> None:
        self.state: dict[str, Any] = {"variables": dict(os.environ), "modules": {}, "loads": {}}
        self.send_log = send_log
        self.forwarder: Any = None
        sys.meta_path.insert(0, self)

    def follow(self, state: dict[str, Any]) -> list[ModuleType]:
        """Returns the modules that it has reloaded."""
        old, self.state = self.state, state
        changed = {key for key, value in state.items() if value != old.get(key)}
        for name in old["variables"].keys() - state["variables"].keys():
            os.environ.pop(name, None)
        os.environ.update(state["variables"].items() - old["variables"].items())
        if "path" in changed:
            sys.path[:] = state["path"]
        if "argv" in changed:
            sys.argv[:] = state["argv"]
        if "recursion_limit" in changed:
            sys.setrecursionlimit(state["recursion_limit"])
        if changed & {"path", "modules", "directory"}:
            for finder in sys.path_importer_cache.values():  # the parent may have written a module just now
                getattr(finder, "invalidate_caches", int)()
            sys.path_importer_cache = {path: finder for path, finder in sys.path_importer_cache.items() if finder}
        if "logging" in sys.modules:
            self.follow_logging()
        if "directory" in changed:
            self.enter(state["directory"][0])
        if "filters" in changed:
            filters.follow(state["filters"])
        names = [name for name, serial in state["loads"].items() if serial != old["loads"].get(name, serial)]
        return [self.reload(sys.modules[name]) for name in names if name in sys.modules]

    def reload(self, module: ModuleType) -> ModuleType:
        from contextlib import suppress
        from importlib import reload

        with suppress(Exception):  # as the parent's did, and that has nothing to do with the next call
            reload(module)
        return module

    def enter(self, directory: str) -> None:
        try:
            os.chdir(directory)
        except FileNotFoundError:
            self.state["directory"] = None  # it has been deleted, under the parent too

    def follow_logging(self) -> None:
        from _fastq_worker.logs import Forwarder

        self.forwarder = self.forwarder or Forwarder(self.send_log)
        self.forwarder.follow(*self.state["logging"])

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "logging" and name not in self.state["modules"]:
            return None
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if name == "logging":
            return spec and self.following_once_loaded(spec)
        from importlib.machinery import ModuleSpec, SourceFileLoader

        file = self.state["modules"][name]
        if file is None:  # a package that has no code
            return spec or ModuleSpec(name, None, is_package=True)
        if (spec is not None and spec.origin == file) or not os.path.isfile(file):
            return spec
        from importlib.util import spec_from_file_location

        found = spec_from_file_location(name, file)  # None if it has no usual suffix, as a command may not
        loader: Any = SourceFileLoader(name, file)
        return found or spec or spec_from_file_location(name, file, loader=loader)

    def following_once_loaded(self, spec: Any) -> Any:
        """Importing logging takes longer than the rest of a worker's start, so that is left to whoever needs it."""
        load = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            load(module)
            self.follow_logging()

        spec.loader.exec_module = exec_module
        return spec
