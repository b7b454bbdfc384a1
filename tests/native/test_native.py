import asyncio
import contextlib
import ctypes
import gc
import weakref
from array import array

import pytest
from support import PATIENCE, eventually, in_threads, thread_name

import fastq
from fastq import native

ARRIVED, OPEN, DONE = range(3)
CALL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
RANGE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
MANY = 100_000


def zeros(count=3):
    return array("q", bytes(8 * count))


def address(capsule):
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name(capsule))


def from_cython(kernels):
    return kernels.increment, kernels.mark, kernels.wrong


def from_ctypes(kernels):
    wrong = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)
    return CALL(address(kernels.increment)), RANGE(address(kernels.mark)), wrong(address(kernels.wrong))


def from_cffi(kernels):
    ffi = pytest.importorskip("cffi").FFI()
    types = "int(*)(void *)", "int(*)(int64_t, int64_t, void *)", "int(*)(int, int, void *)"
    return [ffi.cast(type_, address(capsule)) for type_, capsule in zip(types, from_cython(kernels), strict=True)]


def from_numba(_kernels):
    numba = pytest.importorskip("numba")

    @numba.cfunc("intc(CPointer(int64))")
    def increment(cells):
        cells[0] += 1
        return 0

    @numba.cfunc("intc(int64, int64, voidptr)")
    def mark(start, stop, data):
        cells = numba.carray(data, stop, numba.int64)
        for index in range(start, stop):
            cells[index] += 1
        return 0

    return increment, mark, numba.cfunc("float64(float64)")(lambda value: value)


@pytest.fixture(scope="module", params=[from_cython, from_ctypes, from_cffi, from_numba])
def toolchain(request, kernels):
    """A kernel for spawn, one for parallel_for, and one that fits neither."""
    return request.param(kernels)


def test_kernels_from_each_toolchain_run(rt, toolchain):
    increment, mark, _ = toolchain
    cells = zeros(MANY)
    assert native.parallel_for(mark, MANY, cells).join(PATIENCE) is None
    assert native.spawn(increment, cells).join(PATIENCE) is None
    assert cells.tolist() == [2] + [1] * (MANY - 1)


def test_a_signature_that_is_declared_and_wrong_is_refused(rt, toolchain):
    increment, mark, wrong = toolchain
    for fn in mark, wrong:
        with pytest.raises(TypeError):
            native.spawn(fn, zeros())
    for fn in increment, wrong:
        with pytest.raises(TypeError):
            native.parallel_for(fn, 1, zeros())


def test_a_library_function_with_no_declared_signature_is_trusted(rt):
    with pytest.raises(native.NativeError) as caught:
        native.spawn(ctypes.CDLL(None).atoi, b"42\0").join(PATIENCE)
    assert caught.value.code == 42


@pytest.mark.parametrize("fn", [print, lambda data: 0, 12345, None, CALL()], ids=lambda fn: type(fn).__name__)
def test_what_is_not_a_c_function_is_refused(rt, fn):
    with pytest.raises((TypeError, ValueError)):
        native.spawn(fn)


def test_bad_data_and_counts_are_refused(rt, kernels):
    for data in "text", memoryview(zeros(8))[::2]:
        with pytest.raises((TypeError, ValueError, BufferError)):
            native.spawn(kernels.increment, data)
    for count, error in (-1, ValueError), (1.5, TypeError), (1 << 63, (OverflowError, ValueError)):
        with pytest.raises(error):
            native.parallel_for(kernels.mark, count, zeros())


@pytest.mark.parametrize(("data", "code"), [(None, -7), (array("q", [-1]).tobytes(), -1), (array("q", [3]), 3)])
def test_a_non_zero_return_fails_the_task(rt, kernels, data, code):
    error = native.spawn(kernels.first_cell, data).exception(PATIENCE)
    assert isinstance(error, native.NativeError) and error.code == code


def test_a_failure_that_nobody_sees_is_logged(rt, kernels, log):
    native.spawn(kernels.first_cell)
    assert log.take().exc_info[0] is native.NativeError


@pytest.mark.parametrize("count", [0, 1, 2, 3, 63, 1009])
def test_each_index_is_covered_once(rt, kernels, count):
    cells = zeros(count + 1)
    fastq.join(*[native.parallel_for(kernels.mark, count, cells) for _ in range(100)])
    assert cells.tolist() == [100] * count + [0]


def test_the_largest_range_does_not_overflow(rt, kernels):
    cells = array("q", [0, 1, 0])
    native.parallel_for(kernels.gated_range, (1 << 63) - 1, cells).join(PATIENCE)
    assert cells[DONE] == (1 << 63) - 1


def test_a_range_is_shared_by_all_workers(rt, kernels):
    task = native.parallel_for(kernels.gated_range, MANY, cells := zeros())
    eventually(lambda: cells[ARRIVED] == 3)
    cells[OPEN] = 1
    task.join(PATIENCE)
    assert cells[DONE] == MANY


@pytest.mark.parametrize(("ending", "error"), [("failure", native.NativeError), ("cancel", fastq.TaskCancelled)])
def test_the_remaining_ranges_are_skipped(rt, kernels, ending, error):
    task = native.parallel_for(kernels.gated_range, MANY, cells := zeros())
    eventually(lambda: cells[ARRIVED] == 3)
    if ending == "cancel":
        assert task.cancel()
    assert not task.done(), "its kernels are still using the buffer"
    cells[OPEN] = 1 if ending == "cancel" else 2
    with pytest.raises(error):
        task.join(PATIENCE)
    assert cells[ARRIVED] == 3 and cells[DONE] < MANY


def test_high_is_served_between_pieces(runtime, kernels):
    runtime(queues=[fastq.Queue("high", workers=1, steals_from=["low"]), fastq.Queue("low", workers=0)])
    task = native.parallel_for(kernels.gated_range, MANY, cells := zeros())
    eventually(lambda: cells[ARRIVED])
    urgent = fastq.spawn(lambda: cells[ARRIVED], priority=fastq.HIGH)
    cells[OPEN] = 1
    assert urgent.join(PATIENCE) == 1
    task.join(PATIENCE)
    assert cells[DONE] == MANY


def test_a_task_cancelled_before_it_starts_never_runs(solo, gate, kernels):
    gate.occupy()
    cells = zeros()
    tasks = [native.spawn(kernels.increment, cells), native.parallel_for(kernels.mark, 3, cells)]
    assert all(task.cancel() for task in tasks)
    gate.open()
    assert not any(outcome.ok for outcome in fastq.try_join(*tasks))
    solo.shutdown(timeout=PATIENCE)
    assert not any(cells)


@pytest.mark.parametrize("kind", ["spawn", "parallel_for"])
def test_a_run_finishes_while_another_thread_holds_the_gil(rt, kernels, kind):
    cells = zeros()
    if kind == "spawn":
        tasks = [native.spawn(kernels.gated, cells) for _ in range(2000)]
    else:
        tasks = [native.parallel_for(kernels.gated_range, 100, cells) for _ in range(20)]
    eventually(lambda: cells[ARRIVED] == 3)
    assert kernels.open_and_hold_the_gil(cells.buffer_info()[0], 2000)
    assert not any(fastq.join(*tasks))


def test_the_buffer_is_pinned_until_the_task_ends(rt, kernels):
    def can_resize():
        with contextlib.suppress(BufferError):
            cells.append(0)
            return True

    task = native.spawn(kernels.gated, cells := zeros())
    assert not can_resize()
    cells[OPEN] = 1
    task.join(PATIENCE)
    assert can_resize()


def test_a_dropped_task_keeps_its_function_and_buffer_until_it_ends(solo, gate):
    gate.occupy()
    seen = []
    fn, cells = CALL(lambda data: seen.append(ctypes.c_int64.from_address(data).value) or 0), array("q", [9])
    watches = weakref.ref(fn), weakref.ref(cells)
    native.spawn(fn, cells)
    del fn, cells
    gc.collect()
    assert all(watch() for watch in watches)
    gate.open()
    eventually(lambda: not any(watch() for watch in watches))
    assert seen == [9]


def test_they_take_the_usual_queues(runtime):
    runtime(high=1, low=1, stealing=False)
    names = []
    call, ranged = CALL(lambda _: names.append(thread_name()) or 0), RANGE(lambda *_: names.append(thread_name()) or 0)
    for options in {}, {"priority": fastq.HIGH}, {"queue": "blocking"}:
        fastq.join(native.spawn(call, **options), native.parallel_for(ranged, 1, **options))
    assert [name.split("-")[1] for name in names] == ["low", "low", "high", "high", "blocking", "blocking"]
    for queue in "io", "process":
        with pytest.raises((TypeError, ValueError)):
            native.spawn(call, queue=queue)


def test_every_way_to_wait(solo, kernels):
    cells, called = zeros(), fastq.Event()

    def start():
        return native.parallel_for(kernels.mark, 3, cells)

    async def awaited():
        await start()
        await fastq.gather(start(), start())

    fastq.spawn(awaited()).join(PATIENCE)
    asyncio.run(awaited())
    fastq.spawn(lambda: start().join()).join(PATIENCE)
    start().add_done_callback(lambda _: called.set())
    assert called.wait_blocking(PATIENCE)
    start()
    solo.shutdown(timeout=PATIENCE)
    assert cells.tolist() == [9] * 3


def test_native_and_python_tasks_from_many_threads(rt, kernels):
    cells = zeros(50)

    async def client():
        for _ in range(300):
            doomed = native.parallel_for(kernels.mark, 50, zeros(50))
            tasks = native.spawn(kernels.increment, cells), native.parallel_for(kernels.mark, 50, cells)
            doomed.cancel()
            await fastq.gather(*tasks, fastq.spawn(int))

    def blocking_client():
        with fastq.Runtime(high=1, low=1):
            fastq.block_on(client())

    in_threads(blocking_client, *(fastq.spawn(client()).join for _ in range(3)))
    assert cells.tolist() == [2400] + [1200] * 49


def test_a_failure_that_was_raised_leaves_nothing_behind(rt, kernels):
    def fail():
        data = array("q", [3])
        task = native.spawn(kernels.first_cell, data)
        with contextlib.suppress(native.NativeError):
            task.join()
        return weakref.ref(data)

    data = fail()
    eventually(lambda: gc.collect() >= 0 and data() is None)


@pytest.mark.parametrize("kernel", ["raises", "raises_and_returns_0", "raises_in_range"])
def test_a_cython_kernels_exception_fails_its_own_task_and_no_other(rt, kernels, kernel):
    fn = getattr(kernels, kernel)
    for _ in range(50):
        task = native.parallel_for(fn, 1000) if "range" in kernel else native.spawn(fn)
        with pytest.raises(KeyError, match="from the kernel"):
            task.join(PATIENCE)
        assert fastq.join(*[fastq.spawn(abs, -1) for _ in range(5)]) == [1] * 5


def test_an_ndpointer_counts_as_a_pointer(rt, kernels):
    numpy = pytest.importorskip("numpy")
    cells = numpy.zeros(1, "int64")
    kind = ctypes.CFUNCTYPE(ctypes.c_int, numpy.ctypeslib.ndpointer("int64", flags="C"))
    native.spawn(kind(address(kernels.increment)), cells).join(PATIENCE)
    assert cells[0] == 1
