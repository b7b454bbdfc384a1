"""Layouts, and which runtime is current."""

import os
import threading

import pytest
from support import PATIENCE, Boom, eventually, in_threads, run_script, thread_name, throw

import fastq
from fastq import Queue, Runtime
from fastq._platform import usable_cpus


def workers(rt, *names):
    return [rt.stats()[name].workers for name in names]


def test_the_default_layout_and_exact_counts(runtime):
    assert workers(runtime(), "high", "low") == [usable_cpus(), 1]
    assert workers(runtime(high=3, low=2), "high", "low") == [3, 2]
    assert workers(runtime(queues=[Queue("mine")]), "mine") == [usable_cpus()]
    assert workers(runtime(queues=[Queue("blocking", 3)]), "low", "blocking") == [1, 3]
    with Runtime().with_high_num(4).with_low_num(2) as built:
        assert workers(built, "high", "low") == [4, 2]


MISTAKES = {
    "negative": (lambda: Runtime(high=-1), ValueError, "-1|negative"),
    "negative, built": (lambda: Runtime().with_low_num(-1), ValueError, "-1|negative"),
    "no workers at all": (lambda: Runtime(high=0, low=0), ValueError, "worker"),
    "no workers, no stealing": (lambda: Runtime(high=0, low=1, stealing=False), ValueError, "high"),
    "fraction": (lambda: Runtime(low=1.5), TypeError, "int"),
    "counts with queues": (lambda: Runtime(high=1, queues=[Queue("a")]), (TypeError, ValueError), "queues"),
    "not a queue": (lambda: Runtime(queues=["a"]), TypeError, "Queue"),
    "duplicate": (lambda: Runtime(queues=[Queue("twin"), Queue("twin")]), ValueError, "twin"),
    "name": (lambda: Runtime(queues=[Queue(7)]), TypeError, "name"),
    "unknown victim": (lambda: Runtime(queues=[Queue("a", steals_from=["ghost"])]), ValueError, "ghost"),
    "victim is a loop": (lambda: Runtime(queues=[Queue("a", steals_from=["io"])]), ValueError, "io"),
    "unserved": (lambda: Runtime(queues=[Queue("idle", workers=0), Queue("b")]), ValueError, "idle"),
    "all thieves reserved": (
        lambda: Runtime(queues=[Queue("idle", workers=0), Queue("b", workers=1, steals_from=["idle"], reserve=1)]),
        ValueError,
        "idle",
    ),
    "reserve": (lambda: Runtime(queues=[Queue("a", workers=1, reserve=2)]), ValueError, "reserve"),
    "capacity": (lambda: Runtime(queues=[Queue("a", capacity=-1)]), ValueError, "capacity"),
    "initializer": (lambda: Runtime(queues=[Queue("a", initializer=1)]), TypeError, "initializer"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_bad_layout_is_a_clear_error(mistake):
    make, error, text = MISTAKES[mistake]
    with pytest.raises(error, match=text), make():
        pass


@pytest.mark.parametrize(("high", "low"), [(0, 1), (1, 0)])
def test_a_queue_with_no_workers_is_served_by_thieves(runtime, high, low):
    runtime(high=high, low=low)
    assert fastq.join(*[fastq.spawn(int, priority=priority) for priority in fastq.Priority]) == [0, 0]


def test_high_is_the_first_queue_and_low_the_last_but_never_a_built_in(runtime):
    runtime(queues=[Queue("blocking", 1), Queue("a", 1), Queue("b", 1), Queue("c", 1), fastq.LoopQueue("net")])
    assert [fastq.spawn(int, priority=priority).queue for priority in (fastq.HIGH, fastq.LOW, None)] == ["a", "c", "c"]
    assert workers(fastq.current_runtime(), "blocking") == [1]
    assert fastq.spawn(fastq.spawn, int, queue="blocking").join().queue == "c"


def test_the_current_runtime_is_the_tasks_else_the_innermost_blocks(rt):
    def inside_a_block():
        with Runtime(high=1):
            return fastq.current_runtime()

    with Runtime(high=1) as inner:
        assert fastq.current_runtime() is fastq.spawn(fastq.current_runtime).join() is inner
        assert rt.spawn(lambda: fastq.spawn(fastq.current_runtime).join()).join() is rt
        assert rt.spawn(fastq.current_runtime, queue="blocking").join() is rt
        assert rt.spawn(lambda: inner.spawn(fastq.current_runtime).join()).join() is inner
    assert fastq.current_runtime() is rt
    assert rt.spawn(inside_a_block).join() is rt


def test_a_task_spawning_on_another_runtime_gets_its_low_queue(runtime):
    first, second = runtime(high=1), runtime(high=1)
    assert first.spawn(second.spawn, int, priority=fastq.HIGH).join().queue == "low"


def test_blocks_on_different_threads_are_independent():
    both_inside = threading.Barrier(2)

    def use():
        with Runtime(high=1) as rt:
            both_inside.wait(PATIENCE)
            return fastq.spawn(fastq.current_runtime).join() is rt

    assert in_threads(use, use) == [True, True]


def test_the_default_starts_once_can_be_replaced_and_restarts_after_shutdown():
    script = """
        import concurrent.futures, threading, time, fastq

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            [first] = set(pool.map(lambda _: fastq.spawn(fastq.current_runtime).join(), range(4)))
        go = threading.Event()
        unfinished = fastq.spawn(lambda: go.wait() and fastq.spawn(fastq.current_runtime).join())
        old = {thread for thread in threading.enumerate() if thread.name.startswith(("fastq-high", "fastq-low"))}
        second = fastq.Runtime().with_high_num(1).with_low_num(1)
        assert second.run() is second is fastq.current_runtime()
        go.set()
        assert unfinished.join() is first
        for thread in old:
            thread.join()
        second.shutdown()
        print(fastq.spawn(fastq.current_runtime).join() not in (first, second))
    """
    assert run_script(script).stdout == "True\n"


def test_threads_that_first_use_a_runtime_together_all_get_an_answer():
    for rt in [Runtime() for _ in range(30)]:
        assert in_threads(*[lambda rt=rt: rt.spawn(int).join()] * 4) == [0] * 4
        rt.shutdown(timeout=PATIENCE)


def test_a_started_runtime_cannot_be_reconfigured(rt):
    with pytest.raises(RuntimeError):
        rt.with_high_num(1)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, None),
        ({"cpu.max": ""}, None),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "nonsense\n"}, None),
        ({"cpu.max": "100000 0\n"}, None),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "6400000 100000\n"}, None),
        ({"pod/box/cpu.max": "200000 100000\n"}, 2),
        ({"pod/box/cpu.max": "400000 100000\n", "pod/cpu.max": "200000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_usable_cpus_is_the_cgroup_quota_else_the_affinity_count(tmp_path, monkeypatch, files, quota):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": "0::/pod/box\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == (quota or 8)


def test_on_one_cpu_the_default_layout_still_keeps_a_worker_for_high():
    script = """
        import os, threading, fastq
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        go = threading.Event()
        backlog = [fastq.spawn(go.wait) for _ in range(5)]
        fastq.spawn(go.set, priority=fastq.HIGH).join()
        print(fastq.current_runtime().stats()["high"].workers)
    """
    assert run_script(script).stdout == "1\n"


def test_nice_lowers_only_its_own_threads(runtime):
    def niceness():
        return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())

    before = niceness()
    runtime(queues=[Queue("plain", workers=1), Queue("meek", workers=1, nice=3)])
    assert fastq.spawn(fastq.spawn, niceness, queue="meek").join().join() == min(before + 3, 19)
    assert fastq.spawn(lambda: fastq.spawn(niceness, queue="plain").join(), queue="meek").join() == before
    assert fastq.spawn(lambda: fastq.spawn(niceness, queue="blocking").join(), queue="meek").join() == before
    assert niceness() == before


def test_the_initializer_runs_once_on_each_thread_before_any_task(runtime, gate):
    names, event = [], fastq.Event()
    runtime(queues=[Queue("ready", workers=2, initializer=lambda: names.append(thread_name()))])

    def work():
        known = thread_name() in names
        return event.wait_blocking() and known

    tasks = [fastq.spawn(work) for _ in range(4)]  # so there are spares too
    eventually(lambda: len(names) >= 4)
    event.set()
    assert fastq.join(*tasks) == [True] * 4
    assert len(set(names)) == len(names)


def test_a_failing_initializer_reaches_the_user(runtime, log):
    ran = threading.Event()
    with pytest.raises((Boom, RuntimeError)) as caught:
        runtime(queues=[Queue("broken", workers=1, initializer=throw)])
        fastq.spawn(ran.set).join(PATIENCE)
    assert Boom in (type(caught.value), type(caught.value.__cause__))
    assert not ran.is_set()
    log.records.clear()


def test_the_blocking_queue_grows_to_64_threads_that_leave_when_idle(rt, gate):
    others = set(threading.enumerate())

    def threads():
        return [thread for thread in set(threading.enumerate()) - others if thread.name.startswith("fastq-blocking")]

    tasks = [fastq.spawn(gate, queue="blocking") for _ in range(65)]
    gate.reached(64)
    assert (len(threads()), rt.stats()["blocking"].running, rt.stats()["blocking"].queued) == (64, 64, 1)
    gate.open()
    fastq.join(*tasks)
    eventually(lambda: not threads())
    assert fastq.spawn(int, queue="blocking").join(PATIENCE) == 0
