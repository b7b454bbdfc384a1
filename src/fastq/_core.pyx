# cython: language_level=3, freethreading_compatible=True, binding=False, auto_pickle=False, autotestdict=False
# cython: boundscheck=False, wraparound=False, cdivision=True, annotation_typing=False, infer_types=True
# cython: embedsignature=True, embedsignature.format=clinic
"""The core of fastq: one extension, so that calls between its parts can be inlined.

The .pxd files in _parts are plain C that runs without the GIL. The .pyx files share this namespace.
"""

# One task
include "_parts/local.pyx"      # what can be woken, and each thread's own state
include "_parts/failure.pyx"    # an exception that somebody has to see
include "_parts/queue.pyx"      # where a task belongs, and the registry of its tasks
include "_parts/task.pyx"       # the task object and its handle
include "_parts/step.pyx"       # stepping, cancelling and finishing

# One way to wait
include "_parts/wait.pyx"       # the awaitable behind every wait, and its blocking form
include "_parts/loop.pyx"       # waking asyncio
include "_parts/join.pyx"       # waiting for one task
include "_parts/locks.pyx"      # Event, Semaphore, Lock
include "_parts/channel.pyx"
include "_parts/pollable.pyx"   # hand-written futures
include "_parts/select.pyx"

# One way to run
include "_parts/threadqueue.pyx"
include "_parts/scheduler.pyx"  # a set of queues, and which one is current
include "_parts/clock.pyx"      # timers, and chores for those who cannot take the GIL
include "_parts/worker.pyx"     # crews and the worker's loop
include "_parts/spawn.pyx"

# Built on those
include "_parts/gather.pyx"
include "_parts/scope.pyx"      # timeout and the core of TaskGroup
include "_parts/custom.pyx"     # prepare and block_on
include "_parts/engine.pyx"     # queues whose work runs on something else
include "_parts/future.pyx"     # the core of Executor
include "_parts/batch.pyx"      # the core of map
include "_parts/native.pyx"     # C functions as tasks
include "_parts/census.pyx"     # what shutdown, stats and dump see of tasks
include "_parts/types.pyx"      # adjustments that Cython cannot declare
