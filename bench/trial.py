"""One measurement: `python -m bench.trial WORKLOAD CONTENDER [SCALE]` prints its figures as JSON.

This is also the command to run under a profiler.
"""

import inspect
import json
import sys
from typing import Any

from bench import work
from bench.contenders.runtimes import run_on_loop
from bench.model import Figures, Workload, is_fastq
from bench.workloads import WORKLOADS

MAX_WARM_UP = 3000  # operations: few enough that the memory they leave behind hides nothing
STEP = 1


# A script's own functions, which use its globals.
def trivial(i: int) -> int:
    return i + STEP


def python_50us(i: int) -> int:
    return work.python_50us(i) * STEP


def measure(workload: Workload, tool: Any, n: int) -> Figures:
    warm_up = max(1, min(n // 10, MAX_WARM_UP))
    if not inspect.iscoroutinefunction(workload.body):
        workload.body(tool, warm_up)
        return workload.body(tool, n)

    async def root() -> Figures:  # one task for both runs: some peers' threads last only as long as it
        await workload.body(tool, warm_up)
        return await workload.body(tool, n)

    return run_on_loop(workload.loop, root()) if workload.loop else tool.run(root())


def main(workload_name: str, contender_name: str, scale: str = "1") -> None:
    workload = WORKLOADS[workload_name]
    contender = {contender.name: contender for contender in workload.contenders}[contender_name]
    share = contender.share * (1 if is_fastq(contender.name) else workload.peer_share)
    with contender.start() as tool:
        figures = measure(workload, tool, max(1, round(workload.n * share * float(scale))))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
