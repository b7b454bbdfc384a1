import inspect
import pickle

import pytest
from support import FREE_THREADED, run_script

import fastq

EXPORTS = """
    spawn join try_join gather try_gather shield select block_on as_completed map prepare yield_now sleep timeout
    interval check_cancelled current_task current_runtime trace native Task CancelOnDrop Runnable Waker Pollable
    PENDING Pending Priority HIGH LOW Ok Err Runtime Queue LoopQueue ProcessQueue ExecutorQueue QueueStats Executor
    TaskGroup Channel Event Lock Semaphore CancelledError TaskCancelled QueueFull ChannelFull ChannelEmpty
    ChannelClosed try_map TaskTimeout WorkerDied ProcessStats ProcessExecutor Shared share
"""


def test_the_exports_are_exactly_these_and_are_documented():
    assert sorted(fastq.__all__) == sorted(EXPORTS.split())
    assert [name for name in fastq.__all__ if not inspect.getdoc(getattr(fastq, name))] == []
    assert {name for name in vars(fastq) if not name.startswith("_")} - {"demo", "joblib"} == set(fastq.__all__)


def test_priorities_and_generics():
    assert list(fastq.Priority) == [fastq.HIGH, fastq.LOW]
    assert pickle.loads(pickle.dumps(fastq.HIGH)) is fastq.HIGH
    assert fastq.Task[int].__args__ == fastq.Pollable[int].__args__ == (int,)


@pytest.mark.parametrize("name", ["Task", "CancelOnDrop", "Runnable", "Waker"])
def test_only_fastq_makes_handles(name):
    with pytest.raises(TypeError):
        getattr(fastq, name)()


def test_importing_starts_no_thread_and_use_changes_no_global():
    script = """
        import gc, logging, os, signal, sys, threading

        def settings():
            return (sys.getswitchinterval(), gc.get_threshold(), gc.isenabled(), sys.getrecursionlimit(),
                    threading.stack_size(), signal.getsignal(signal.SIGINT), list(logging.root.handlers),
                    sys.get_asyncgen_hooks())

        before = settings()
        import fastq
        assert len(os.listdir("/proc/self/task")) == 1 and "multiprocessing" not in sys.modules
        fastq.block_on(fastq.gather(fastq.spawn(int), fastq.sleep(0.001)))
        assert settings() == before
        print(not getattr(sys, "_is_gil_enabled", lambda: True)())
    """
    assert run_script(script).stdout == f"{FREE_THREADED}\n"
