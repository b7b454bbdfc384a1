"""Each call has its own fate: it can be cancelled, overtaken, stopped or lost without touching any other."""

import asyncio
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest
from support import PATIENCE, eventually

import fastq
from fastq._backends.process.pool import Pool


def stats():
    return fastq.current_runtime().stats()["process"]


def mark(path, text="."):
    with open(path, "a") as file:
        file.write(text)


def test_after_quick_calls_waiting_ones_are_still_cancelled_and_overtaken(pool, door, tmp_path):
    far, log = pool(1), str(tmp_path / "log")
    fastq.join(*[far(mark, log, "") for _ in range(3000)])
    door.occupy(far)
    low = [far(mark, log, "l") for _ in range(3000)]
    high = far(mark, log, "H", priority=fastq.HIGH)
    assert far(abs, threading.Lock(), priority=fastq.HIGH).exception()  # so the one before it has been sent
    eventually(lambda: (stats().queued, stats().running) == (3001, 1))
    assert "queued" in repr(low[0])
    assert all(task.cancel() for task in low[2:])
    door.open()
    assert [each.ok for each in fastq.try_join(high, *low)] == [True] * 3 + [False] * 2998
    assert Path(log).read_text() == "Hll"


def test_calls_go_on_after_cancelled_ones_have_filled_the_ring(pool, door):
    far = pool(1)
    far(abs, 0).join()
    door.occupy(far)
    first = far(abs, -1)
    for _ in range(3000):
        far(abs, 0).cancel()
    last = far(abs, -2)
    door.open()
    assert fastq.join(first, last) == [1, 2]


def test_an_executors_future_can_be_cancelled_until_its_call_starts(pool, door):
    far = pool(1)
    far(abs, 0).join()
    executor = fastq.current_runtime().executor(queue="process")
    running, _ = door.occupy(executor.submit)
    waiting, keyed = executor.submit(abs, -1), executor.submit(int, "11", base=2)
    assert (running.running(), waiting.running()) == (True, False)
    assert (running.cancel(), eventually(waiting.cancel), waiting.cancelled()) == (False, True, True)
    door.open()
    assert keyed.result() == 3


def test_a_result_does_not_wait_for_a_later_call(pool, door):
    far = pool(1)
    quick = [far(abs, -n) for n in range(500)]
    slow = [far(door.stay) for _ in range(500)]
    assert quick[-1].join(PATIENCE) == 499 and not slow[0].done()


def test_an_idle_worker_takes_the_calls_behind_a_slow_one(pool, door):
    far = pool(2)
    door.occupy(far)
    assert sum(fastq.map(abs, range(5000), queue="process")) == sum(range(5000))


@pytest.mark.parametrize(
    ("crash", "exitcode", "text"),
    [(lambda: os._exit(9), 9, "exited with status 9"), (lambda: os.kill(os.getpid(), 9), -9, "killed by SIGKILL")],
)
def test_a_crash_fails_only_its_own_call(pool, door, crash, exitcode, text):
    far = pool(2)
    neighbour, _ = door.occupy(far)

    def item(n):
        return crash() if n == 2500 else n

    tasks = [far(item, n) for n in range(5000)]
    error = tasks.pop(2500).exception()
    assert isinstance(error, fastq.WorkerDied) and isinstance(error, BrokenProcessPool)
    assert error.exitcode == exitcode and text in str(error) and "item'" in str(error)
    door.open()
    assert fastq.join(neighbour, *tasks) == ["call", *range(2500), *range(2501, 5000)]


def test_a_worker_that_is_killed_while_idle_costs_nothing(pool):
    far = pool(1)
    os.kill(first := far(os.getpid).join(), signal.SIGKILL)
    eventually(lambda: [each.pid for each in stats().processes if each.pid != first])
    assert far(os.getpid).join() != first


def test_a_worker_that_dies_in_the_middle_of_its_reply_fails_that_call(pool):
    def die_while_replying():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        return bytes(10_000)

    far = pool(1)
    assert far(die_while_replying).exception().exitcode == -signal.SIGXFSZ
    assert far(bytes, 10_000).join() == bytes(10_000)


@pytest.mark.parametrize(
    ("initializer", "cause"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: os.kill(os.getpid(), 9), type(None))]
)
def test_workers_that_cannot_start_fail_the_waiting_calls(pool, initializer, cause):
    far = pool(2, initializer=initializer)
    errors = [each.error for each in fastq.try_join(*[far(abs, n) for n in range(2000)])]
    assert {(type(error), type(error.__cause__)) for error in errors} == {(fastq.WorkerDied, cause)}


def test_a_python_that_cannot_be_launched_fails_the_call_and_the_next_tries_again(pool, monkeypatch):
    far = pool(1)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/no/such/python")
        assert isinstance(far(int).exception().__cause__, FileNotFoundError)
    assert far(int).join() == 0


def test_reserved_workers_start_for_high_and_serve_only_that(pool, door):
    far = pool(2, reserve=1)
    _, ordinary = door.occupy(far)
    low = far(os.getpid)
    assert len(stats().processes) == 1
    assert far(os.getpid, priority=fastq.HIGH).join(PATIENCE) != ordinary and not low.done()
    door.open()
    assert low.join() == ordinary


def test_capacity_counts_the_calls_that_have_not_started(pool, door):
    far = pool(1, capacity=2)
    door.occupy(far)
    waiting = [far(abs, -1), far(abs, -2)]
    with pytest.raises(fastq.QueueFull):
        far(abs, -3)
    waiting.pop().cancel()
    waiting.append(eventually(lambda: try_spawn(far)))
    door.open()
    assert fastq.join(*waiting) == [1, 4]


def try_spawn(far):
    try:
        return far(abs, -4)
    except fastq.QueueFull:
        return None


def test_a_full_queue_can_block(pool):
    far = pool(2, capacity=3, block=True)
    assert fastq.join(*[far(abs, -n) for n in range(2000)]) == list(range(2000))


def test_nice(pool):
    assert pool(1, nice=3)(os.nice, 0).join() == min(os.nice(0) + 3, 19)


def test_a_worker_is_replaced_after_max_tasks(pool):
    far = pool(1, max_tasks=3)
    pids = fastq.join(*[far(os.getpid) for _ in range(9)])
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 3, 3]


def test_a_worker_is_replaced_once_it_holds_too_much(pool):
    def hold(size):
        sys.held = b"x" * size
        return os.getpid()

    far = pool(1, max_memory=150_000_000)
    first, second, third, fourth = fastq.join(*[far(hold, size) for size in (0, 0, 200_000_000, 0)])
    assert first == second == third != fourth


@pytest.mark.parametrize("options", [{"reserve": 2}, {"max_tasks": 0}, {"max_memory": 0}, {"capacity": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError):
        fastq.ProcessQueue("p", 2, **options)


def test_plain_cancel_lets_a_call_end_and_check_cancelled_sees_it(pool, door):
    def watchful(path):
        Path(path).touch()
        while True:
            fastq.check_cancelled()
            time.sleep(0.001)

    far = pool(2)
    (steady, _), task = door.occupy(far), far(watchful, door.directory / "watching")
    eventually((door.directory / "watching").exists)
    assert steady.cancel() and task.cancel()
    eventually(task.cancelled)
    door.open()
    assert steady.join() == "call"


def test_force_raises_inside_the_call_and_keeps_the_worker(pool, door, tmp_path):
    stay = door.stay

    def tidy(name):
        try:
            stay(name)
        finally:
            (tmp_path / "tidied").touch()

    far = pool(1)
    far(lambda: fastq.CancelledError).join()  # imported, so that a slow machine does not miss the half second
    task = far(tidy, "call")
    [pid] = eventually(door.pids)
    assert task.cancel(force=True)
    eventually(task.cancelled)
    assert (tmp_path / "tidied").exists() and far(os.getpid).join() == pid


def test_force_kills_a_call_that_does_not_end_and_spares_the_next(pool, tmp_path):
    far = pool(1)
    task, after = far(lambda: (tmp_path / "in").touch() or sum(range(10**18))), far(abs, -1)
    eventually((tmp_path / "in").exists)
    task.cancel(force=True)
    assert after.join(PATIENCE) == 1 and task.cancelled()


@pytest.mark.parametrize("stuck", [lambda: time.sleep(3600), lambda: sum(range(10**18)), lambda: asyncio.sleep(3600)])
def test_a_time_limit_counts_from_the_start_and_stops_the_call(pool, door, stuck):
    far = pool(1)
    door.occupy(far)
    patient, limited = far(abs, -1, time_limit=0.2), far(stuck, time_limit=0.05)
    time.sleep(0.3)
    door.open()
    assert patient.join() == 1 and isinstance(limited.exception(PATIENCE), fastq.TaskTimeout)


def test_try_map_goes_on_past_errors_crashes_and_hangs(pool):
    def item(n):
        return {100: lambda: 1 / 0, 200: lambda: os._exit(1), 300: lambda: time.sleep(3600)}.get(n, lambda: n)()

    pool(2)
    outcomes = list(fastq.try_map(item, range(3000), queue="process", time_limit=1))
    failed = {n: type(each.error) for n, each in enumerate(outcomes) if each != fastq.Ok(n)}
    assert failed == {100: ZeroDivisionError, 200: fastq.WorkerDied, 300: fastq.TaskTimeout}


def test_closing_a_map_takes_back_its_items(pool, door, tmp_path):
    stay, log = door.stay, tmp_path / "log"
    far = pool(1)
    results = fastq.map(lambda n: stay() if n == 1 else mark(log), range(2000), queue="process", window=2000)
    next(results)
    eventually(door.pids)
    results.close()
    door.open()
    far(int).join()
    assert log.read_text() == "."


def test_large_errors_hold_back_a_map_too(pool, tmp_path):
    (log := tmp_path / "log").touch()

    def item(n):
        if n >= 20_000:
            raise ValueError(mark(log) or bytes(2_000_000))

    pool(2)
    outcomes = enumerate(fastq.try_map(item, range(20_150), queue="process"), -20_000)
    assert max(time.sleep(0.005) or log.stat().st_size - n for n, outcome in outcomes if not outcome.ok) <= 32 + 2 * 4


@pytest.mark.parametrize("ordered", [True, False])
def test_results_that_turn_large_hold_back_a_map(pool, tmp_path, ordered):
    log = tmp_path / "log"
    log.touch()

    def item(n):
        return (n, b"") if n < 20_000 else mark(log) or (n, bytes(2_000_000))

    pool(2)
    seen, most = [], 0
    for n, block in fastq.map(item, range(20_200), queue="process", ordered=ordered):
        seen.append(n)
        if block:
            time.sleep(0.005)
            most = max(most, log.stat().st_size - (len(seen) - 20_000 if ordered else sum(n >= 20_000 for n in seen)))
    assert sorted(seen) == list(range(20_200)) and log.stat().st_size == 200
    assert most <= 32 + 2 * 3


def test_stats_dump_and_trace_show_each_worker_and_its_call(pool, door, tmp_path):
    far = pool(2)
    with fastq.trace(tmp_path / "run.json"):
        (_, first), (_, second) = door.occupy(far, "a"), door.occupy(far, "b")
        shown = {each.pid: each.task.rpartition(".")[2] for each in stats().processes}
        dump = fastq.current_runtime().dump()
        door.open()
        eventually(lambda: stats().completed == 2)
    assert shown == {first: "stay", second: "stay"} and f"running in process {first}" in dump
    assert f"process {second}: running" in dump and "idle" in fastq.current_runtime().dump()
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert {event["tid"] for event in events if event["ph"] == "X"} == {first, second}
    assert {event["args"]["name"] for event in events if event["name"] == "thread_name"} == {
        "fastq-process-0",
        "fastq-process-1",
    }


def test_idle_workers_sleep(pool):
    def switches(pid):
        return [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "ctxt_switches" in line]

    pid = pool(1)(os.getpid).join()
    eventually(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "S")
    time.sleep(0.1)
    before = switches(pid)
    time.sleep(0.3)
    assert switches(pid) == before


@pytest.mark.parametrize("method", ["bury_ended", "enforce_limits", "_died"])
def test_an_error_on_the_managers_thread_is_logged_and_the_queue_goes_on(pool, log, monkeypatch, method):
    original = getattr(Pool, method)

    def fail_once(*args):
        monkeypatch.setattr(Pool, method, original)
        raise MemoryError

    monkeypatch.setattr(Pool, method, fail_once)
    far = pool(1)
    assert isinstance(far(os._exit, 1).exception(PATIENCE), fastq.WorkerDied)
    assert far(abs, -1).join(PATIENCE) == 1 and log.take().exc_info[0] is MemoryError


def test_a_call_may_fork_and_run_commands_that_signals_still_end(pool):
    def family():
        command = subprocess.Popen(["sleep", "60"])
        command.terminate()
        if (child := os.fork()) == 0:
            return "the child's result goes nowhere"
        return command.wait(), os.waitpid(child, 0)[1]

    assert pool(1)(family).join(PATIENCE) == (-signal.SIGTERM, 0)


def test_workers_that_fail_to_start_at_different_times_still_fail_the_calls(pool):
    far = pool(2, initializer=lambda: time.sleep(2.4) or 1 / 0)
    tasks = [far(int), time.sleep(1.2) or far(int)]
    assert [type(task.exception(PATIENCE)) for task in tasks] == [fastq.WorkerDied] * 2


def test_a_thread_that_a_call_leaves_does_not_keep_its_workers_place(pool):
    far = pool(1, max_tasks=1)
    far(lambda: threading.Thread(target=time.sleep, args=(3600,)).start()).join()
    assert far(abs, -1).join(PATIENCE) == 1


def test_logging_from_signal_handlers_and_forked_children_disturbs_nothing(pool, caplog, capfd):
    def chatter(n):
        log, beats = logging.getLogger("app"), []
        signal.signal(signal.SIGALRM, lambda *_: beats.append(log.warning("beat")))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        for _ in range(300):
            log.warning("x" * 2000)
        signal.setitimer(signal.ITIMER_REAL, 0)
        if (child := os.fork()) == 0:
            return log.warning("from a child")
        os.waitpid(child, 0)
        return {n}, len(beats)

    far = pool(1)
    far(logging.getLogger("app").warning, "imports are done").join()
    results = fastq.join(*[far(chatter, n) for n in range(5)])
    assert [value for value, _ in results] == [{n} for n in range(5)]
    assert len(caplog.records) == 1 + 5 * 300 + sum(beats for _, beats in results)
    assert capfd.readouterr().err.count("from a child") == 5
