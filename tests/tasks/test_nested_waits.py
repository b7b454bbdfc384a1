"""A fastq wait inside a task never deadlocks the pool."""

import threading
import weakref

import pytest
from support import PATIENCE, Gate, Manual, Token, awaiting, eventually, thread_name, wait

import fastq

JOINS = {
    "method": lambda task: task.join(),
    "timeout": lambda task: task.join(PATIENCE),
    "join": lambda task: fastq.join(task)[0],
    "try_join": lambda task: fastq.try_join(task)[0].unwrap(),
    "block_on": fastq.block_on,
    "as_completed": lambda task: next(iter(fastq.as_completed([task]))).join(),
}


def fib(n):
    return n if n < 2 else sum(task.join() for task in [fastq.spawn(fib, n - 1), fastq.spawn(fib, n - 2)])


def test_recursive_joins_need_only_one_worker(solo):
    assert fastq.spawn(fib, 15).join() == 610


@pytest.mark.parametrize("queue", ["high", "low", "blocking"])
def test_recursive_joins_on_several_workers(rt, queue):
    assert fastq.spawn(fib, 15, queue=queue).join() == 610


@pytest.mark.parametrize("way", JOINS)
@pytest.mark.parametrize("child", [lambda: 42, lambda: awaiting(fastq.spawn(abs, -42))], ids=["call", "coroutine"])
def test_every_kind_of_join_works_on_the_only_worker(solo, way, child):
    assert fastq.spawn(lambda: JOINS[way](fastq.spawn(child))).join(PATIENCE) == 42


@pytest.mark.parametrize(("timeout", "inline"), [(None, True), (PATIENCE, False)])
def test_a_joiner_runs_an_unstarted_task_itself_unless_it_has_a_timeout(solo, timeout, inline):
    assert fastq.spawn(lambda: fastq.spawn(thread_name).join(timeout) == thread_name()).join() is inline


@pytest.mark.parametrize("stealing", [True, False])
def test_a_joiner_runs_only_what_its_worker_may_take(runtime, gate, stealing):
    runtime(queues=[fastq.Queue("a", workers=1, steals_from=["b"] * stealing), fastq.Queue("b", workers=1)])
    held, spawned = Gate(), threading.Event()

    def parent():
        held()
        child = fastq.spawn(thread_name, queue="b")
        spawned.set()
        return child.join()

    task = fastq.spawn(parent, queue="a")
    held.reached()
    gate.occupy(queue="b")
    held.open()
    wait(spawned)
    if not stealing:
        with pytest.raises(TimeoutError):
            task.join(0.02)
        gate.open()
    assert task.join().startswith("fastq-a-" if stealing else "fastq-b-")


def test_a_spare_runs_unrelated_work_and_then_workers_is_exact_again(solo, gate):
    future = Manual()
    waiter = fastq.spawn(lambda: (fastq.block_on(future), thread_name())[1])
    wait(future.polled)
    spare = fastq.spawn(thread_name).join(PATIENCE)
    future.finish()
    assert waiter.join() != spare
    assert spare.startswith("fastq-only-")
    gate.occupy()
    with pytest.raises(TimeoutError):
        fastq.spawn(int).join(0.05)


def test_joining_under_a_lock_never_runs_a_rival_on_the_same_stack(rt):
    lock = threading.Lock()

    def work(n):
        with lock:
            return fastq.spawn(abs, n).join()

    tasks = [fastq.spawn(work, n) for n in range(50)]
    assert [task.join(PATIENCE) for task in tasks] == list(range(50))


def test_many_blocked_tasks_wait_for_one_that_is_queued_behind_them(solo):
    event = fastq.Event()
    tasks = [fastq.spawn(event.wait_blocking) for _ in range(20)]
    fastq.spawn(event.set)
    assert [task.join(PATIENCE) for task in tasks] == [True] * 20


@pytest.mark.parametrize("queue", ["only", "blocking"])
@pytest.mark.parametrize("way", [*JOINS.values(), awaiting], ids=[*JOINS, "await"])
def test_joining_oneself_raises(solo, way, queue):
    with pytest.raises(RuntimeError, match="itself"):
        fastq.spawn(lambda: way(fastq.current_task()), queue=queue).join(PATIENCE)


def test_joining_the_task_below_on_the_same_stack_raises(solo):
    with pytest.raises(RuntimeError):
        fastq.spawn(lambda: fastq.spawn(fastq.current_task().join).join()).join(PATIENCE)


@pytest.mark.parametrize("way", JOINS)
def test_blocking_on_a_loop_queues_thread_raises(solo, gate, way):
    async def work():
        JOINS[way](pending)

    pending = gate.occupy()
    assert type(fastq.spawn(work(), queue="io").exception(PATIENCE)) is RuntimeError


def test_an_idle_worker_takes_a_child_whose_parent_blocks_out_of_sight(runtime):
    runtime(queues=[fastq.Queue("pair", workers=2)])

    def parent():
        event = threading.Event()
        fastq.spawn(event.set)
        return event.wait(PATIENCE)

    assert all(fastq.spawn(parent).join() for _ in range(20))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_tree_reduction_keeps_few_leaves_alive(runtime, asynchronous):
    workers, depth = 2, 10
    runtime(queues=[fastq.Queue("pair", workers=workers)])
    alive, sizes = set(), []

    def leaf():
        token = Token()
        alive.add(weakref.ref(token, alive.discard))
        sizes.append(len(alive))
        return token

    def blocking(depth):
        return fastq.join(*[fastq.spawn(blocking, depth - 1) for _ in "lr"])[0] if depth else leaf()

    async def gathering(depth):
        return (await fastq.gather(gathering(depth - 1), gathering(depth - 1)))[0] if depth else leaf()

    fastq.spawn(gathering if asynchronous else blocking, depth).join()
    assert len(sizes) == 2**depth
    assert max(sizes) <= 4 * workers * depth
    eventually(lambda: not alive)
