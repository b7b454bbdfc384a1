"""Tasks with no runtime, which also let a model check the state machine one transition at a time."""

import queue
import threading
import weakref

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import PATIENCE, Manual, awaiting, forever, run_script, thread_name

import fastq


def test_a_runnable_polls_once_and_is_used_once():
    ready, future = [], Manual()
    runnable, task = fastq.prepare(future, ready.append)
    assert isinstance(runnable, fastq.Runnable)
    assert (ready, task.queue) == ([], None)
    runnable.schedule()
    assert (len(ready), future.polls) == (1, 0)
    (used := ready.pop()).run()
    for again in used.run, used.schedule:
        with pytest.raises(RuntimeError):
            again()
    future.finish(42)
    ready.pop().run()
    assert (task.join(0), future.polls, ready) == (42, 2, [])


def test_a_call_runs_where_its_runnable_does():
    runnable, task = fastq.prepare(thread_name, print)
    runnable.run()
    assert task.join(0) == thread_name()


@pytest.mark.parametrize("work", [int, forever], ids=["call", "coroutine"])
def test_dropping_an_unused_runnable_cancels_the_task(work):
    task = fastq.prepare(work() if work is forever else work, print)[1]
    assert task.cancelled()


def test_dropping_a_later_runnable_runs_the_clean_up():
    ended = threading.Event()

    async def work():
        try:
            await fastq.yield_now()
        finally:
            ended.set()

    runnable, task = fastq.prepare(work(), lambda runnable: None)
    runnable.run()
    assert task.cancelled() and ended.is_set()


def test_bad_arguments_are_refused_with_no_warning():
    with pytest.raises(TypeError):
        fastq.prepare(42, print)
    with pytest.raises(TypeError, match="schedule"):
        fastq.prepare(forever(), None)


def test_timers_and_runtime_tasks_wake_a_custom_queue(rt):
    async def work():
        await fastq.sleep(0.001)
        return await fastq.spawn(abs, -42), fastq.current_task()

    ready = queue.SimpleQueue()
    runnable, task = fastq.prepare(work(), ready.put)
    waiter = fastq.spawn(awaiting(task))
    runnable.schedule()
    while not task.done():
        ready.get(timeout=PATIENCE).run()
    assert waiter.join() == (42, task)


def test_it_starts_no_runtime():
    script = "import fastq, threading; r, t = fastq.prepare(int, print); r.run(); print(threading.active_count())"
    assert run_script(script).stdout == "1\n"


class Scripted(fastq.Pollable):
    """Does what it is told at each poll, and keeps count somewhere that outlives it."""

    def __init__(self, seen):
        self.seen = seen

    def poll(self, waker):
        self.seen["polls"] += 1
        self.seen["waker"] = waker
        return self.seen.pop("during_poll")(waker)

    def close(self):
        self.seen["closes"] += 1


class Result:
    pass


class Lifecycle(RuleBasedStateMachine):
    """Any order of run, wake, cancel, detach, drop and join gives exactly the model's counts."""

    def __init__(self):
        super().__init__()
        self.ready = []

    @initialize(wrapped=st.booleans(), guarded=st.booleans())
    def prepare(self, wrapped, guarded):
        self.seen = {"polls": 0, "closes": 0, "schedules": 0, "callbacks": 0}
        self.expected = dict(self.seen)
        self.state, self.outcome = "ready", None
        self.started = self.cancelling = self.detached = False
        self.wrapped, self.guarded, self.callbacks = wrapped, guarded, 0
        ready, seen, future = self.ready, self.seen, Scripted(self.seen)

        def schedule(runnable):
            seen["schedules"] += 1
            ready.append(runnable)

        runnable, task = fastq.prepare(awaiting(future) if wrapped else future, schedule)
        ready.append(runnable)
        self.future, self.result = weakref.ref(future), None
        self.handle = task.cancel_on_drop() if guarded else task

    def teardown(self):
        self.ready.clear()

    def expect_wake(self):
        if self.state == "waiting":
            self.state = "ready"
            self.expected["schedules"] += 1

    def expect_end(self, outcome):
        self.state, self.outcome = "done", outcome
        self.expected["callbacks"] += self.callbacks
        # A coroutine that never started never reached its Pollable.
        self.expected["closes"] += outcome == "cancelled" and (self.started or not self.wrapped)

    def expect_cancel(self):
        if self.state != "done" and not self.started:
            self.expect_end("cancelled")
        elif self.state != "done":
            self.cancelling = True
            self.expect_wake()

    @precondition(lambda self: self.ready)
    @rule(wakes=st.integers(0, 2), cancels=st.sampled_from([0, 0, 0, 1]), ends=st.sampled_from([0, 0, 0, 1]))
    def run(self, wakes, cancels, ends):
        cancels = cancels and self.handle is not None

        def during_poll(waker):
            for _ in range(wakes):
                waker.wake()
            if cancels:
                assert self.handle.cancel()
            if not ends:
                return fastq.PENDING
            self.result = weakref.ref(result := Result())
            return result

        self.seen["during_poll"] = during_poll
        self.ready.pop().run()
        if self.state == "done":
            return
        if self.cancelling:
            self.expect_end("cancelled")
            return
        self.started, self.state, self.cancelling = True, "waiting", cancels
        self.expected["polls"] += 1
        if ends:
            self.expect_end("completed")
        elif wakes or cancels:
            self.expect_wake()

    @precondition(lambda self: self.state == "ready")
    @rule()
    def reschedule(self):
        self.ready.pop().schedule()
        self.expected["schedules"] += 1

    @precondition(lambda self: self.ready)
    @rule()
    def drop_runnable(self):
        self.ready.clear()
        if self.state != "done":
            self.expect_end("cancelled")

    @rule()
    def wake(self):
        if self.started:
            self.seen["waker"].wake()
            self.expect_wake()

    @precondition(lambda self: self.handle is not None)
    @rule()
    def cancel(self):
        assert self.handle.cancel() is (self.state != "done")
        self.expect_cancel()

    @precondition(lambda self: self.handle is not None)
    @rule()
    def detach(self):
        self.handle.detach()
        self.detached = True

    @precondition(lambda self: self.handle is not None and not self.guarded)  # a callback keeps its handle alive
    @rule()
    def add_callback(self):
        self.handle.add_done_callback(lambda _: self.seen.update(callbacks=self.seen["callbacks"] + 1))
        self.callbacks += 1
        self.expected["callbacks"] += self.state == "done"

    @precondition(lambda self: self.handle is not None)
    @rule()
    def drop_handle(self):
        self.handle = None
        if self.guarded and not self.detached:
            self.expect_cancel()

    @precondition(lambda self: self.handle is not None)
    @rule()
    def join(self):
        try:
            assert self.handle.join(0) is self.result()
            outcome = "completed"
        except fastq.TaskCancelled:
            outcome = "cancelled"
        except TimeoutError:
            outcome = None
        assert outcome == self.outcome

    @invariant()
    def matches_the_model(self):
        assert {name: self.seen[name] for name in self.expected} == self.expected
        assert (self.future() is None) == (self.state == "done")
        if self.state != "done":
            assert len(self.ready) == (self.state == "ready")
        if self.handle is not None:
            assert (self.handle.done(), self.handle.cancelled()) == (self.state == "done", self.outcome == "cancelled")
        if self.result is not None:
            assert (self.result() is None) == (self.handle is None)


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=150, stateful_step_count=15)
