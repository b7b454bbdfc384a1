"""HIGH work overtakes a LOW backlog, and idle workers help the other queue unless stealing is off."""

import threading
import time

import fastq


def job() -> str:
    """Works for a while, and returns the queue whose worker ran it."""
    time.sleep(0.02)
    return threading.current_thread().name.split("-")[1]  # fastq-<queue>-<n>


def compare(stealing: bool) -> None:
    with fastq.Runtime(high=1, low=1, stealing=stealing):
        backlog = [fastq.spawn(job, priority=fastq.LOW) for _ in range(20)]
        urgent = fastq.spawn(lambda: not backlog[-1].done(), priority=fastq.HIGH)
        print(f"stealing={stealing}")
        print("  HIGH overtook the backlog:", urgent.join())
        print("  the backlog ran on:", " and ".join(sorted(set(fastq.join(*backlog)))))


compare(stealing=True)
compare(stealing=False)
