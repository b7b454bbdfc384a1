"""stats, dump, trace and thread names."""

import itertools
import json
import os
import re
import sys
import threading

import pytest
from support import Boom, Manual, eventually, forever, run_script, throw

import fastq

FIELDS = "workers", "queued", "running", "completed", "failed", "cancelled", "stolen"


def counts(rt, queue):
    return [getattr(rt.stats()[queue], name) for name in FIELDS]


def test_stats_count_tasks_in_each_state(solo, gate):
    assert set(solo.stats()) == {"only", "blocking", "io", "process"}
    assert isinstance(solo.stats()["only"], fastq.QueueStats)
    fastq.try_join(*[fastq.spawn(work) for work in (int, fastq.yield_now(), throw)])
    waiting = fastq.spawn(forever())
    gate.occupy()
    for task in [fastq.spawn(int) for _ in range(7)][:3]:
        task.cancel()
    assert counts(solo, "only") == [1, 4, 1, 2, 1, 3, 0]
    waiting.cancel()
    gate.open()
    solo.shutdown()
    assert counts(solo, "only") == [1, 0, 0, 7, 1, 4, 0]


@pytest.mark.parametrize("queue", ["high", "low", "blocking"])
def test_no_count_is_lost_between_threads(rt, queue):
    def parent():
        return [task.join() for task in [fastq.spawn(int, queue=queue) for _ in range(100)]]

    fastq.join(*[fastq.spawn(parent, queue=queue) for _ in range(30)])
    assert rt.stats()[queue].completed == 3030


def test_stolen_is_counted_on_the_queue_that_was_robbed(runtime):
    rt = runtime(high=1, low=0)
    fastq.join(*[fastq.spawn(int) for _ in range(100)])
    assert (rt.stats()["low"].stolen, rt.stats()["high"].stolen) == (100, 0)


def test_current_task(rt):
    async def twice():
        before = fastq.current_task()
        await fastq.yield_now()
        return before, fastq.current_task()

    task = fastq.spawn(twice())
    assert task.join() == (task, task)
    assert fastq.current_task() is None


def line_of(function, offset):
    return re.compile(rf"test_seeing\.py\D+{function.__code__.co_firstlineno + offset}\b")


def test_dump_shows_each_unfinished_task_and_where_it_waits(solo, gate):
    async def inner():
        await future

    async def outer():
        await inner()

    def blocked():
        fastq.block_on(other)

    future, other = Manual(), Manual()
    finished = fastq.spawn(int, name="finished-one")
    fastq.spawn(outer(), name="waiting-one")
    fastq.spawn(blocked, name="blocked-one", queue="blocking")
    eventually(lambda: line_of(blocked, 1).search(solo.dump()))
    gate.occupy(name="running-one")
    fastq.spawn(int, name="queued-one")
    text = solo.dump()
    other.finish()
    for state in "waiting", "running", "queued":
        [line] = [line for line in text.splitlines() if f"{state}-one" in line]
        assert "only" in line and line.count(state) == 2
    assert line_of(inner, 1).search(text), text
    assert finished.name not in text


def test_dump_and_stats_are_safe_while_tasks_run(rt):
    async def churn(depth=3):
        if depth:
            return await churn(depth - 1)
        await fastq.spawn(int)
        await fastq.yield_now()

    async def busy():
        while True:
            await churn()

    tasks = [fastq.spawn(busy(), name=f"busy-{n}-") for n in range(8)]
    for _ in range(50):
        text = rt.dump()
        assert all(task.name in text for task in tasks)
        assert all(getattr(stats, name) >= 0 for stats in rt.stats().values() for name in FIELDS)
    assert not any(task.done() for task in tasks)


@pytest.mark.parametrize("queue", ["high", "low", "blocking"])
def test_workers_are_ordinary_named_threads(runtime, queue):
    runtime(high=1, low=1, stealing=False)
    thread = fastq.spawn(threading.current_thread, queue=queue).join()
    assert re.fullmatch(rf"fastq-{queue}-\d+", thread.name)
    assert not isinstance(thread, threading._DummyThread)


def test_debuggers_and_coverage_see_into_tasks():
    script = """
        import threading, fastq
        seen = set()
        threading.settrace(lambda frame, event, arg: seen.add(frame.f_code.co_name))
        def call(): pass
        async def coroutine(): pass
        fastq.join(fastq.spawn(call), coroutine())
        print(seen >= {"call", "coroutine"})
    """
    assert run_script(script).stdout == "True\n"


def read_trace(path):
    """The steps in a trace, after checking it against the Trace Event format."""
    document = json.loads(path.read_text(encoding="utf-8"), parse_constant=throw)
    events = document["traceEvents"] if isinstance(document, dict) else document
    for event in events:
        assert event["ph"] in ("X", "M", "i") and isinstance(event["name"], str) and event["pid"] == os.getpid()
        assert isinstance(event.get("args", {}), dict)
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    steps = sorted((event for event in events if event["ph"] == "X"), key=lambda event: (event["ts"], -event["dur"]))
    assert all(isinstance(step["tid"], int) and step["ts"] >= 0 and step["dur"] >= 0 for step in steps)
    for a, b in itertools.combinations(steps[:200], 2):  # on one thread, slices are apart or nested
        end = a["ts"] + a["dur"]
        assert a["tid"] != b["tid"] or b["ts"] >= end - 0.002 or b["ts"] + b["dur"] <= end + 0.002
    return steps, threads


def test_trace_records_each_step_under_its_tasks_name(rt, tmp_path):
    async def three_steps():
        await fastq.yield_now()
        await fastq.yield_now()

    odd = 'a "quoted"\\\n名前'
    fastq.spawn(int, name="before").join()
    with fastq.trace(tmp_path / "run.json"):
        fastq.try_join(
            fastq.spawn(three_steps(), name="steps"),
            fastq.spawn(lambda: fastq.spawn(threading.Event().wait, 0.01, name="child").join(), name="parent"),
            fastq.spawn(throw, name=odd, queue="blocking"),
        )
    fastq.spawn(int, name="after").join()
    steps, threads = read_trace(tmp_path / "run.json")
    assert sorted(step["name"] for step in steps) == [odd, "child", "parent", "steps", "steps", "steps"]
    by_name = {step["name"]: step for step in steps}
    assert 10_000 <= by_name["child"]["dur"] <= by_name["parent"]["dur"] < 10_000_000  # microseconds
    assert threads[by_name[odd]["tid"]].startswith("fastq-blocking-")


def test_traces_nest_and_are_complete_after_an_exception_while_tasks_run(rt, tmp_path):
    async def busy():
        while True:
            steps.append(await fastq.sleep(0))

    steps = []
    fastq.spawn(busy(), name="busy")
    with pytest.raises(Boom), fastq.trace(str(tmp_path / "outer.json")):
        with fastq.trace(tmp_path / "inner.json"):
            fastq.spawn(int, name="both").join()
        fastq.spawn(int, name="outer").join()
        eventually(lambda: steps)
        raise Boom
    for name, expected in ("inner", {"both"}), ("outer", {"both", "outer"}):
        assert {step["name"] for step in read_trace(tmp_path / f"{name}.json")[0]} - {"busy"} == expected


def test_trace_fails_before_the_block_if_it_cannot_write(tmp_path):
    with pytest.raises(OSError), fastq.trace(tmp_path / "missing" / "run.json"):
        pytest.fail("the block ran")


def test_a_long_trace_holds_little_memory(solo, tmp_path):
    async def spin():
        before = sys.getallocatedblocks()
        for _ in range(60_000):
            await fastq.yield_now()
        return sys.getallocatedblocks() - before

    with fastq.trace(tmp_path / "run.json"):
        assert fastq.spawn(spin()).join() < 30_000
    assert (tmp_path / "run.json").read_text().count("spin") > 60_000
