"""Running out of stack, threads or memory."""

import threading

import pytest
from support import PATIENCE, run_script

import fastq

CHAIN = """
    import gc, threading, weakref, fastq
    gc.disable()  # for speed, and so that only reference counts free the chain
    fastq.Runtime(queues=[fastq.Queue("only", workers=1)]).run()

    async def link(previous):
        return await previous

    def chain(length):
        first = last = fastq.spawn(event.wait())
        for _ in range(length):
            last = fastq.spawn(link(last))
        fastq.spawn(int).join()
        return first, last

    event = fastq.Event()
"""


@pytest.mark.parametrize(
    ("length", "ending"),
    [
        (1_000_000, "event.set(); print(last.join())"),
        (1_000_000, "last.cancel(); fastq.try_join(first); print(first.cancelled())"),
        (100_000, "fastq.current_runtime().shutdown(cancel=True); print(first.cancelled() and last.cancelled())"),
    ],
    ids=["completes", "cancels", "shuts down"],
)
def test_a_long_chain_of_awaiting_tasks_needs_no_recursion(length, ending):
    assert run_script(CHAIN, f"first, last = chain({length})", ending, timeout=60).stdout == "True\n"


def test_long_chains_of_results_and_guards_need_no_recursion():
    script = """
        last = None
        for _ in range(200_000):
            last = fastq.spawn(lambda previous: previous, last)
        last.join()
        del last

        go = threading.Event()
        fastq.spawn(go.wait)
        first = last = fastq.spawn(int)
        for _ in range(200_000):
            last = fastq.spawn(id, last.cancel_on_drop())
        last.cancel()
        go.set()
        fastq.try_join(first)
        print("freed")
    """
    assert run_script(CHAIN, script).stdout == "freed\n"


def test_nested_joins_go_far_deeper_than_one_stack_holds(solo):
    def nest(depth):
        return fastq.spawn(nest, depth - 1).join() + 1 if depth else 0

    assert fastq.spawn(nest, 2000).join(PATIENCE) == 2000


def test_runaway_nesting_raises_with_a_bounded_number_of_threads():
    script = """
        import threading, fastq
        most, error = 0, None

        def nest():
            global most
            most = max(most, threading.active_count())
            if error is None:  # the last task outlives its joiner, and would go on
                fastq.spawn(nest).join()

        with fastq.Runtime(queues=[fastq.Queue("only", workers=1)]):
            error = fastq.spawn(nest).exception()
            print(type(error).__name__, most < 300, fastq.spawn(abs, -1).join())
    """
    assert run_script(script, quiet=False).stdout == "RuntimeError True 1\n"


def test_runaway_block_on_raises():
    script = """
        import fastq

        async def nest():
            fastq.block_on(nest())

        print(isinstance(fastq.spawn(nest()).exception(), RuntimeError))
    """
    assert run_script(script, quiet=False).stdout == "True\n"


@pytest.fixture
def no_threads(monkeypatch):
    """Call it to make starting a thread fail from then on; `monkeypatch.undo()` ends that."""

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    return lambda: monkeypatch.setattr(threading.Thread, "start", refuse)


@pytest.mark.parametrize("queue", ["high", "low", "blocking"])
def test_without_threads_a_spawn_either_raises_and_never_runs_or_succeeds(no_threads, monkeypatch, log, queue):
    rt, ran, accepted = fastq.Runtime(high=2, low=1), [], []
    rt.spawn(int).join()
    no_threads()
    for n in range(5):
        try:
            accepted.append((n, rt.spawn(ran.append, n, queue=queue)))
        except RuntimeError as error:
            assert "thread" in str(error)
    for _, task in accepted:
        task.join(PATIENCE)
    monkeypatch.undo()
    assert rt.spawn(abs, -1, queue=queue).join(PATIENCE) == 1
    rt.shutdown(timeout=PATIENCE)
    assert sorted(ran) == [n for n, _ in accepted]
    log.records.clear()


@pytest.mark.parametrize("threads", [0, 1])
def test_a_default_runtime_that_cannot_start_refuses_the_spawn_and_starts_next_time(threads):
    script = f"""
        import threading, fastq
        start, allowed = threading.Thread.start, {threads}

        def limited(thread):
            if threading.active_count() > allowed:
                raise RuntimeError("can't start new thread")
            start(thread)

        threading.Thread.start = limited
        try:
            fastq.spawn(print, "ran")
        except RuntimeError as error:
            print(error, threading.active_count())
        allowed = 1000
        fastq.spawn(print, "recovered")
    """
    assert run_script(script).stdout == "can't start new thread 1\nrecovered\n"


def test_a_wait_that_needs_a_spare_and_gets_none_raises(solo, no_threads, log):
    fastq.spawn(fastq.sleep(0.001)).join()
    no_threads()
    task = fastq.spawn(lambda: fastq.spawn(fastq.sleep(0.001)).join())
    assert isinstance(task.exception(PATIENCE), (RuntimeError, type(None)))
    assert fastq.spawn(abs, -1).join(PATIENCE) == 1
    log.records.clear()


def test_out_of_memory_a_spawn_either_raises_and_never_runs_or_succeeds():
    script = """
        import gc, itertools, resource, threading, fastq
        gc.disable()  # a collection may be what runs out, and prints a warning
        fastq.Runtime(queues=[fastq.Queue("only", workers=1)]).run()
        go, ran = threading.Event(), itertools.count()
        fastq.spawn(fastq.sleep(0.001)).join()
        fastq.spawn(go.wait)
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + 2**21, limits[1]))
        try:
            for count in range(20_000_000):
                fastq.spawn(next, ran)
        except MemoryError:
            resource.setrlimit(resource.RLIMIT_DATA, limits)
            go.set()
            print(fastq.spawn(next, ran).join() == count)
        go.set()
    """
    assert run_script(script, timeout=60).stdout == "True\n"


def test_each_allocation_of_a_spawn_may_fail():
    pytest.importorskip("_testcapi")
    script = """
        import _testcapi, contextvars, threading, fastq
        fastq.Runtime(queues=[fastq.Queue("only", workers=1)]).run()
        go, held, ran, accepted = threading.Event(), threading.Lock(), [], []
        held.acquire()
        fastq.spawn(lambda: (held.release(), go.wait()))
        held.acquire()
        threading.Event().wait(0.05)  # the hook is global, so the worker must be at rest
        contextvars.ContextVar("any").set(1)

        def attempt(n, work, *args):
            _testcapi.set_nomemory(n, n + 1)
            try:
                return fastq.spawn(work, *args)
            except MemoryError:
                return None
            finally:
                _testcapi.remove_mem_hooks()

        for n in range(10):
            try:
                if attempt(n, lambda n, *_: ran.append(n), n, 2, 3):
                    accepted.append(n)
            except MemoryError:
                pass
        go.set()
        fastq.spawn(int).join()
        print(ran == accepted, 0 < len(ran) < 10)
    """
    assert run_script(script).stdout == "True True\n"
