"""stats and dump."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType

from fastq import _core

Place = tuple[CodeType, int] | None


@dataclass(frozen=True)
class ProcessStats:
    """A worker process. `task` is the name of the call that it has been running for `seconds`, or None."""

    name: str
    pid: int
    task: str | None
    seconds: float


@dataclass(frozen=True)
class QueueStats:
    """One queue's counts. `stolen` is the steps of its tasks that other queues' workers ran."""

    workers: int
    queued: int
    running: int
    completed: int
    failed: int
    cancelled: int
    stolen: int
    processes: tuple[ProcessStats, ...] = ()


def stats(runtime: _core.RuntimeCore) -> dict[str, QueueStats]:
    queues = runtime._queues or {}
    return {
        name: QueueStats(queue.workers, *_core.count_tasks(queue), tuple(each for each, _ in _processes(queue)))
        for name, queue in queues.items()
    }


def _processes(queue: _core.RuntimeQueue) -> list[tuple[ProcessStats, _core.JoinHandle | None]]:
    return queue.processes() if isinstance(queue, _core.Backend) else []


def dump(runtime: _core.RuntimeCore) -> str:
    lines = [describe(runtime, _core.unfinished(runtime))]
    for queue in (runtime._queues or {}).values():
        for each, _ in _processes(queue):
            doing = "idle" if each.task is None else f"running {each.task!r} for {each.seconds:.3f} s"
            lines.append(f"worker {each.name!r}, process {each.pid}: {doing}")
    return "\n".join(filter(None, lines))


def describe(runtime: _core.RuntimeCore, tasks: Sequence[_core.JoinHandle], most: int | None = None) -> str:
    places: dict[_core.JoinHandle, Place] = {}
    pids: dict[object, str] = {}
    for queue in (runtime._queues or {}).values():
        if isinstance(queue, _core.Backend):
            places |= queue.places(_locate)
            pids |= {task: f" in process {each.pid}" for each, task in queue.processes()}
    lines = [_line(task, places.get(task)) + pids.get(task, "") for task in tasks[:most]]
    if len(tasks) > len(lines):
        lines.append(f"and {len(tasks) - len(lines)} more")
    return "\n".join(lines)


def _line(task: _core.JoinHandle, place_on_backend: Place) -> str:
    name, queue, state, place = _core.describe(task, _locate)
    place = place or place_on_backend
    where = f" at {place[0].co_filename}:{place[1]} in {place[0].co_qualname}" if place else ""
    return f"{name!r} on {queue!r}: {state}{where}"


def _locate(coroutine: object) -> Place:
    """The innermost line of a suspended coroutine that is not fastq's or asyncio's own."""
    place = None
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        if not frame.f_globals.get("__name__", "").startswith(("fastq._", "asyncio.")) or place is None:
            place = frame.f_code, frame.f_lineno
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
    return place
