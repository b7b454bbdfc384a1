"""`join` raises the first failure; `try_join` waits for everything and reports each outcome."""

import fastq


async def double(text: str) -> int:
    return 2 * await fastq.spawn(int, text)


print("join:", fastq.join(fastq.spawn(int, "1"), double("2")))  # tasks and coroutines mix

try:
    fastq.join(double("3"), double("four"))
except ValueError as error:
    print("join raised:", error)

abandoned = fastq.spawn(fastq.sleep(3600))
abandoned.cancel()

for outcome in fastq.try_join(double("5"), double("six"), abandoned):
    match outcome:
        case fastq.Ok(value):
            print("ok:", value)
        case fastq.Err(fastq.TaskCancelled()):
            print("cancelled")
        case fastq.Err(error):
            print("failed:", error)
