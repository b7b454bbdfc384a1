"""Kills, pauses and interrupts a process queue's workers at random, while calls of every shape go through it.

It checks that no call runs twice, none is lost, only running calls fail, shared memory stays flat, and nothing is left
behind. Each call counts its runs in a shared file, and some die in the middle of writing their result.
"""

import argparse
import faulthandler
import functools
import mmap
import os
import pickle
import random
import resource
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from itertools import chain
from pathlib import Path

import fastq

ROUND = 20_000  # calls
STALL = 60  # seconds for one round
WORKERS = 3
MAX_SHARED = 60e6  # bytes; a round sends 8 MB of buffers, so a leak soon shows


@functools.cache
def counters(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def value_of(n, shape):
    return n if shape < 9900 else [n] * 5 if shape < 9950 else {n} if shape < 9995 else bytes([n % 256]) * 300_000


def argument_of(n, shape):
    return pickle.PickleBuffer(bytearray([n % 256]) * 400_000) if shape % 1000 == 3 else None


def fatal_to_copy():
    """Half of it is past the end of its file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryFile() as file:
        file.truncate(200_000)
        mapping = mmap.mmap(file.fileno(), 0)
        file.truncate(100_000)
    return pickle.PickleBuffer(mapping)


def call(path, n, shape, buffer):
    counters(path)[n] += 1
    if buffer is not None:  # the last few are kept, and the parent must leave those alone
        (kept := vars(sys).setdefault("kept", deque(maxlen=3))).append((n, buffer))
        assert all(each[0] == each[-1] == number % 256 for number, each in kept)
    if shape == 9999 and n % 4 == 0:
        counters(path)[ROUND + n] = 1
        return fatal_to_copy()
    if shape == 9998 and n % 16 == 0:
        time.sleep(0.002)
    return value_of(n, shape)


class Chaos(threading.Thread):
    def __init__(self, runtime, rng, interval):
        super().__init__(daemon=True)
        self.runtime, self.rng, self.interval = runtime, rng, interval
        self.kills, self.pauses, self.is_over = Counter(), 0, False

    def workers(self):
        return [each.pid for each in self.runtime.stats()["process"].processes]

    def run(self):
        while not self.is_over:
            time.sleep(self.rng.expovariate(1 / self.interval))
            if len(pids := self.workers()) >= WORKERS:
                with suppress(ProcessLookupError):
                    self.strike(self.rng.choice(pids))

    def strike(self, pid):
        if self.rng.random() < 0.4:
            os.kill(pid, signal.SIGSTOP)
            self.pauses += 1
            time.sleep(self.rng.random() / 200)
        number = self.rng.choice([signal.SIGKILL] * 3 + [signal.SIGCONT])
        if pid in self.workers():
            os.kill(pid, number)
            self.kills[pid] += number == signal.SIGKILL


def one_round(rng, path):
    """Returns the processes that calls blamed, and how many of those died as they wrote."""
    runs = counters(path)
    runs[:] = bytes(2 * ROUND)
    shapes, cancelled = [rng.randrange(10_000) for _ in range(ROUND)], set()
    if rng.random() < 0.4:
        buffers = map(argument_of, range(ROUND), shapes, strict=True)
        outcomes = list(fastq.try_map(functools.partial(call, path), range(ROUND), shapes, buffers, queue="process"))
    else:
        tasks = []
        for n, shape in enumerate(shapes):
            priority = fastq.HIGH if shape % 50 == 0 else fastq.LOW
            tasks.append(fastq.spawn(call, path, n, shape, argument_of(n, shape), queue="process", priority=priority))
            if shape % 200 == 1:
                cancelled.add(victim := max(0, n - rng.randrange(1500)))
                tasks[victim].cancel(force=rng.random() < 0.3)
            elif shape % 1000 == 2:
                fastq.try_join(tasks[n])
        outcomes = fastq.try_join(*tasks)
    blamed = []
    for n, outcome in enumerate(outcomes):
        if outcome.ok:
            assert (runs[n], outcome.value) == (1, value_of(n, shapes[n])), (n, runs[n])
        elif isinstance(outcome.error, fastq.WorkerDied):
            assert runs[n] <= 1 and "as it ran" in str(outcome.error), outcome
            blamed.append((int(str(outcome.error).split()[2]), runs[ROUND + n]))
        else:
            assert isinstance(outcome.error, fastq.TaskCancelled) and n in cancelled and runs[n] <= 1, outcome
    assert len(outcomes) == ROUND
    return blamed


def held():
    children = [path.read_text().split() for path in Path("/proc/self/task").glob("*/children")]
    return {"files": len(os.listdir("/proc/self/fd")), "children": [*chain(*children)]}


def shared_bytes():
    """In the files of this process's queues."""
    total = 0
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            total += path.stat().st_blocks * 512 * ("memfd:fastq" in os.readlink(path))
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=float, default=1e6, help="run at least this many, such as 1e7")
    parser.add_argument("--kills", type=int, default=100, help="and kill at least this many workers")
    parser.add_argument("--seed", type=int, default=os.environ.get("FASTQ_SEED", random.randrange(10**6)))
    args = parser.parse_args()
    print(f"seed {args.seed}", flush=True)
    rng, start, calls, blamed = random.Random(args.seed), time.monotonic(), 0, []
    shared = []
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(2 * ROUND)
        counters(file.name)
        before = held()
        with fastq.Runtime(queues=[fastq.ProcessQueue("process", WORKERS + 1, reserve=1)]) as runtime:
            (chaos := Chaos(runtime, random.Random(rng.random()), interval=0.04)).start()
            while calls < args.calls or chaos.kills.total() < args.kills:
                faulthandler.dump_traceback_later(STALL, exit=True)
                blamed += one_round(rng, file.name)
                calls += ROUND
                shared.append(shared_bytes())
                assert shared[-1] < MAX_SHARED, shared
                assert chaos.is_alive()
            chaos.is_over = True
            chaos.join()
        after = held()
    torn = sum(is_torn for _, is_torn in blamed)
    assert Counter(pid for pid, is_torn in blamed if not is_torn) <= chaos.kills, "more calls failed than were running"
    assert (after["files"], after["children"]) == (before["files"], []), (before, after)
    print(
        f"{calls:,} calls in {time.monotonic() - start:.0f} s, none run twice or lost; "
        f"{chaos.kills.total():,} kills, {chaos.pauses:,} pauses and {torn:,} deaths in a write "
        f"failed {len(blamed):,} calls; shared memory peaked at {max(shared[: len(shared) // 2 + 1]) / 1e6:.0f} MB "
        f"in the first half and {max(shared[len(shared) // 2 :]) / 1e6:.0f} MB in the second"
    )


if __name__ == "__main__":
    main()
