# Every tuning constant, with its reason. None of them changes what a program computes. Times are nanoseconds.
# docs/performance.md shows what each heuristic gains.

# Spinning
cdef enum:
    SPIN = 60_000              # about what parking and being woken costs, so a longer spin cannot pay
    SPIN_BEFORE_YIELD = 5_000  # a thread on another CPU mostly answers within this; after it, it may be queued on ours
    SLOW_YIELD = 700_000       # the OS's shortest time slice: a yield that takes this long went to a busy thread
    YIELD_BACKOFF_MS = 5000    # so a busy machine costs one slow yield in this time, which is under 0.1% of it
    MIN_TRICKLE_GAP = 400_000  # between waits; with a longer one, a spin saves less than a twentieth of the time
    MAX_TRICKLE_GAP = 20_000_000  # with a longer one, it costs next to no CPU
    MAX_SKIPPED_SPINS = 256    # after spins in vain, which then cost a quarter of a µs each on average
    FREE_FAILURES = 3          # spins in vain in a row before any is left out, since a burst of work has gaps

# Run queues. The intervals count takes, and are primes so that they do not fall into step with a workload.
cdef enum:
    MAX_FETCH = 32           # entries moved at once, and steps between looks at the clock: some 10 µs of tiny tasks
    INJECTOR_INTERVAL = 61   # work from outside and the FIFO deque go ahead of the LIFO deque; as in Go and tokio
    STEAL_INTERVAL = 127     # another worker's entry goes first, in case that worker is stuck in a long call
    OLDEST_INTERVAL = 16381  # the oldest in the LIFO deque goes first; rare, since it widens a depth-first walk
    PREFETCH_DISTANCE = 4    # entries ahead, for a worker that takes one at a time: about one cache miss of steps
    MAX_LIFO_POLLS = 32      # two tasks that keep waking each other then go to the back

# Time slices
cdef enum:
    TIME_SLICE = 500_000       # a tenth of CPython's switch interval, and ten times what a handoff costs
    MIN_CHECK_PERIOD = 20_000  # reading the clock more often than this shows in the time of tiny tasks
    MAX_CHECK_PERIOD = 80_000  # reading it less often would overrun the slice by much
    AWAIT_BUDGET = 128         # awaits that may be ready at once before a task yields anyway; as in tokio

# With the GIL on
cdef enum:
    SLICE_EXTENSION = 1_500_000       # for a thread that only joins the next task; four times fewer handoffs
    WAKE_LATENCY = 200_000            # enough for a parked thread to wake and take the GIL
    BRIEF_RELEASE = 15_000            # free for longer, the GIL was not released just for a system call
    SLOW_RELEASE = 400                # releasing the GIL takes some 50 ns, and over 1 µs if that wakes a waiter
    HANDOFF_TIMEOUT = 1_000_000       # so a worker keeps a third of the time beside a thread that never lets go
    HIGH_HANDOFF_TIMEOUT = 5_000_000  # CPython's switch interval, after which it would force a switch anyway
    FREE_GIL = 3_000                  # free for longer, the GIL is not just passing between two threads
    GIL_PARK = 1_000_000              # how late a second worker may notice that tasks have begun to release the GIL
    STALL = 3_000_000                 # longer than an extended slice, so a queue with no step for this long is stuck

# With the GIL off
cdef enum:
    QUICK_FETCH = 3_000       # a task shorter than this costs less than the cache misses of fetching it
    QUICK_FETCHES = 4         # in a row, so that one short task among long ones does not count
    BACKOFF_MAX_BACKLOG = 16  # with more entries waiting, a worker reads other cache lines than the pusher writes
    BACKOFF_DELAY = 30_000    # lets about a hundred spawns build up
    BACKOFF_PARK = 200_000    # the longest that an entry waits if the workers who were left to it get stuck
    CONFLICTS = 16            # enough to average over
    CONFLICT_PERIOD = 1_500   # on average; conflicts that come faster cost more than the work between them

# A thread that joins a backlog's tasks one by one
cdef enum:
    JOIN_BACKOFF = 1_000_000              # makes its wakes cost the workers about 1% of a CPU
    JOIN_BACKOFF_MAX_TAKEN = 8            # entries taken between two joins; with more, it is not woken for each
    JOIN_BACKOFF_MIN_BACKLOG = 8_000_000  # of work, so that the sleep is small beside what is left

# Event loops
cdef enum:
    MAX_BRIEF_GATHER = 8      # with more items left, a gather seldom ends within a spin
    MAX_LOOP_TURN = 50_000    # for which a wake queue may keep its loop from other work by spinning
    MAX_WAKES_PER_TURN = 128  # so that a flood of wakes or spawns does not keep a loop from its sockets

# Threads that wait for what no wake announces
cdef enum:
    SIGNAL_INTERVAL = 40_000_000     # a signal that the OS gives to another thread does not wake the main one
    DEADLOCK_INTERVAL = 500_000_000  # long enough for a spare thread to start
    BLOCKED_MERGE_INTERVAL = 2_000_000_000  # for any other thread to free what it made and others dropped
    STARVED_CHECKS = 4               # in a row before a queue gets more spares, so that a burst of waits gets none
    SPARES_INTERVAL = 2_000_000_000  # between two such grants: about a hundred threads a second
    KEEP_ALIVE = 1_000_000_000       # of an idle spare; starting one again costs a ten-thousandth of this
    DRIVER_KEEP_ALIVE = 100_000_000  # of the timer driver, with no runtime or timer left
    TIMER_BACKOFF = 1_000_000        # of the driver while workers fire timers; the most that it can make one late
    CALLBACK_STALL = 2_000_000       # a callback that takes longer no longer holds up the next
    FIRST_JOB_WAIT = 100_000_000     # for an Executor's first job to start; enough on a busy machine too
    DEFER_DELAY = 1_000_000          # for work that nobody waits for, so that one wake of the driver serves much of it
    MEMORY_RETRY = 1_000_000         # after a wake has found no memory for its entry

# Sizes
cdef enum:
    SHARDS = 64                # of the task registry and the timers: one a thread, on all but the largest machines
    MAX_INLINE_DEPTH = 64      # tasks that run inside one another's joins; deeper, a spare costs little in comparison
    INLINE_STACK_SHARE = 32    # they fill at most 1/32 of the stack, so the next has about what a new thread has
    MAX_NESTING = 16           # of schedule functions that run a task at once, or of handles that free one another
    MIN_CHANNEL_BUFFER = 8     # one cache line
    KEPT_CHANNEL_BUFFER = 1024  # a larger one is given back when it empties
    NATIVE_PIECE = 100_000     # how long HIGH may wait behind parallel_for; far above the cost of claiming a piece

# The memory of a map's results
cdef enum:
    MAX_RESULT_BYTES = 64_000_000  # that wait for the consumer, as the API promises
    MIN_COUNTED_BYTES = 1024       # a whole window of smaller results is only 4 MB
    MAX_ITEM_TASKS = 32            # unfinished at once, so that results of 2 MB at most double the bound
    MAX_SHARERS = 4                # an object with more references than this is somebody else's
    MAX_SIZE_DEPTH = 32            # of the objects that a result refers to; bounds the stack
    MAX_MEASURED_TYPES = 1024      # that are remembered, since a program can make classes without end
    BYTES_A_NANOSECOND = 1         # about how fast fresh memory fills, for objects that do not tell their size

# Process queues
cdef enum:
    MIN_SLOTS = 1024                # calls in shared memory: milliseconds of the shortest that are worth a process
    SLOTS_A_WORKER = 128            # 6 ms of 50 µs calls, which outlasts the parent's wait for the GIL
    HIGH_SLOT_SHARE = 8             # LOW leaves one slot in this many for HIGH
    EVENT_RING_SIZE = 1024          # a worker can get through all the slots of a small queue without waiting
    MAX_PLAIN_BYTES = 1040          # room for most paths, ids and small records; makes a slot 17 cache lines
    MAX_PLAIN_CONTAINERS = 64       # lists and dicts in one value, which are compared in pairs
    MAX_UNREAD_BYTES = 2_000_000    # of pickled results, after which a worker waits for the parent
    MIN_UNLOCKED_COPY = 250_000     # bytes; a smaller copy takes less time than giving up the GIL may
    MIN_HUGE_COPY = 4_000_000       # bytes of private memory from which huge pages pay; as in NumPy
    MAX_SENT_BYTES = 32_000_000     # of pickled calls that wait in shared memory, beyond two a worker
    MAX_QUICK_GUARDS = 2000         # comparisons that a spawner makes itself: a few µs
    EAGER_CALLS = 16                # a worker; with more in flight, a call is not urgent, and waits for a batch
    FEED_BATCH = 64                 # calls that share one look at the program and the environment
    FEED_SLICE = 200_000            # for which the manager pickles calls before it looks at results again
    KEPT_BACKLOG = 8192             # a larger backlog's memory is given back when it empties
    QUICK_CALL = 5_000              # a backlog of calls this short drains sooner than a joiner could park and wake
    MAX_POLLS = 4                   # rounds of other calls' results that a joiner collects before it parks
    POLL_CHECK = 1_000_000          # how often the manager looks whether joiners still collect the results
    MIN_COLLECT_DELAY = 200_000     # a shorter one would save less than the timer costs
    MAX_COLLECT_DELAY = 5_000_000   # of results, behind a long backlog; makes the parent's wakes under 1% of a CPU
    COLLECT_DELAY_SHARE = 4         # the delay is at most a quarter of what the backlog will take
    KILL_GRACE = 500_000_000        # from a forced cancellation to the kill, as the API promises

# The Python layer imports these from the extension.
cpdef enum:
    # Without a GIL, an object that one thread made and another dropped is freed only when its maker next runs Python.
    # So an idle thread wakes after this long, then after twice as long, and so on.
    FIRST_REFCOUNT_MERGE = 10_000_000
    MAX_SPARES = 256                  # that stand in at once for a group's blocked workers; as in Java's ForkJoinPool
    SHUTDOWN_RECHECK = 50_000_000     # what shutdown must wait for can change, as when a task is detached
    SNAPSHOT_COST = 2_000             # for each task; the rechecks slow down so as not to fill the time
    MAX_CANCEL_ROUNDS = 4             # of clean-up that spawns more work, before new tasks are cancelled at once
    INTERRUPT_GRACE = 50_000_000      # for which a second Ctrl-C still waits: too short for a person to notice
    LOCATE_TIMEOUT = 200_000_000      # for which dump waits for a loop, which may be the very thing that is stuck
    THREAD_RETRY = 20_000_000         # after a thread has failed to start, or has met an error

    # map
    MAX_WINDOW = 4096                 # items; beyond this, hand-over no longer shows even for a trivial function
    MAX_STRAGGLER_WINDOW = 64         # items a worker, where the window grows behind a slow item
    EXACT_WINDOW = 256                # up to this a window is kept full, since it may be meant as a number of requests
    CHUNKS_PER_WINDOW = 4             # enough that workers never wait for the consumer to read more input
    THREAD_CYCLE = 1_000_000          # a window that goes round faster than this is mostly hand-over
    REMOTE_CYCLE = 250_000_000        # room for a few batches a worker
    REMOTE_GROWTH = 64                # of a window at once, since each size on the way costs several round trips

    # Executor queues
    BATCH_TIME = 30_000_000           # of work: hides a process pool's overhead, and is short for HIGH and Ctrl-C
    MAX_BATCH_TIME = 200_000_000      # for executors with more overhead
    BATCH_OVERHEADS = 10              # a batch takes this many times the executor's overhead, so a tenth is lost
    MAX_BATCH_CALLS = 4096            # bounds the memory of a batch of trivial calls
    MIN_JOBLIB_BATCH_TIME = 20_000_000  # of work, beside which the cost of a batch no longer shows
    JOBLIB_BATCH_SHARE = 16           # a batch may take this part of the time so far, so the last one delays little
    MAX_BATCH_GROWTH = 8              # of joblib's batches at once, since a few items say little about the rest
    MAX_CALL_KINDS = 1024             # whose timings are remembered
    MAX_BATCH_BYTES = 1_000_000       # of a map's results, after which a batch gives the other items back

    # Process queues
    MAX_WORKERS = 16384               # what a slot's state has room for
    MAX_INLINE_PIECE = 4096           # bytes; a larger piece is stored by itself, so that snapshots share it
    MAX_SETTING_VALUES = 1000         # in a module's setting; each call compares them, and more would be a table
    MAX_REPEATED_NODES = 64           # of a call's arguments, among which it looks for a large one that others have too
    MAX_SNAPSHOTS = 256               # that are kept for further calls,
    MAX_SNAPSHOT_BYTES = 64_000_000   # and the bytes of new pieces after which the passing ones are dropped
    SWEEP_INTERVAL = 1_000_000_000    # for which a snapshot keeps alive what the program has dropped
    START_ATTEMPTS = 5                # workers in a row that a signal kills as they start, before the calls fail
    START_RETRY = 1_000_000_000       # after a worker has failed to start while others serve
    EXIT_GRACE = 2_000_000_000        # for a worker's atexit hooks and threads, before it is killed
