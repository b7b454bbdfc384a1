"""What a benchmark is made of: workloads, their contenders, and the comparisons to report."""

import os
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from importlib import import_module
from typing import Any, Literal

CPUS = len(os.sched_getaffinity(0))
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

Metric = Literal["time", "cpu", "p95", "p99", "memory"]
Figures = dict[Metric, float]  # seconds or bytes; less is better


@dataclass(frozen=True)
class Contender:
    """One way to do a workload. `start` yields its tool: whatever the workload's body calls."""

    name: str  # "family" or "family/setting"
    start: Callable[[], AbstractContextManager[Any]]
    needs: str | None = None  # a package without which it is skipped
    share: float = 1  # of the workload's operations

    def adapt(self, wrap: Callable[[Any], Any]) -> Contender:
        """The same contender, with `wrap(tool)` as its tool."""

        @contextmanager
        def start() -> Iterator[Any]:
            with self.start() as tool:
                yield wrap(tool)

        return replace(self, start=start)


def ready(name: str, tool: Any) -> Contender:
    """A contender with nothing to start."""
    return Contender(name, lambda: nullcontext(tool))


def imported(name: str, module: str, pick: Callable[[Any], Any]) -> Contender:
    """A contender whose tool comes from a module, which only its own process imports."""
    needs = None if is_fastq(name) else module  # a missing fastq is a failure, not a skip
    return Contender(name, lambda: nullcontext(pick(import_module(module))), needs)


def family(name: str) -> str:
    return name.partition("/")[0]


def is_fastq(name: str) -> bool:
    return family(name) == "fastq"


@dataclass(frozen=True)
class Comparison:
    """A row of the report, with the ratio to reach on each build, if there is a target."""

    gil: float | None = None
    free_threaded: float | None = None
    _: KW_ONLY
    metric: Metric = "time"
    subject: str = "fastq"
    against: str | None = None  # a contender or a family; by default, the best peer
    without: str | None = None  # a peer that does not count as the best
    note: str = ""  # tells a workload's rows apart

    def rivals(self, names: Iterable[str]) -> list[str]:
        """Those of these contenders whose best figure the subject is held against."""
        if self.against:
            return [name for name in names if self.against in (name, family(name))]
        return [name for name in names if not is_fastq(name) and name != self.without]


@dataclass(frozen=True)
class Workload:
    """`body(tool, n)` does `n` operations, checks their results and returns its `Figures`.

    An `async` body runs on the event loop of the module `loop`, or else through `tool.run`.
    """

    name: str
    title: str
    body: Callable[[Any, int], Any]
    n: int
    contenders: Sequence[Contender]
    comparisons: Sequence[Comparison]
    _: KW_ONLY
    loop: str | None = None
    peer_share: float = 1  # of `n`, so that neither side's run is too short to time or too long to bear
    max_rounds: int | None = None
