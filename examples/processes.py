"""Pure-Python work on every core, GIL or not: queue="process".

There is no pool to make, no chunk size to choose and no need for a `__main__` guard.
"""

import fastq


def collatz_steps(n: int) -> int:
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


starts = range(1, 100_000)
steps, start = max(zip(fastq.map(collatz_steps, starts, queue="process"), starts, strict=True))
print(f"the longest chain below {starts.stop} starts at {start} and takes {steps} steps")

# Lambdas and closures travel too, and HIGH goes ahead of whatever has not started.
urgent = fastq.spawn(lambda: collatz_steps(2 * start), queue="process", priority=fastq.HIGH)
print(f"twice that takes {urgent.join()}")

# A failure belongs to its own task.
for result in fastq.try_join(*(fastq.spawn(divmod, steps, n, queue="process") for n in (100, 0, 7))):
    print(result.value if result.ok else type(result.error).__name__)
