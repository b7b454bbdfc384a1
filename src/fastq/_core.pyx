# cython: language_level=3, freethreading_compatible=True, binding=False, auto_pickle=False, autotestdict=False
# cython: boundscheck=False, wraparound=False, cdivision=True, annotation_typing=False, infer_types=True
# cython: embedsignature=True, embedsignature.format=clinic
"""The core of fastq: one extension, so that calls between its parts can be inlined.

Each folder of _parts is a layer, and uses only those that come before it here; `make lint` checks that. The .pyx files
share this namespace. The .pxd files, among them all of sched/, are plain C that runs without the GIL.
"""

include "_parts/tuning.pxd"  # which exports the Python layer's constants

include "_parts/platform/probe.pyx"

include "_parts/util/refs.pyx"
include "_parts/util/deadline.pyx"
include "_parts/util/threading_lock.pyx"

include "_parts/task/thread_local.pyx"
include "_parts/task/nesting.pyx"
include "_parts/task/wait_list.pyx"
include "_parts/task/failure.pyx"
include "_parts/task/coroutine.pyx"
include "_parts/task/queue.pyx"
include "_parts/task/task.pyx"
include "_parts/task/context.pyx"
include "_parts/task/tracing.pyx"
include "_parts/task/step.pyx"

include "_parts/wait/wait.pyx"
include "_parts/wait/yield_now.pyx"
include "_parts/wait/blocking.pyx"
include "_parts/wait/inline.pyx"
include "_parts/wait/deadlock.pyx"
include "_parts/wait/wake_queue.pyx"
include "_parts/wait/ensure_future.pyx"
include "_parts/wait/join.pyx"

include "_parts/sync/locks.pyx"
include "_parts/sync/channel.pyx"

include "_parts/runtime/runtime.pyx"
include "_parts/runtime/handles.pyx"
include "_parts/runtime/spawn.pyx"
include "_parts/runtime/thread_queue.pyx"
include "_parts/runtime/timer_driver.pyx"
include "_parts/runtime/timers.pyx"
include "_parts/runtime/time_limit.pyx"
include "_parts/runtime/threads.pyx"
include "_parts/runtime/callback_threads.pyx"
include "_parts/runtime/worker_group.pyx"
include "_parts/runtime/backend.pyx"
include "_parts/runtime/snapshot.pyx"
include "_parts/runtime/shutdown.pyx"
include "_parts/runtime/fork.pyx"

include "_parts/api/gather.pyx"
include "_parts/api/select_item.pyx"
include "_parts/api/cancel_scope.pyx"
include "_parts/api/select.pyx"
include "_parts/api/task_group.pyx"
include "_parts/api/pollable.pyx"
include "_parts/api/local_executor.pyx"
include "_parts/api/nested_futures.pyx"
include "_parts/api/executor.pyx"
include "_parts/api/map/result_size.pyx"
include "_parts/api/map/job.pyx"
include "_parts/api/map/chunk.pyx"
include "_parts/api/map/runner.pyx"
include "_parts/api/map/iterator.pyx"
include "_parts/api/process/guards.pyx"
include "_parts/api/process/snapshot.pyx"
include "_parts/api/process/calls.pyx"
include "_parts/api/process/feed.pyx"
include "_parts/api/process/collect.pyx"
include "_parts/api/process/queue.pyx"
include "_parts/api/native.pyx"
include "_parts/api/slots.pyx"
