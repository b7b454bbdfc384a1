"""A job that waits for a future of its own pool."""

import concurrent.futures as cf
import threading

import pytest
from support import PATIENCE, Gate

import fastq


def test_with_workers_to_spare_a_nested_job_has_its_own_thread():
    def parent():
        return pool.submit(threading.get_ident).result() != threading.get_ident()

    with fastq.Executor(2) as pool:
        assert all(pool.submit(parent).result(PATIENCE) for _ in range(200))


def test_it_waits_for_a_worker_that_is_only_busy(gate):
    with fastq.Executor(2) as pool:
        busy = pool.submit(lambda: gate(threading.get_ident()))
        gate.reached()
        parent = pool.submit(lambda: pool.submit(threading.get_ident).result())
        assert not cf.wait([parent], 0.05).done
        gate.open()
        assert parent.result(PATIENCE) == busy.result()


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_where_the_standard_pool_would_deadlock_it_goes_on(workers):
    def fib(n):
        return n if n < 2 else sum(each.result() for each in [pool.submit(fib, n - 1), pool.submit(fib, n - 2)])

    with fastq.Executor(workers) as pool:
        assert pool.submit(fib, 14).result(PATIENCE) == 377


def test_the_last_worker_to_wait_wakes_one_whose_future_can_run():
    first_waits, both_run = threading.Event(), Gate()

    def first():
        both_run()
        nested = pool.submit(abs, -1)
        first_waits.set()
        return nested.result()

    def second():
        both_run()
        first_waits.wait(PATIENCE)
        cf.wait([outer], 0.02)
        return outer.result()

    with fastq.Executor(2) as pool:
        outer, last = pool.submit(first), pool.submit(second)
        both_run.reached(2)
        both_run.open()
        assert last.result(PATIENCE) == 1


def test_one_worker_nests_deeper_than_the_recursion_limit_would_allow():
    def nest(depth):
        return pool.submit(nest, depth - 1).result() + 1 if depth else 0

    with fastq.Executor(1) as pool:
        assert pool.submit(nest, 300).result(PATIENCE) == 300


def test_shutting_down_a_view_from_a_task_keeps_the_order_of_its_jobs(solo):
    def main():
        with solo.executor() as view:
            for n in range(5):
                view.submit(order.append, n)

    order = []
    fastq.spawn(main).join(PATIENCE)
    assert order == list(range(5))
