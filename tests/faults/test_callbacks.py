"""A user's callback holds up nobody else, and cannot use up the stack."""

import ctypes
import threading

from support import PATIENCE, eventually, run_script

import fastq

KERNEL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


def test_a_slow_callback_of_a_native_task_stalls_no_timer(rt, gate):
    go = threading.Event()
    kernel = KERNEL(lambda _: not go.wait(PATIENCE))
    fastq.native.spawn(kernel).add_done_callback(gate)
    go.set()
    gate.reached()
    assert fastq.spawn(fastq.sleep(0.001)).join(PATIENCE) is None


def test_a_slow_schedule_stalls_neither_a_timer_nor_another_schedule(rt, gate):
    slow, first = fastq.prepare(fastq.sleep(0.001), lambda runnable: gate(runnable).run())
    slow.run()
    gate.reached()
    quick, second = fastq.prepare(fastq.sleep(0.001), fastq.Runnable.run)
    quick.run()
    assert fastq.spawn(fastq.sleep(0.001)).join(PATIENCE) is second.join(PATIENCE) is None
    gate.open()
    eventually(first.done)


def test_a_schedule_that_runs_the_task_at_once_does_not_recurse():
    script = """
        import threading, fastq

        async def work():
            for _ in range(100_000):
                await fastq.yield_now()

        async def link(previous):
            await previous

        def main():
            runnable, last = fastq.prepare(work(), fastq.Runnable.run)
            for _ in range(20_000):
                waiting, last = fastq.prepare(link(last), lambda runnable: runnable.run())
                waiting.run()
            runnable.run()
            print(last.done() and last.join())

        threading.stack_size(512 << 10)
        threading.Thread(target=main).start()
    """
    assert run_script(script).stdout == "None\n"


def test_a_finalizer_on_a_worker_that_has_gone_idle_may_wait_for_a_task_out_of_sight():
    script = """
        import threading, fastq
        fastq.Runtime(queues=[fastq.Queue("pair", 2)]).run()
        finished = threading.Semaphore(0)

        class Resource:
            def __del__(self):
                closed = threading.Event()
                fastq.spawn(closed.set)
                closed.wait()
                finished.release()

        for _ in range(10):
            fastq.spawn(lambda: [Resource()]).join().clear()
            finished.acquire()
        print("done")
    """
    assert run_script(script).stdout == "done\n"
