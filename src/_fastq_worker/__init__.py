"""The part of fastq that runs in a worker process. It is a package of its own, since importing fastq takes longer."""


def is_cancelled() -> bool:
    """Whether the call that this process is running has been asked to cancel. A worker replaces this function."""
    return False
