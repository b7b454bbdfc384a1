"""Any order of steps, cancellations, timeouts and lost selects loses no item or permit, and leaks no waiter.

The tasks come from `prepare`, so the test chooses which one runs next.
"""

import collections
import contextlib
import itertools
import weakref
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from support import eventually

import fastq
from fastq._core import advance_clock

LIMIT = 1000
FORMS = st.sampled_from(["plain", "timeout", "select"])
PICKS = st.integers(0, 7)


async def attempt(start, succeed, form, rival):
    with contextlib.suppress(TimeoutError, fastq.ChannelClosed):
        if form == "select":
            index, value = await fastq.select(rival.wait(), start())
            if index:
                succeed(value)
        else:
            async with fastq.timeout(LIMIT if form == "timeout" else None):
                succeed(await start())


class Waits(RuleBasedStateMachine):
    """Waits on `self.subject`, each of which can be made to give up at any point."""

    subject = None

    def __init__(self):
        super().__init__()
        self.runnables, self.actors = collections.deque(), []

    def begin(self, kind, form, start, succeed):
        actor = SimpleNamespace(kind=kind, form=form, rival=fastq.Event())
        runnable, actor.task = fastq.prepare(attempt(start, succeed, form, actor.rival), self.runnables.append)
        self.actors.append(actor)
        runnable.run()

    def waiting(self, kind=None):
        return [actor for actor in self.actors if not actor.task.done() and kind in (None, actor.kind)]

    def run_all(self):
        while self.runnables:
            self.runnables.popleft().run()

    @rule(pick=PICKS)
    def step(self, pick):
        if self.runnables:
            self.runnables.rotate(pick)
            self.runnables.popleft().run()

    @rule(pick=PICKS, lose=st.booleans())
    def give_up(self, pick, lose):
        if waiting := self.waiting():
            actor = waiting[pick % len(waiting)]
            (actor.rival.set if lose and actor.form == "select" else actor.task.cancel)()

    @rule()
    def expire(self):
        advance_clock(LIMIT)
        eventually(lambda: self.run_all() or all(actor.form != "timeout" for actor in self.waiting()))

    @rule()
    def settle(self):
        self.run_all()
        self.check_that_nobody_waits_in_vain()

    def teardown(self):
        if self.subject is None:
            return
        self.settle()
        for actor in self.actors:
            actor.task.cancel()
        self.run_all()
        assert all(actor.task.cancelled() or actor.task.join(0) is None for actor in self.actors)
        self.check_what_is_left()
        watch = weakref.ref(self.subject)
        self.subject = self.actors = actor = None
        eventually(lambda: watch() is None)  # a waiter that was left behind would keep it alive


class ChannelModel(Waits):
    @initialize(capacity=st.sampled_from([0, 1, 2, None]))
    def create(self, capacity):
        self.subject, self.capacity, self.closed = fastq.Channel(capacity), capacity, False
        self.items, self.numbers = collections.deque(), itertools.count()

    def received(self, item):
        assert item == self.items.popleft()

    def sent(self, item):
        assert not self.closed
        self.items.append(item)

    @rule(form=FORMS)
    def send(self, form):
        item = next(self.numbers)
        self.begin("send", form, lambda: self.subject.send(item), lambda _: self.sent(item))

    @rule(form=FORMS)
    def recv(self, form):
        self.begin("recv", form, self.subject.recv, self.received)

    @rule()
    def send_nowait(self):
        with contextlib.suppress(fastq.ChannelFull, fastq.ChannelClosed):
            self.subject.send_nowait(item := next(self.numbers))
            self.sent(item)

    @rule()
    def recv_nowait(self):
        if self.items:
            self.received(self.subject.recv_nowait())

    @rule(pick=PICKS)
    def close_rarely(self, pick):
        if pick == 7:
            self.subject.close()
            self.closed = True

    @invariant()
    def length(self):
        assert len(self.subject) == len(self.items)
        assert not self.capacity or len(self.items) <= self.capacity

    def check_that_nobody_waits_in_vain(self):
        if self.waiting("recv"):
            assert not self.items and not self.closed and not self.waiting("send")
        if self.waiting("send"):
            assert len(self.items) >= self.capacity and not self.closed

    def check_what_is_left(self):
        self.subject.close()
        assert list(self.subject) == list(self.items)


class SemaphoreModel(Waits):
    @initialize(permits=st.sampled_from([None, 0, 1, 2]))
    def create(self, permits):
        self.subject = fastq.Lock() if permits is None else fastq.Semaphore(permits)
        self.free, self.is_lock, self.latest_served = 1 if permits is None else permits, permits is None, 0

    def acquired(self, arrival):
        self.free -= 1
        self.latest_served = max(self.latest_served, arrival)
        assert self.free >= 0

    @rule(form=FORMS)
    def acquire(self, form):
        arrival = len(self.actors)
        self.begin("acquire", form, self.subject.acquire, lambda _: self.acquired(arrival))

    @rule()
    def release(self):
        if not (self.is_lock and self.free):
            self.free += 1
            self.subject.release()

    def check_that_nobody_waits_in_vain(self):
        assert self.subject.locked() == (self.free == 0)
        assert not (self.waiting() and self.free)
        assert all(actor.task.done() for actor in self.actors[: self.latest_served]), "somebody was overtaken"

    def check_what_is_left(self):
        assert sum(self.subject.acquire_blocking(0) for _ in range(self.free + 1)) == self.free


class EventModel(Waits):
    @initialize()
    def create(self):
        self.subject, self.flag, self.released = fastq.Event(), False, 0

    def woke(self, arrival):
        assert arrival < self.released

    @rule(form=FORMS)
    def wait(self, form):
        arrival = len(self.actors)
        if self.flag:
            self.released = arrival + 1
        self.begin("wait", form, self.subject.wait, lambda _: self.woke(arrival))

    @rule(flag=st.booleans())
    def put(self, flag):
        self.flag = flag
        if flag:
            self.released = len(self.actors)
        (self.subject.set if flag else self.subject.clear)()

    def check_that_nobody_waits_in_vain(self):
        assert all(actor.task.done() for actor in self.actors[: self.released])

    def check_what_is_left(self):
        assert self.subject.is_set() == self.flag


@pytest.mark.parametrize(("model", "examples"), [(ChannelModel, 60), (SemaphoreModel, 40), (EventModel, 15)])
def test_against_a_model(rt, model, examples):
    run_state_machine_as_test(model, settings=settings(max_examples=examples, stateful_step_count=40))
