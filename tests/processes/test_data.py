"""Large data: it arrives as after pickling, is sent once, and its memory is given back."""

import itertools
import os
import pickle
import subprocess
import sys
import textwrap
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from stress.process_soak import shared_bytes
from support import PATIENCE, eventually

import fastq
from _fastq_worker import platform

MB = 1_000_000
N = 100_000  # numbers that make a large buffer


def same(value):
    return value


def workers():
    return [each.pid for each in fastq.current_runtime().stats()["process"].processes]


def private_bytes(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0])


def read_only(array):
    array.flags.writeable = False
    return array


ARRAYS = {
    "plain": lambda n: np.arange(n, dtype=float),
    "matrix": lambda n: np.arange(n).reshape(-1, 10),
    "slice": lambda n: np.arange(2 * n)[n:],
    "strided": lambda n: np.arange(3 * n).reshape(-1, 30)[::-1, ::3],
    "broadcast": lambda n: np.broadcast_to(np.arange(10), (n // 10, 10)),
    "fortran": lambda n: np.asfortranarray(np.arange(n).reshape(-1, 10)),
    "transposed": lambda n: np.arange(n).reshape(-1, 2, 5).transpose(1, 0, 2),
    "objects": lambda n: np.array([{"n": 1}, None] * (n // 2), object),
    "structured": lambda n: np.array([(1, 2.5, "x")] * n, [("a", "i1"), ("b", ">f8"), ("c", "U3")]),
    "big-endian": lambda n: np.arange(n, dtype=">i4"),
    "times": lambda n: np.arange(2 * n).astype("M8[s]")[::2],
    "masked": lambda n: np.ma.masked_less(np.arange(n), 5),
    "empty": lambda n: np.empty((0, n)),
    "no axes": lambda n: np.array(float(n)),
    "read-only": lambda n: read_only(np.arange(n)),
}


def test_arrays_arrive_as_after_pickling(pool):
    far = pool(1)

    def describe(array):
        strides = array.size and array.strides
        return type(array), array.dtype, array.shape, array.flags.writeable, strides, array.tolist()

    for name, make in ARRAYS.items():
        for array in make(20), make(N):
            expected = describe(pickle.loads(pickle.dumps(array, 5)))
            assert far(describe, array).join() == expected, name
            assert far(lambda array=array: describe(array)).join() == expected, name
            assert describe(far(same, array).join()) == expected, name


def test_other_libraries_data(pool):
    import pandas as pd
    import pyarrow as pa
    from PIL import Image

    far, numbers = pool(1), np.arange(N)
    frame = pd.DataFrame({"n": numbers, "x": numbers / 2, "text": numbers.astype(str), "when": numbers.astype("M8[s]")})
    for value in frame, frame[::2], frame.text.astype("category"), pa.table(frame), pa.table(frame).slice(7):
        assert far(same, value).join().equals(value)
    for value in Image.effect_noise((800, 600), 50), os.urandom(5 * MB), bytearray(os.urandom(MB)), "é" * MB:
        back = far(same, value).join()
        assert back == value and type(back) is type(value)

    def change(frame):
        frame.loc[0, "x"] = -1
        return frame

    (changed := far(change, frame).join()).loc[1, "x"] = -2
    assert (list(frame.x[:2]), list(changed.x[:2])) == ([0, 0.5], [-1, -2])


def test_arguments_are_private_and_current(pool):
    far, array = pool(), np.zeros(N)

    def add_one(array):
        array += 1
        return array.sum()

    assert fastq.join(*[far(add_one, array) for _ in range(20)]) == [N] * 20 and not array.any()
    for place in 0, N // 2 + 1, N - 1:
        array[place] = 1
        assert far(add_one, array).join() == N + array.sum()


@pytest.mark.parametrize("make", [np.zeros, lambda n: [0] * n, bytearray])
@pytest.mark.parametrize("how", ["spawn", "map"])
def test_a_change_is_seen_though_earlier_calls_with_the_object_still_wait(pool, door, make, how):
    far, data = pool(), make(2 * N)

    def last(data, stays):
        return door.stay() if stays else data[-1]

    def items():
        for value in range(1, 6):
            data[-1] = value
            yield data

    held = [far(last, data, stays) for stays in (False, True)]
    eventually(door.pids)
    if how == "spawn":
        assert [far(last, each, False).join() for each in items()] == [1, 2, 3, 4, 5]
    else:
        seen = list(fastq.map(last, items(), [False] * 5, queue="process", window=2))
        assert all(got >= least for got, least in zip(seen, range(1, 6), strict=True))
    door.open()
    fastq.join(*held)


def test_an_argument_with_a_large_pickle_and_an_array_is_never_older_than_its_spawn(pool):
    far, model = pool(), {"weights": np.zeros(N), "words": [str(n) for n in range(N // 3)]}
    tasks = []
    for n in range(300):
        model["weights"][0] = n
        tasks.append(far(lambda model: model["weights"][0], model))
        time.sleep(0.0005)
    assert all(seen >= n for n, seen in enumerate(fastq.join(*tasks)))


def test_what_a_worker_keeps_is_not_recycled(pool):
    far = pool(1)
    far(lambda array: setattr(sys, "kept", array[10:]), np.full(N, 7)).join()
    for value in range(5):
        assert far(same, np.full(N, value)).join()[0] == value
    assert far(lambda: set(sys.kept)).join() == {7}


def test_a_workers_forked_child_keeps_its_data(pool, tmp_path):
    def fork(array):
        if not os.fork():
            while not (tmp_path / "go").exists():
                time.sleep(0.002)
            (tmp_path / "new").write_text(str(array.sum()))
            (tmp_path / "new").rename(tmp_path / "sum")
            os._exit(0)

    far = pool(1)
    far(fork, np.ones(N, int)).join()
    assert far(np.sum, np.zeros(N, int)).join() == 0
    (tmp_path / "go").touch()
    eventually((tmp_path / "sum").exists)
    assert (tmp_path / "sum").read_text() == str(N)


def test_a_fork_loses_no_write_of_another_thread(pool):
    def count(array):
        (adder := threading.Thread(target=lambda: [np.add(array, 1, out=array) for _ in range(100)])).start()
        while adder.is_alive():
            os.waitpid(os.fork() or os._exit(0), 0)
        return set(array)

    assert pool(1)(count, np.zeros(MB, int)).join() == {100}


def test_locations_wrap_round(pool):
    far = pool(1)
    far(abs, 1).join()
    fastq.current_runtime()._inner._queues["process"]._file._serials = itertools.count(2**31 - 5)
    assert [far(lambda array, n=n: array[0] + n, np.full(N, n)).join() for n in range(9)] == list(range(0, 18, 2))


class Counted:
    pickled = 0

    def __reduce__(self):
        Counted.pickled += 1
        return bytes, (bytes(MB),)


@pytest.mark.parametrize("how", ["argument", "keyword", "nested", "capture", "map"])
def test_an_object_of_many_waiting_calls_is_pickled_once(pool, how):
    far, large, gate = pool(), Counted(), threading.Event()
    Counted.pickled = 0

    class Slow:
        def __reduce__(self):
            return int, (gate.wait(PATIENCE),)

    def size(value):
        return len(value["x"][0] if type(value) is dict else value)

    calls = {
        "argument": lambda: far(size, large),
        "keyword": lambda: far(partial(size, value=large)),
        "nested": lambda: far(size, {"x": [large]}),
        "capture": lambda: far(lambda: size(large)),
    }
    if how == "map":
        assert list(fastq.map(size, [large] * 200, queue="process", window=200)) == [MB] * 200
    else:
        far(abs, Slow())  # until all have been spawned
        tasks = [calls[how]() for _ in range(200)]
        gate.set()
        assert fastq.join(*tasks) == [MB] * 200
    assert Counted.pickled <= (5 if how == "map" else 2)  # a map reads its input in parts, between which it may change


def test_repeated_arguments_stay_separate_copies_with_their_aliases(pool):
    far, rows = pool(), [[n] for n in range(N // 2)]
    other = rows[::-1]

    def check(rows, again):
        rows[1].append(0)
        return rows is again and len(rows[1]) == 2

    def is_shared(rows, part):
        return part is rows[0] or part[-1] is rows[0]

    assert all(fastq.join(*[far(check, rows, rows) for _ in range(6)]))
    assert all(fastq.join(*[far(is_shared, rows, part) for part in (rows[0], other) * 4]))


def test_a_captured_array_is_in_memory_once_and_keeps_a_workers_changes(pool):
    far, table = pool(), np.ones(10 * MB)
    fastq.join(far(np.sum, 1), far(np.sum, 1))
    before = shared_bytes()
    assert set(fastq.map(lambda _: table.sum(), range(20), queue="process")) == {10 * MB}
    assert 80 * MB <= shared_bytes() - before < 90 * MB and max(map(private_bytes, workers())) < 70 * MB

    far, view = pool(1), table[: 2 * N : 2]

    def bump():
        view[0] += 1
        return view[0]

    assert [far(bump).join() for _ in range(3)] == [2, 3, 4] and table[0] == 1
    view[5] = 0
    assert far(bump).join() == 2


def test_share(pool):
    far, value = pool(1), {"small": np.arange(3), "large": np.arange(N), "counted": Counted()}
    shared, Counted.pickled = fastq.share(value), 0
    assert shared.value is value is fastq.spawn(lambda: shared.value).join()
    copies = {far(lambda each: id(each.value), shared).join(), far(lambda: id(shared.value)).join()}
    assert len(copies) == 1 and Counted.pickled == 1
    assert far(lambda: [shared.value[name].flags.writeable for name in ("small", "large")]).join() == [False, False]
    parts = far(lambda: [shared.value["small"][1:], shared.value["large"][1:]]).join()
    assert [(part[0], part.flags.writeable) for part in parts] == [(1, True)] * 2
    assert far(same, shared).join() is shared and value["large"].flags.writeable
    assert isinstance(far(os._exit, 1).exception(), fastq.WorkerDied)
    assert far(lambda: shared.value["large"][-1]).join() == N - 1 and Counted.pickled == 1
    assert pickle.loads(pickle.dumps(fastq.share([1]))).value == [1]
    with pytest.raises(TypeError, match="lock"):
        far(same, fastq.share(threading.Lock())).join()


def test_share_on_an_executor_queue(runtime):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1) as executor:
        runtime(queues=[fastq.ExecutorQueue("far", executor)])
        shared = fastq.share(np.arange(N))
        assert fastq.spawn(lambda each: each.value[-1] + shared.value[1], shared, queue="far").join() == N


def test_memory_is_given_back_when_the_queue_idles(pool, tmp_path):
    class Copy:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    far = pool(1)
    pid, before = far(os.getpid).join(), shared_bytes()
    shared, table = fastq.share([np.ones(2 * MB), bytes(30 * MB), Copy()]), np.ones(2 * MB)
    far(lambda array, shared=shared, table=table: array + len(shared.value) + table, np.ones(2 * MB) * 2).join()
    assert shared_bytes() > before + 60 * MB
    far(lambda array: (cycle := [array]).append(cycle), np.arange(MB)).join()
    far(lambda array: threading.Timer(1.5, len, [array]).start(), np.arange(MB) + 1).join()
    del shared, table
    eventually(lambda: shared_bytes() < before + MB and (tmp_path / str(pid)).exists())


def test_shared_memory_is_bounded_however_many_calls_wait(pool, door):
    far = pool(1)
    door.occupy(far)
    before, base = shared_bytes(), np.arange(2 * MB)
    tasks = [far(np.sum, base[start : start + MB]) for start in range(100)]
    eventually(lambda: shared_bytes() > before + 30 * MB)
    door.open()
    for start, task in enumerate(tasks):
        assert task.join() == base[start : start + MB].sum() and shared_bytes() < before + 80 * MB


def test_a_crash_costs_no_other_calls_data(pool):
    far, array = pool(), np.arange(MB)
    before = far(same, array).join()
    outcomes = fastq.try_join(*[far(lambda a, n: a + n if n != 3 else os._exit(1), array, n) for n in range(8)])
    assert [each.ok and each.value[-1] - array[-1] for each in outcomes] == [0, 1, 2, False, 4, 5, 6, 7]
    assert (before == array).all()


def run(source):
    command = [sys.executable, "-W", "ignore", "-c", "import os, fastq, numpy as np\n" + textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=10 * PATIENCE)
    assert not (done.returncode or done.stderr), done.stderr


def test_a_payload_over_2_gib():
    run("""
        array = np.zeros(2**31 + 4096, "u1")
        array[[0, -1]] = 1, 2
        back = fastq.spawn(lambda array: array, array, queue="process").join()
        assert (len(back), back[0], back[-1], np.count_nonzero(back)) == (len(array), 1, 2, 2)
    """)


def test_results_need_no_files_and_outlive_the_runtime_and_a_fork():
    run("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        with fastq.Runtime():
            results = list(fastq.map(lambda n: np.full(1 << 14, n), range(10_000), queue="process"))
            assert fastq.spawn(len, results[:1000], queue="process").join() == 1000
            if not (child := os.fork()):
                results[1][:] = -1
                os._exit(int(fastq.spawn(np.sum, results[1], queue="process").join() != -(1 << 14)))
            assert os.waitpid(child, 0)[1] == 0
        assert all(each[0] == each[-1] == n for n, each in enumerate(results))
    """)


def test_workers_keep_a_large_global_until_the_program_drops_it():
    run("""
        import glob, time
        def held(): return sum(os.stat(each).st_blocks for each in glob.glob("/proc/self/fd/*") if os.path.exists(each))
        def far(fn): return fastq.spawn(fn, queue="process").join()
        def set_up(): global READER; READER = lambda: len(REPLACED)
        def bump(): global KEPT; KEPT = KEPT + 1; return KEPT[0]
        class Config: table = np.arange(5_000_000)
        TABLE, KEPT, REPLACED = np.ones(5_000_000), np.zeros(100_000), np.arange(100_000)
        fastq.Runtime(queues=[fastq.ProcessQueue("process", 1, initializer=set_up)]).run()
        SHARED = fastq.share(np.full(5_000_000, 3))
        assert far(lambda: (TABLE[0], Config.table[2], SHARED.value[0], bump())) == (1, 2, 3, 1) and held() * 512 > 1e8
        del TABLE, SHARED
        Config.table, REPLACED = None, np.ones(100_000)
        while held() * 512 > 10e6: time.sleep(0.05)
        TABLE = np.zeros(5_000_000)
        assert far(lambda: (TABLE[0], Config.table, bump(), READER())) == (0, None, 2, 100_000)
    """)


def test_lack_of_memory_fails_only_the_call(pool):
    far = pool(1)

    def too_large():
        import mmap

        return np.frombuffer(mmap.mmap(-1, 1 << 42, mmap.MAP_PRIVATE, mmap.PROT_READ), "u1")

    for task in far(len, too_large()), far(too_large), far(len, fastq.share(too_large())):
        with pytest.raises(MemoryError, match=r"fastq needs 4,398,04\d MB"):
            task.join()
    assert far(np.sum, np.ones(N)).join() == N


def test_a_containers_limit_counts(tmp_path):
    files = {
        "proc/meminfo": "MemAvailable: 9000000 kB\nSwapFree: 0 kB\n",
        "sys/fs/cgroup/memory.max": f"{500 * MB}\n",
        "sys/fs/cgroup/memory.stat": f"anon {300 * MB}\nshmem {100 * MB}\nfile {190 * MB}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    platform.require_memory(100 * MB, str(tmp_path))
    with pytest.raises(MemoryError, match="only 100 MB"):
        platform.require_memory(101 * MB, str(tmp_path))
