import asyncio
import contextvars
import decimal
import functools
import gc
import threading
import types

import pytest
from support import PATIENCE, Boom, Token, awaiting, in_threads, thread_name, wait

import fastq

request = contextvars.ContextVar("request", default=None)


async def answer(value=42):
    await fastq.yield_now()
    return value


class Awaitable:
    def __await__(self):
        return answer().__await__()


class Ready(fastq.Pollable[int]):
    def poll(self, waker):
        return 42


@types.coroutine
def generator_based():
    yield from fastq.yield_now().__await__()
    return 42


WORK = {
    "call": lambda: (lambda: 42,),
    "builtin": lambda: (abs, -42),
    "class": lambda: (int, "42"),
    "partial": lambda: (functools.partial(int, base=16), "2a"),
    "method": lambda: ({"key": 42}.get, "key"),
    "coroutine": lambda: (answer(),),
    "async function": lambda: (answer, 42),
    "call that returns a coroutine": lambda: (lambda: answer(),),
    "awaitable": lambda: (Awaitable(),),
    "generator-based coroutine": lambda: (generator_based(),),
    "pollable": lambda: (Ready(),),
    "task": lambda: (fastq.spawn(answer()),),
}


@pytest.mark.parametrize("queue", ["high", "low", "blocking"])
@pytest.mark.parametrize("kind", WORK)
def test_each_kind_of_work_gives_its_value(rt, kind, queue):
    task = fastq.spawn(*WORK[kind](), queue=queue)
    assert isinstance(task, fastq.Task)
    assert (task.join(), task.queue) == (42, queue)


@pytest.mark.parametrize("args", [(), ((1, 2),), (1, None), (1, 2, 3), tuple(range(300))], ids=len)
def test_arguments_arrive_unchanged(rt, args):
    assert fastq.spawn(lambda *given: given, *args).join() == args


@pytest.mark.parametrize("value", [None, (1, 2), Boom(), StopIteration(1), Awaitable(), fastq.PENDING], ids=type)
def test_a_value_is_never_mistaken_for_something_else(rt, value):
    assert fastq.spawn(lambda: value).join() is value
    assert fastq.spawn(awaiting(fastq.spawn(answer(value)))).join() is value


def test_a_returned_task_is_a_value(rt):
    assert fastq.spawn(fastq.spawn, abs, -1).join().join() == 1


@pytest.mark.parametrize("work", [None, 42, "print", [print], (x for x in ())], ids=lambda work: type(work).__name__)
def test_other_work_is_a_type_error_that_names_its_type(rt, work):
    with pytest.raises(TypeError, match=type(work).__name__):
        fastq.spawn(work)


@pytest.mark.parametrize("make", [answer, lambda: abs], ids=["coroutine", "call"])
@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"queue": "nowhere"}, ValueError, "nowhere"),
        ({"queue": "low", "priority": fastq.LOW}, (TypeError, ValueError), "priority"),
        ({"queue": "blocking", "priority": fastq.HIGH}, (TypeError, ValueError), "priority"),
        ({"queue": fastq.HIGH}, (TypeError, ValueError), "queue"),
        ({"priority": "high"}, (TypeError, ValueError), "priority"),
        ({"priority": 1}, (TypeError, ValueError), "priority"),
        ({"name": 7}, TypeError, "name"),
        ({"colour": "red"}, TypeError, "colour"),
    ],
)
def test_bad_options_are_refused_with_no_warning(rt, make, options, error, text):
    with pytest.raises(error, match=text):
        fastq.spawn(make(), **options)


def test_spawn_needs_work_and_a_coroutine_takes_no_arguments(rt):
    with pytest.raises(TypeError):
        fastq.spawn()
    with pytest.raises(TypeError, match="arg"):
        fastq.spawn(answer(), 1)


@pytest.mark.parametrize("again", [lambda c: c, lambda c: lambda: c], ids=["itself", "from a call"])
@pytest.mark.parametrize("stage", ["queued", "waiting", "done"])
def test_a_coroutine_spawned_twice_fails_only_the_second_time(runtime, gate, stage, again):
    runtime(high=1, low=1, stealing=False)
    go = fastq.Event()

    async def work():
        await go.wait()
        return 42

    if stage == "queued":
        gate.occupy()
    first = fastq.spawn(coroutine := work())
    if stage == "done":
        go.set()
    if stage != "queued":
        fastq.spawn(int).join()
    with pytest.raises(RuntimeError):
        fastq.spawn(again(coroutine), priority=fastq.HIGH).join(PATIENCE)
    go.set()
    gate.open()
    assert first.join() == 42


def test_a_refused_second_spawn_leaves_the_first_alone(solo, gate):
    gate.occupy()
    first = fastq.spawn(coroutine := answer())
    with pytest.raises((ValueError, RuntimeError)):
        fastq.spawn(coroutine, queue="nowhere")
    gate.open()
    assert first.join() == 42


@pytest.mark.parametrize(("priority", "queue"), [(None, "low"), (fastq.LOW, "low"), (fastq.HIGH, "high")])
def test_priority_picks_the_queue_and_children_inherit_it(rt, priority, queue):
    assert priority is None or isinstance(priority, fastq.Priority)
    parent = fastq.spawn(fastq.spawn, int, priority=priority)
    assert parent.queue == parent.join().queue == queue


def test_a_child_follows_its_parents_queue_and_not_the_thief(runtime):
    runtime(queues=[fastq.Queue("a", workers=0), fastq.Queue("b", workers=1, steals_from=["a"])])
    thread, child = fastq.spawn(lambda: (thread_name(), fastq.spawn(int)), queue="a").join()
    assert thread.startswith("fastq-b-")
    assert child.queue == "a"


def test_the_blocking_queue_is_not_inherited(rt):
    assert fastq.spawn(fastq.spawn, int, queue="blocking").join().queue == "low"


def test_a_task_is_named_after_its_work_unless_given_a_name(rt):
    tasks = [fastq.spawn(answer()), fastq.spawn(answer), fastq.spawn(int, name="mine"), fastq.spawn(Ready())]
    tasks += [fastq.spawn(functools.partial(int)), fastq.spawn([].copy)]
    fastq.join(*tasks)
    assert [task.name for task in tasks] == ["answer", "answer", "mine", "Ready", "int", "list.copy"]
    assert "mine" in repr(tasks[2])


@pytest.mark.parametrize("queue", ["only", "blocking"])
def test_each_task_has_its_own_copy_of_the_context_at_spawn(solo, gate, queue):
    def swap(new):
        old = request.get()
        request.set(new)
        return old

    def spawner():
        tasks = [fastq.spawn(swap, "x", queue=queue)]
        for value in "ab":
            request.set(value)
            tasks += [fastq.spawn(swap, "x", queue=queue) for _ in range(2)]
        gate.open()
        return fastq.join(*tasks), request.get()

    gate.occupy()
    assert contextvars.copy_context().run(spawner) == ([None, "a", "a", "b", "b"], "b")


def test_context_and_tokens_follow_coroutines_between_workers(rt):
    async def handle(value):
        token = request.set(value)
        with decimal.localcontext(prec=value):
            for _ in range(20):
                assert await fastq.spawn(request.get) == value
                await fastq.yield_now()
                assert (request.get(), decimal.getcontext().prec) == (value, value)
        request.reset(token)
        return request.get()

    assert fastq.join(*map(handle, range(1, 21))) == [None] * 20


def test_a_task_joined_inline_has_its_own_context_and_identity(solo):
    def parent():
        request.set("parent")
        child = fastq.spawn(lambda: (request.set("child"), fastq.current_task()))
        return child.join()[1] is child, request.get(), fastq.current_task()

    task = fastq.spawn(parent)
    assert task.join() == (True, "parent", task)


def test_a_task_joined_inline_does_not_see_the_exception_that_its_joiner_handles(solo):
    def child():
        raise Boom

    def parent():
        try:
            raise KeyError
        except KeyError:
            return fastq.spawn(child).exception()

    assert fastq.spawn(parent).join().__context__ is None


def test_many_threads_spawn_at_once(rt):
    def produce():
        return sum(fastq.join(*[rt.spawn(abs, -n) for n in range(2000)]))

    assert in_threads(*[produce] * 4) == [sum(range(2000))] * 4


@pytest.mark.parametrize("queue", ["low", "blocking"])
def test_dropping_the_handle_loses_no_work(rt, queue):
    go, ended = fastq.Event(), threading.Event()

    async def work(cycle):
        await go.wait()
        ended.set()

    token = Token()
    token.task = fastq.spawn(work(token), queue=queue)
    del token
    gc.collect()
    go.set()
    wait(ended)


async def await_asyncio_future():
    loop = asyncio.new_event_loop()
    try:
        await loop.create_future()
    finally:
        loop.close()


@pytest.mark.parametrize("work", [await_asyncio_future, lambda: asyncio.sleep(1)], ids=["future", "sleep"])
def test_an_asyncio_awaitable_fails_with_advice(rt, work):
    with pytest.raises(RuntimeError, match='queue="io"'):
        fastq.spawn(work).join()
