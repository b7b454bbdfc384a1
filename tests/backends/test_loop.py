"""LoopQueue: real asyncio tasks behind ordinary handles."""

import asyncio
import contextvars
import gc
import json
import threading
import traceback
import weakref
from functools import partial

import aiohttp
import pytest
from aiohttp import test_utils, web
from support import PATIENCE, Boom, Manual, Token, awaiting, eventually, forever, in_threads, thread_name, throw, wait

import fastq

io = partial(fastq.spawn, queue="io")
request_id = contextvars.ContextVar("request_id", default=None)


@pytest.fixture
def layout(runtime):
    return lambda **options: runtime(queues=[fastq.Queue("cpu", workers=1), fastq.LoopQueue("io", **options)])


@pytest.fixture(params=["asyncio", "uvloop"])
def rt(request, layout):
    return layout(loop_factory=pytest.importorskip(request.param).new_event_loop)


async def echo(value=None):
    await asyncio.sleep(0)
    return value


async def fail(error, *held):
    await asyncio.sleep(0)
    raise error


def test_the_loop_starts_on_first_use_and_ends_with_the_runtime(layout):
    made = []
    rt = layout(loop_factory=lambda: made.append(asyncio.new_event_loop()) or made[-1])
    assert not made
    loop, thread = io(lambda: (asyncio.get_running_loop(), threading.current_thread())).join()
    assert ([loop], thread.name) == (made, "fastq-io-0")
    rt.shutdown()
    assert loop.is_closed() and not thread.is_alive()


def test_a_loop_that_cannot_be_made_refuses_the_spawn_and_is_tried_again(layout):
    attempts = iter([throw, asyncio.new_event_loop])
    layout(loop_factory=lambda: next(attempts)())
    with pytest.raises(Boom):
        io(echo())
    assert io(echo(1)).join() == 1


def test_every_kind_of_work(rt):
    pollable = Manual()
    tasks = [io(echo(0)), io(echo, 1), io(abs, -2), io(pollable), io(fastq.spawn(int, "4")), io(fastq.sleep(0.001))]
    pollable.finish(3)
    assert fastq.join(*tasks) == [0, 1, 2, 3, 4, None]


def test_a_task_is_both_an_asyncio_task_and_a_fastq_task(rt):
    async def look():
        async with asyncio.timeout(PATIENCE):
            return asyncio.current_task().get_name(), fastq.current_task(), fastq.current_runtime()

    task = io(look, name="looker")
    assert task.join() == ("looker", task, rt)


def test_children_do_not_inherit_the_queue(rt):
    async def parent():
        return await fastq.spawn(thread_name)

    assert io(parent()).join() == "fastq-cpu-0"


def test_aiohttp_server_and_client_with_handlers_on_the_cpu_queue(rt):
    async def square(request):
        return web.json_response(await fastq.spawn(pow, int(request.query["n"]), 2))

    async def ask(session, url):
        async with session.get(url) as response:
            return await response.json()

    async def main():
        app = web.Application()
        app.router.add_get("/", square)
        async with test_utils.TestServer(app, host="127.0.0.1") as server, aiohttp.ClientSession() as session:
            return await fastq.gather(*(io(ask, session, server.make_url(f"/?n={n}")) for n in range(20)))

    assert io(main()).join() == [n * n for n in range(20)]


def test_loops_take_turns_and_a_child_stays_on_its_parents(layout):
    async def family():
        return {thread_name(), *await fastq.gather(*(io(thread_name) for _ in range(4)))}

    rt = layout(workers=2)
    assert [io(family()).join() for _ in range(4)] == [{"fastq-io-0"}, {"fastq-io-1"}] * 2
    assert rt.stats()["io"].workers == 2


def test_tasks_from_many_threads_all_start_in_order(rt):
    def produce():
        order = []
        fastq.join(*[rt.spawn(order.append, n, queue="io") for n in range(1000)])
        return order

    assert in_threads(produce, produce, produce) == [list(range(1000))] * 3


def test_each_task_has_its_own_copy_of_the_context(rt):
    async def swap(new):
        old = request_id.get()
        request_id.set(new)
        await asyncio.sleep(0)
        return old, request_id.get()

    def spawn(n):
        request_id.set(n)
        return io(swap(-n))

    tasks = [contextvars.copy_context().run(spawn, n) for n in (1, 2)]
    assert fastq.join(*tasks, io(request_id.get)) == [(1, -1), (2, -2), None]


@pytest.mark.parametrize("error", [Boom, SystemExit, KeyboardInterrupt, GeneratorExit])
@pytest.mark.parametrize("work", [fail, throw])
def test_no_error_hurts_the_loop(rt, work, error):
    caught = io(work, error).exception()
    assert type(caught) is error
    assert traceback.extract_tb(caught.__traceback__)[-1].name == work.__name__
    assert io(echo(1)).join() == 1


@pytest.mark.parametrize("work", [fail, throw])
def test_stop_iteration_arrives_as_a_runtime_error(rt, work):
    error = io(work, StopIteration).exception()
    assert (type(error), type(error.__cause__)) == (RuntimeError, StopIteration)


def test_the_loop_survives_being_stopped(rt, log):
    io(lambda: asyncio.get_running_loop().stop()).join()
    io(lambda: asyncio.get_running_loop().call_soon(throw, SystemExit)).join()
    assert log.take().exc_info[0] is SystemExit
    assert io(echo(1)).join() == 1


@pytest.mark.parametrize("work", [fail, throw])
def test_an_unseen_failure_is_logged_when_its_handle_goes(rt, log, work):
    gc.disable()
    try:
        io(work, Boom)
        assert log.take().exc_info[0] is Boom
    finally:
        gc.enable()


def test_a_finished_task_frees_its_argument_and_the_handle_its_result(rt):
    async def replace(_):
        return Token()

    argument = Token()
    task, argument = io(replace, argument), weakref.ref(argument)
    result = weakref.ref(task.join())
    eventually(lambda: argument() is None)
    del task
    eventually(lambda: result() is None)


def test_blocking_on_the_loop_is_an_error(rt, gate):
    with pytest.raises(RuntimeError, match="queue's own thread"):
        io(gate.occupy().join).join()


def test_cancelled_before_it_starts_it_never_runs(rt, gate):
    ran = []
    gate.occupy(queue="io")
    tasks = [io(ran.append, 1), io(echo())]
    assert [task.cancel() and task.cancelled() for task in tasks] == [True, True]
    gate.open()
    assert io(ran.copy).join() == []


def test_a_task_factory_is_used_and_may_cancel_before_the_first_step(rt):
    def factory(loop, coroutine, **options):
        runner = asyncio.Task(coroutine, loop=loop, context=options.get("context"))
        runner.cancel()
        loop.set_task_factory(None)
        return runner

    io(lambda: asyncio.get_running_loop().set_task_factory(factory)).join()
    with pytest.raises(fastq.TaskCancelled):
        io(echo()).join(PATIENCE)


@pytest.mark.parametrize("sleep", [asyncio.sleep, fastq.sleep])
def test_each_cancel_is_thrown_once_and_clean_up_may_await(rt, sleep):
    waiting = [threading.Event(), threading.Event()]

    async def stubborn():
        caught = 0
        for event in waiting:
            try:
                event.set()
                await sleep(3600)
            except asyncio.CancelledError:
                caught += await echo(1)
        return caught

    task = io(stubborn())
    for event in waiting:
        wait(event)
        assert task.cancel()
    assert task.join(PATIENCE) == 2


@pytest.mark.parametrize(("outer", "inner"), [("io", "cpu"), ("cpu", "io"), ("io", "io")])
def test_cancellation_passes_between_queues(rt, outer, inner):
    started, ended = threading.Event(), threading.Event()

    async def parent():
        await fastq.spawn(forever(started, ended), queue=inner)

    task = fastq.spawn(parent(), queue=outer)
    wait(started)
    task.cancel()
    wait(ended)
    eventually(task.cancelled)


def test_a_running_call_can_poll_for_cancellation_and_its_result_stands(rt, gate):
    def poll():
        gate()
        with pytest.raises(asyncio.CancelledError):
            fastq.check_cancelled()
        return "noticed"

    task = io(poll)
    gate.reached()
    task.cancel()
    gate.open()
    assert task.join() == "noticed"


def test_map_and_executor_work_on_the_queue(rt):
    assert list(fastq.map(echo, range(300), queue="io")) == list(range(300))
    with rt.executor(queue="io") as executor:
        assert executor.submit(thread_name).result() == "fastq-io-0"


def test_stats_and_dump(rt):
    started = threading.Event()
    waiting = io(forever(started), name="waiter")
    wait(started)
    fastq.try_join(io(echo()), io(throw))
    assert "waiter" in rt.dump() and "support.py" in rt.dump()
    waiting.cancel()
    fastq.try_join(waiting)
    stats = rt.stats()["io"]
    assert (stats.queued, stats.running, stats.completed, stats.failed, stats.cancelled) == (0, 0, 1, 1, 1)


def test_trace_records_each_step_and_changes_nothing(rt, tmp_path):
    started = threading.Event()
    with fastq.trace(tmp_path / "run.json"):
        assert io(echo(1), name="two steps").join() == 1
        cancelled = io(forever(started))
        wait(started)
        cancelled.cancel()
        errors = [type(result.error) for result in fastq.try_join(cancelled, io(fail(Boom)), io(throw))]
    assert errors == [fastq.TaskCancelled, Boom, Boom]
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert sum(event["name"] == "two steps" for event in events) == 2


def test_shutdown_waits_for_tasks_then_cancels_the_background_and_tidies_the_loop(rt):
    ended, kept = [], []

    async def endless(name):
        try:
            await asyncio.sleep(3600)
        finally:
            ended.append(await echo(name))

    async def generator():
        try:
            yield
        finally:
            ended.append(await echo("generator"))

    async def main():
        kept.extend([generator(), asyncio.create_task(endless("stray"))])
        await anext(kept[0])
        await asyncio.sleep(0.01)
        ended.append(await io(awaiting(echo("foreground"))))

    io(endless("detached")).detach()
    io(main())
    rt.shutdown()
    assert ended == ["foreground", "detached", "stray", "generator"]


def test_shutdown_times_out_on_a_stuck_loop_and_can_be_repeated(rt, gate):
    io(lambda: asyncio.get_running_loop().call_soon(gate)).join()
    gate.reached()
    with pytest.raises(TimeoutError):
        rt.shutdown(timeout=0.05)
    gate.open()
    rt.shutdown()
    with pytest.raises(RuntimeError):
        rt.spawn(echo(), queue="io")
