"""Racing public methods from several threads is at worst an exception."""

import collections
import contextlib
import itertools
import threading

import pytest
from support import PATIENCE, Boom, Manual, awaiting, forever, in_threads, throw

import fastq

ROUNDS = 300


def race(subjects, *actions, allowed=()):
    """Apply each action to each subject, one thread an action, all meeting at each subject. Returns the successes."""
    barrier = threading.Barrier(len(actions))

    def run(action):
        results = {}
        try:
            for index, subject in enumerate(subjects):
                barrier.wait(PATIENCE)
                with contextlib.suppress(*allowed):
                    results[index] = action(subject)
        except threading.BrokenBarrierError:
            pass  # another thread has the real error
        except BaseException:
            barrier.abort()
            raise
        return results

    return in_threads(*[lambda action=action: run(action) for action in actions])


def wins(results):
    return collections.Counter(itertools.chain(*results))


@pytest.mark.parametrize("queue", ["low", "blocking"])
def test_every_method_of_a_handle(rt, queue):
    calls = []

    def listen(task):
        task.add_done_callback(calls.append)
        task.add_done_callback(id)
        task.remove_done_callback(id)

    futures = [Manual() for _ in range(ROUNDS)]
    tasks = {fastq.spawn(future, queue=queue): future for future in futures}
    race(
        tasks,
        lambda task: tasks[task].finish(42) if tasks[task].polls else None,
        lambda task: task.cancel(),
        lambda task: (task.cancel_on_drop(), repr(task), task.detach(), task.remove_done_callback(id)),
        lambda task: (listen(task), task.join()),
        allowed=[fastq.TaskCancelled],
    )
    rt.shutdown(timeout=PATIENCE)
    assert collections.Counter(calls) == dict.fromkeys(tasks, 1)
    assert all(future.closes == task.cancelled() for task, future in tasks.items())


def test_cancel_against_start_runs_a_call_only_if_its_result_stands(rt):
    ran, tasks = [], []
    for n in range(5000):
        tasks.append(fastq.spawn(ran.append, n))
        tasks[n // 2 if n % 2 else n].cancel()
    results = fastq.try_join(*tasks)
    assert sorted(ran) == [n for n, result in enumerate(results) if result.ok]


def test_one_coroutine_spawned_from_several_threads_runs_once(rt):
    coroutines = [awaiting(fastq.yield_now()) for _ in range(ROUNDS)]
    actions = [lambda work: rt.spawn(work).join()] * 2 + [fastq.block_on]
    assert wins(race(coroutines, *actions, allowed=[RuntimeError])) == dict.fromkeys(range(ROUNDS), 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fastq.sleep(0.0001),
        lambda: fastq.gather(fastq.spawn(int), awaiting(fastq.yield_now())),
        lambda: fastq.select(Manual(), awaiting(fastq.yield_now())),
        lambda: fastq.shield(fastq.spawn(int)),
    ],
    ids=["sleep", "gather", "select", "shield"],
)
def test_one_awaitable_awaited_from_several_threads_ends_once(rt, make):
    actions = [lambda work: rt.spawn(awaiting(work)).join()] * 2 + [lambda work: rt.spawn(work).join()]
    results = race([make() for _ in range(ROUNDS // 3)], *actions, allowed=[RuntimeError])
    assert set(wins(results).values()) == {1}


def test_one_runnable_used_from_several_threads_polls_once():
    futures = [Manual() for _ in range(ROUNDS)]
    runnables = [fastq.prepare(future, fastq.Runnable.run)[0] for future in futures]
    results = race(runnables, fastq.Runnable.run, fastq.Runnable.run, fastq.Runnable.schedule, allowed=[RuntimeError])
    assert wins(results) == dict.fromkeys(range(ROUNDS), 1)
    assert {future.polls for future in futures} == {1}


def test_one_as_completed_shared_by_threads_yields_no_task_twice(rt):
    tasks, seen = [fastq.spawn(int) for _ in range(2000)], []
    shared = iter(fastq.as_completed(tasks))

    def consume():
        with contextlib.suppress(RuntimeError, ValueError):
            seen.extend(shared)

    in_threads(consume, consume, consume)
    assert len(set(seen)) == len(seen) > 0


def test_a_failure_read_from_several_threads_is_the_same_error(rt):
    tasks = [fastq.spawn(throw) for _ in range(ROUNDS)]
    first, second, _ = race(tasks, fastq.Task.exception, fastq.Task.exception, fastq.Task.join, allowed=[Boom])
    assert first == second


@pytest.mark.parametrize("cancel", [False, True])
@pytest.mark.parametrize("queue", ["low", "blocking"])
def test_a_spawn_racing_start_and_shutdown_is_refused_or_ends(cancel, queue):
    accepted = []
    rounds, spawns = (20, 50) if queue == "low" else (8, 5)  # on a busy machine, 3.14t takes 50 ms to start a thread

    def spawn(rt):
        for _ in range(spawns):
            accepted.append(rt.spawn(forever() if cancel else int, queue=queue))

    def shut_down(rt):
        rt.dump()
        rt.stats()
        rt.shutdown(cancel=cancel, timeout=PATIENCE)

    results = race(
        [fastq.Runtime(high=1) for _ in range(rounds)], spawn, spawn, shut_down, shut_down, allowed=[RuntimeError]
    )
    assert len(results[2]) == len(results[3]) == rounds
    assert all(task.done() and task.cancelled() is cancel for task in accepted)
