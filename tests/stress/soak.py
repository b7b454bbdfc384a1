"""Mixes every feature at random, on 1 to 64 workers.

It checks that each task ends exactly once, that nothing stalls, and that memory, threads and file descriptors stay
flat. Only tasks count towards --tasks: the items of a map do not.
"""

import argparse
import contextvars
import faulthandler
import gc
import logging
import os
import random
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scenarios import SCENARIOS, Planned, calls, processes, tree

import fastq

STALL = 60  # seconds for one episode
SLACK = {"MB": 40, "objects": 3000, "threads": 0, "files": 0}
SANITIZED = "san" in os.environ.get("LD_PRELOAD", "")  # a sanitizer's own memory keeps growing


def fail(*reasons):
    print(*reasons, sep="\n", file=sys.stderr, flush=True)
    os._exit(1)  # a normal exit would wait for whatever is stuck


class Complaints(logging.Handler):
    def emit(self, record):
        if not (record.exc_info and isinstance(record.exc_info[1], Planned)) and record.levelno >= logging.ERROR:
            fail(self.format(record))


def measure():
    gc.collect()
    sys._clear_internal_caches()  # free-threaded builds keep a copy of the bytecode for each thread
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "MB": 0 if SANITIZED else pages * os.sysconf("SC_PAGESIZE") >> 20,
        "objects": sys.getallocatedblocks(),
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }


def random_runtime(rng, pool):
    workers = round(64 ** rng.random())
    high = rng.randint(0, workers)
    low = workers - high
    queues = [fastq.ExecutorQueue("pool", pool), fastq.ProcessQueue("process", workers=2)]
    stealing = not (high and low) or rng.random() < 0.7
    bound = {"capacity": rng.choice([None, None, None, 5000]), "block": True}  # not on LOW, which event loops use
    queues += [
        fastq.Queue("high", high, steals_from=["low"] * stealing, reserve=rng.randint(0, high // 2), **bound),
        fastq.Queue("low", low, steals_from=["high"] * stealing),
    ]
    return fastq.Runtime(queues=queues)


def ended(runtime):
    return sum(each.completed + each.failed + each.cancelled for each in runtime.stats().values())


def episode(runtime, rng, plans, scale):
    """Run each plan, a list of scenarios, on a thread of its own. Returns the number of tasks."""

    def follow(plan, rng):
        for scenario in plan:
            counts.append(scenario(rng, max(4, int(SCENARIOS[scenario] * scale * rng.random()))))

    counts, before, deadline = [], ended(runtime), time.monotonic() + STALL
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(follow, plan, random.Random(rng.random())))
        for plan in plans
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
        if thread.is_alive():
            faulthandler.dump_traceback()
            fail("stalled", runtime.stats(), runtime.dump()[:5000])
    assert ended(runtime) - before >= sum(counts), (runtime.stats(), before, counts)
    return sum(counts)


def short_lived(rng, pool, plans, scale):
    """An episode on a runtime of its own, which is shut down with work in the background."""
    with random_runtime(rng, pool) as runtime:
        background = [fastq.spawn(fastq.sleep(3600)) for _ in range(3)]
        for task in background:
            task.detach()
        count = episode(runtime, rng, plans, scale)
    assert all(task.cancelled() for task in background)
    assert not any(each.queued or each.running for each in runtime.stats().values()), runtime.stats()
    return count


def random_plans(rng):
    # Starting processes is slow, and the cheap scenarios supply the volume.
    weights = [{processes: 0.02, calls: 5, tree: 5}.get(scenario, 1) for scenario in SCENARIOS]
    return [rng.choices(list(SCENARIOS), weights, k=6) for _ in range(rng.randint(1, 4))]


def check_flat(early, late):
    """The low points are compared, since threads and caches come and go."""
    for name, slack in SLACK.items():
        allowed, reached = max(each[name] for each in early) + slack, min(each[name] for each in late)
        assert reached <= allowed, f"{name} grew to {reached}, beyond {allowed}"


def at_rest():
    time.sleep(1.5)  # idle threads linger for a second
    return measure()


def soak(rng, pool, is_over, scale):
    everything = [list(SCENARIOS)] * 2
    tasks = short_lived(rng, pool, everything, scale)  # so that imports and caches are in place
    first = at_rest()
    # One runtime lasts, to show a leak that its shutdown would hide.
    lasting = fastq.Runtime(queues=[fastq.ExecutorQueue("pool", pool)]).run()
    tasks += episode(lasting, rng, everything, scale)
    samples = [measure()]
    while not is_over(tasks):
        faulthandler.dump_traceback_later(2 * STALL, exit=True)
        for _ in range(3):
            tasks += short_lived(rng, pool, random_plans(rng), scale)
        tasks += episode(lasting, rng, random_plans(rng), scale)
        samples.append(measure())
    lasting.shutdown(timeout=STALL)
    third = len(samples) // 3 + 1
    check_flat(samples[:third], samples[-third:])
    last = at_rest()
    assert last["threads"] <= first["threads"] and last["files"] <= first["files"], (first, last)
    return tasks, first, last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0, help="run at least this long")
    parser.add_argument("--tasks", type=float, default=0, help="run at least this many, such as 1e8")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every scenario")
    parser.add_argument("--seed", type=int, default=os.environ.get("FASTQ_SEED", random.randrange(10**6)))
    args = parser.parse_args()
    print(f"seed {args.seed}", flush=True)

    faulthandler.enable()
    faulthandler.dump_traceback_later(4 * STALL, exit=True)
    logging.getLogger("fastq").addHandler(Complaints())
    sys.excepthook = lambda _kind, error, _traceback: fail("".join(traceback.format_exception(error)))
    threading.excepthook = sys.unraisablehook = lambda event: sys.excepthook(None, event.exc_value, None)

    def is_over(tasks):
        return tasks >= args.tasks and time.monotonic() - start >= args.seconds

    start = time.monotonic()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(threading.Barrier(2).wait, [STALL] * 2))  # both its threads are part of the baseline
        tasks, first, last = soak(random.Random(args.seed), pool, is_over, args.scale)
    changes = ", ".join(f"{name} {first[name]} -> {last[name]}" for name in first)
    print(f"{tasks:,} tasks in {time.monotonic() - start:.0f} s, each ended once; {changes}")


if __name__ == "__main__":
    main()
