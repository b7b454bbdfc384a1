import asyncio
import contextvars
import gc
import io
import itertools
import operator
import threading
import time
import weakref

import pytest
from support import PATIENCE, Boom, Token, eventually, forever, in_threads, thread_name, throw, wait

import fastq
from fastq._api.window import Window

DEFAULT_WINDOW_CAP = 4096


@pytest.fixture(params=["for", "for on a worker", "async for", "async for in asyncio"])
def consume(request, rt):
    """`consume(results, body)` loops in each of the ways. It gives the items, and breaks once `body(item)` is true."""

    def plain(results, body):
        seen = []
        for item in results:
            seen.append(item)
            if body(item):
                break
        return seen

    async def awaited(results, body):
        seen = []
        async for item in results:
            seen.append(item)
            if body(item):
                break
        return seen

    loop = {
        "for": plain,
        "for on a worker": lambda *args: fastq.spawn(plain, *args).join(PATIENCE),
        "async for": lambda *args: fastq.spawn(awaited(*args)).join(PATIENCE),
        "async for in asyncio": lambda *args: asyncio.run(awaited(*args)),
    }[request.param]
    return lambda results, body=lambda _: False: loop(results, body)


class Source:
    """An endless input that counts what is pulled from it."""

    pulled = 0

    def __iter__(self):
        for item in itertools.count():
            self.pulled += 1
            yield item


async def negate_later(item):
    await fastq.yield_now()
    return -item


@pytest.mark.parametrize("count", [0, 1, 20_000])
@pytest.mark.parametrize("ordered", [True, False])
def test_it_gives_what_the_built_in_gives(consume, count, ordered):
    results = consume(fastq.map(abs, range(count), ordered=ordered))
    assert (results if ordered else sorted(results)) == list(range(count))


def test_several_inputs_stop_at_the_shortest_and_tuples_stay_whole(consume):
    assert consume(fastq.map(pow, range(99), itertools.repeat(2))) == [n * n for n in range(99)]
    items = [(), (1, 2), None, StopIteration(1)]
    assert consume(fastq.map(lambda item: item, items)) == items


@pytest.mark.parametrize("queue", [None, "blocking", "io"])
@pytest.mark.parametrize("fn", [negate_later, lambda item: negate_later(item)], ids=["async def", "lambda"])
def test_fn_may_be_a_coroutine_function(consume, fn, queue):
    assert consume(fastq.map(fn, range(200), queue=queue)) == [-item for item in range(200)]


def test_coroutines_run_side_by_side_up_to_the_window(solo):
    arrived, everyone = [], fastq.Event()

    async def meet(item):
        arrived.append(item)
        if len(arrived) == 50:
            everyone.set()
        async with fastq.timeout(PATIENCE / 4):
            return await everyone.wait()

    assert list(fastq.map(meet, range(50), window=50)) == [True] * 50


def test_async_for_takes_async_inputs(rt, run):
    async def numbers():
        for item in range(100):
            await asyncio.sleep(0)
            yield item
        raise Boom

    async def main():
        seen = []
        with pytest.raises(Boom):
            async for item in fastq.map(pow, numbers(), itertools.repeat(2)):
                seen.append(item)
        return seen

    assert run(main()) == [n * n for n in range(100)]


@pytest.mark.parametrize("through", ["directly", "zipped", "another map"])
def test_async_for_never_blocks_on_an_input_that_has_both_forms(rt, through):
    channel = fastq.Channel()

    def feed():
        channel.send_nowait(-1)
        channel.close()

    async def main():
        asyncio.get_running_loop().call_later(0.001, feed)
        source = fastq.map(int, channel) if through == "another map" else channel
        inputs = [source, [None]] if through == "zipped" else [source]
        return [item async for item in fastq.map(lambda item, *_: -item, *inputs)]

    assert fastq.spawn(main(), queue="io").join(PATIENCE) == [1]  # where a blocking read would raise


def test_plain_for_refuses_an_async_input(rt):
    async def numbers():
        yield 1

    with pytest.raises(TypeError):
        list(fastq.map(abs, numbers()))


def test_it_has_a_length_when_its_inputs_do(rt):
    from tqdm import tqdm

    sized, unsized = fastq.map(pow, range(9), [2] * 7), fastq.map(abs, iter(range(3)))
    assert len(sized) == 7
    with pytest.raises(TypeError):
        len(unsized)
    assert unsized and list(unsized) == [0, 1, 2]
    assert sum(tqdm(sized, file=(bar := io.StringIO()))) == 91
    assert "7/7" in bar.getvalue()


def test_the_input_is_read_on_the_consumers_thread(rt):
    names = (thread_name() for _ in range(5000))
    assert set(fastq.map(str, names)) == {thread_name()}


def test_items_from_a_slow_input_start_without_waiting_for_more(rt):
    def source():
        for _ in range(3):
            time.sleep(0.005)
            yield (started := threading.Event())
            assert started.wait(PATIENCE / 4)

    assert len(list(fastq.map(threading.Event.set, source(), window=64))) == 3


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("window", [1, 4, 100, None])
def test_an_endless_input_is_never_read_past_the_window(consume, window, ordered):
    source, yielded = Source(), itertools.count(1)

    def check(_item):
        count = next(yielded)
        assert source.pulled - count <= (window or DEFAULT_WINDOW_CAP)
        return count == (300 if window else 20_000)

    consume(fastq.map(abs, source, window=window, ordered=ordered), check)


def test_the_default_window_starts_at_two_items_a_worker(runtime):
    runtime(queues=[fastq.Queue("three", workers=3)])
    source = Source()

    def work(item):
        eventually(lambda: source.pulled >= 6)  # an early result would end the reading if the input seemed slow
        return item

    assert next(fastq.map(work, source)) == 0
    assert 6 <= source.pulled <= 6 + 1


def test_no_input_is_read_while_more_is_ahead_than_a_shrunken_window(rt):
    source = iter(range(1000))
    results = fastq.map(lambda item: forever() if item > 1 else None, source, window=64)
    next(results)
    results._window.size, unread = 4, operator.length_hint(source)

    async def main():
        with pytest.raises(TimeoutError):
            async with fastq.timeout(0.01):
                async for _ in results:
                    pass

    in_threads(lambda: fastq.block_on(main()))
    assert operator.length_hint(source) == unread


@pytest.mark.parametrize("delay", [0, 0.002], ids=["instant", "slow"])
def test_large_results_do_not_pile_up_before_a_slow_consumer(rt, delay):
    alive, most = weakref.WeakSet(), 0

    def produce(_item):
        if delay:
            time.sleep(delay)
        alive.add(result := Token())
        result.payload = bytes(2 << 20)
        return result

    for _ in fastq.map(produce, range(150)):
        time.sleep(0.001)
        most = max(most, len(alive))
    assert most <= 32


def test_items_that_have_been_yielded_are_not_kept(rt):
    results = fastq.map(lambda item: item, (Token() for _ in itertools.count()), window=8)
    watches = [weakref.ref(item) for item in itertools.islice(results, 100)]
    eventually(lambda: not any(watch() for watch in watches[:-8]))


def test_unordered_results_overtake_a_slow_item(rt, gate):
    results = fastq.map(lambda item: item or gate(0), range(500), ordered=False)
    assert sorted(itertools.islice(results, 499)) == list(range(1, 500))
    gate.open()
    assert list(results) == [0]


def test_items_that_turn_slow_are_still_shared(runtime):
    runtime(queues=[fastq.Queue("pair", workers=2)])
    meeting = threading.Barrier(2, timeout=PATIENCE)
    results = fastq.map(lambda item: 30_000 <= item < 30_004 and meeting.wait() + 1, range(31_000))
    assert sum(results) == 6


def test_high_is_served_between_items(runtime):
    runtime(queues=[fastq.Queue("high", workers=1, steals_from=["low"]), fastq.Queue("low", workers=0)])
    order = []

    def work(item):
        order.append(item)
        if item == 20_000:
            fastq.spawn(order.append, "urgent", priority=fastq.HIGH)
        if 20_000 <= item < 20_005:
            time.sleep(0.001)

    assert len(list(fastq.map(work, range(25_000)))) == 25_000
    assert order.index("urgent") - order.index(20_000) <= 2


def test_priority_queue_and_context_reach_the_items(runtime):
    runtime(high=1, low=1, stealing=False)
    user = contextvars.ContextVar("user")
    user.set("ada")
    for options, queue in ({}, "low"), ({"priority": fastq.HIGH}, "high"), ({"queue": "blocking"}, "blocking"):
        seen = set(fastq.map(lambda _: (thread_name().split("-")[1], user.get()), range(20), **options))
        assert seen == {(queue, "ada")}
    assert len(list(fastq.map(user.set, range(20)))) == 20 and user.get() == "ada"


def test_maps_nest_on_a_lone_worker(solo):
    assert list(fastq.map(lambda n: sum(fastq.map(abs, range(n))), range(30))) == [sum(range(n)) for n in range(30)]


@pytest.mark.parametrize("place", [0, 3, 9000])
@pytest.mark.parametrize("culprit", ["fn", "async fn", "input"])
def test_an_error_is_raised_at_its_place_and_ends_the_map(consume, place, culprit):
    def check(item):
        return item if item < place else throw(Boom(item))

    async def check_later(item):
        return check(item)

    items, seen = itertools.count(), []
    fn, items = {"fn": (check, items), "async fn": (check_later, items), "input": (abs, map(check, items))}[culprit]
    results = fastq.map(fn, items)
    with pytest.raises(Boom, match=f"^{place}$"):
        consume(results, seen.append)
    assert seen == list(range(place))
    assert consume(results) == []


@pytest.mark.parametrize("error", [StopIteration, StopAsyncIteration, SystemExit])
def test_no_exception_passes_for_the_end(consume, error):
    with pytest.raises((RuntimeError, error)):
        consume(fastq.map(lambda item: item < 3 or throw(error), range(9)))


@pytest.mark.parametrize("how", ["close", "drop", "error"])
def test_stopping_cancels_the_rest(solo, gate, how):
    ran = []

    def work(item):
        ran.append(item)
        if item == 1 and how == "error":
            raise Boom
        return gate() if item == 2 else item

    results = fastq.map(work, range(100), window=50)
    assert next(results) == 0
    if how == "error":
        with pytest.raises(Boom):
            next(results)
    else:
        next(results)
        gate.reached()
        if how == "close":
            results.close()
            assert list(results) == []
        del results
    started = len(ran)  # not always the first few: a chunk that has used up its time slice goes behind the others
    gate.open()
    solo.shutdown(timeout=PATIENCE)
    assert len(ran) <= started + 1


def test_close_from_another_thread_ends_the_loop(rt, gate):
    def source():
        yield 1
        in_threads(results.close)  # the worst moment: the consumer is about to wait
        yield 2

    results = fastq.map(gate, source())
    assert in_threads(lambda: list(results)) == [[]]


def test_cancelling_the_consumer_cancels_coroutines_and_running_calls(rt):
    started, ended = [threading.Event(), threading.Event()], [threading.Event(), threading.Event()]

    def poll():
        started[1].set()
        try:
            eventually(fastq.check_cancelled)
        except asyncio.CancelledError:
            ended[1].set()
            raise

    async def main():
        async for _ in fastq.map(lambda call: call(), [lambda: forever(started[0], ended[0]), poll]):
            pass

    consumer = fastq.spawn(main())
    for event in started:
        wait(event)
    consumer.cancel()
    for event in ended:
        wait(event)


def test_a_map_whose_runtime_was_shut_down_raises(runtime):
    rt = runtime(high=1, low=1)
    results = fastq.map(abs, itertools.count())
    next(results)
    rt.shutdown(cancel=True, timeout=PATIENCE)
    with pytest.raises((RuntimeError, fastq.TaskCancelled)):
        list(results)


def test_it_does_nothing_until_iterated_and_warns_if_it_never_is(rt):
    source = Source()
    fastq.map(abs, source).close()
    with pytest.warns(RuntimeWarning, match="never iterated"):
        fastq.map(abs, source)
    assert source.pulled == 0


@pytest.mark.parametrize(
    ("args", "options", "error"),
    [
        ((abs,), {}, TypeError),
        ((3, [1]), {}, TypeError),
        ((abs, 3), {}, TypeError),
        ((abs, [1]), {"window": 0}, ValueError),
        ((abs, [1]), {"window": 1.5}, TypeError),
        ((abs, [1]), {"queue": "missing"}, ValueError),
        ((abs, [1]), {"queue": "low", "priority": fastq.HIGH}, (TypeError, ValueError)),
    ],
)
def test_bad_arguments(rt, args, options, error):
    with pytest.raises(error):
        list(fastq.map(*args, **options))


def test_an_unordered_map_ends_when_the_first_item_of_its_last_batch_comes_last(rt, gate):
    results = fastq.map(lambda n: gate(n) if n == 0 else n, range(4), ordered=False, window=64)
    assert sorted(next(results) for _ in range(3)) == [1, 2, 3]
    gate.open()
    assert list(results) == [0]


def test_the_default_window_widens_behind_stragglers():
    window = Window(None, 2, remote=False)
    sizes = []
    for _ in range(7):
        window.restart(asked_at := time.monotonic() - 1)
        window.record(window.size, asked_at)  # a whole window at once, after a long wait
        sizes.append(window.size)
    assert sizes == [8, 16, 32, 64, 128, 128, 128]


def test_a_failure_that_was_raised_leaves_nothing_behind(rt):
    def fail():
        items = [Token()]
        with pytest.raises(Boom):
            list(fastq.map(lambda _: throw(), items))
        return weakref.ref(items[0])

    item = fail()
    eventually(lambda: gc.collect() >= 0 and item() is None)


def test_a_hiccup_does_not_widen_the_window_of_a_slow_consumer():
    window, now = Window(None, 2, remote=False), time.monotonic()
    window.handed, window.handed_at = 4, now - 100  # it took 99 s over the last window
    window.record(4, now - 1)
    assert window.size == 4
