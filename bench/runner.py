"""Runs trials, each in a fresh process, in interleaved rounds."""

import json
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec

from bench.model import CPUS, FREE_THREADED, Figures, Workload, family

HEATS = 2  # rounds in which every contender runs
MARGIN = 1.1  # a peer stays in while its best sample is within this of every other's worst


@dataclass
class Run:
    """Everything measured on one interpreter, in the shape that `--json` saves."""

    python: str = platform.python_version() + "t" * FREE_THREADED
    free_threaded: bool = FREE_THREADED
    machine: str = f"{platform.system()} {platform.machine()}, {CPUS} CPUs"
    scale: float = 1
    samples: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)  # by workload and contender
    failures: dict[str, dict[str, str]] = field(default_factory=dict)  # likewise
    not_installed: list[str] = field(default_factory=list)


class TrialError(Exception):
    """A contender crashed, hung or gave a wrong result."""


def run_all(
    workloads: Sequence[Workload], only: Sequence[str], rounds: int, scale: float, limit: float
) -> Run:
    run = Run(scale=scale)
    for workload in workloads:
        print(workload.name, end=" ", file=sys.stderr, flush=True)
        samples = run.samples[workload.name] = {name: [] for name in _entrants(workload, only, run)}
        for done in range(min(rounds, workload.max_rounds or rounds)):
            for name in list(samples) if done < HEATS else _finalists(workload, samples):
                try:
                    samples[name].append(_trial(workload.name, name, scale, limit))
                except TrialError as error:
                    run.failures.setdefault(workload.name, {})[name] = str(error)
                    del samples[name]
            print(end=".", file=sys.stderr, flush=True)
        print(file=sys.stderr)
    return run


def _entrants(workload: Workload, only: Sequence[str], run: Run) -> list[str]:
    """The chosen contenders that can run here. Notes in `run` the packages that the others lack."""
    names = []
    for contender in workload.contenders:
        if only and contender.name not in only and family(contender.name) not in only:
            continue
        if missing := {name for name in (workload.loop, contender.needs) if name and not find_spec(name)}:
            run.not_installed = sorted(missing.union(run.not_installed))
        else:
            names.append(contender.name)
    return names


def _finalists(workload: Workload, samples: dict[str, list[Figures]]) -> list[str]:
    """The contenders whose figures may yet appear in a comparison."""
    kept = set()
    for comparison in workload.comparisons:
        taken = {
            name: [each[comparison.metric] for each in samples[name]] for name in comparison.rivals(samples)
        }
        bar = MARGIN * min(map(max, taken.values()), default=0)
        kept |= {comparison.subject, *(name for name in taken if min(taken[name]) <= bar)}
    return [name for name in samples if name in kept]


def _trial(workload: str, contender: str, scale: float, limit: float) -> Figures:
    command = [sys.executable, "-m", "bench.trial", workload, contender, str(scale)]
    # Its own process group lets the trial find its children, and lets us leave none behind.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        try:
            output, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            raise TrialError(f"still running after {limit:g} s") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        last_line = errors.strip().rpartition("\n")[2]
        raise TrialError(f"exit code {process.returncode}: {last_line}")
    return json.loads(output.splitlines()[-1])
