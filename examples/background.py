"""Three ways to own an endless task: keep its handle, tie it to a handle's life, or detach it."""

import threading

import fastq


def start(name: str) -> fastq.Task[None]:
    """Spawn a background process, and wait for its first beat."""
    beating = threading.Event()

    async def process() -> None:
        try:
            while True:
                beating.set()
                await fastq.sleep(0.01)
        finally:
            print(f"{name}: stopped")

    task = fastq.spawn(process(), name=name)
    beating.wait()
    print(f"{name}: running")
    return task


# Kept: it runs until it is cancelled. Merely dropping this handle would leave it running, and exit would wait for it.
kept = start("kept")
kept.cancel()
fastq.try_join(kept)

# Dropped: with cancel_on_drop, as in Rust, the task ends with its handle.
dropped = start("dropped")
guard = dropped.cancel_on_drop()
del guard
fastq.try_join(dropped)

# Detached: it needs no handle, and is cancelled when the program ends.
start("detached").detach()
print("end of the program")
