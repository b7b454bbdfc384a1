"""The joblib backend."""

import itertools
import os
import time

import numpy as np
import pytest
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from support import eventually

import fastq
import fastq.joblib


@pytest.fixture(autouse=True)
def backend(pool):
    pool(3)
    with parallel_config(backend="fastq"):
        yield


def test_it_runs_on_the_process_queue():
    assert Parallel(2)(delayed(lambda n: n * n)(n) for n in range(5000)) == [n * n for n in range(5000)]
    pids = set(Parallel(-1)(delayed(os.getpid)() for _ in range(10)))
    assert pids <= {each.pid for each in fastq.current_runtime().stats()["process"].processes}
    assert [effective_n_jobs(n) for n in (-1, -2, -9, 5)] == [3, 2, 1, 5]
    assert Parallel()([delayed(os.getpid)()]) == [os.getpid()]


def test_writes_to_a_memmap_reach_its_file(tmp_path):
    out = np.memmap(tmp_path / "out", int, "w+", shape=(4, 3), order="F", offset=16)

    def fill(whole, row, n):
        whole[n, 0], row[0], out[n, 2] = n, n + 1, n + 2

    Parallel(2)(delayed(fill)(out, np.asarray(out)[n, 1::-1], n) for n in range(4))
    assert out.tolist() == [[n, n + 1, n + 2] for n in range(4)]
    fastq.spawn(lambda: out.fill(9), queue="process").join()
    assert out.max() == 5


def test_a_queues_initializer_gets_a_copy_of_a_memmap_after_a_batch_too(pool, tmp_path):
    out = np.memmap(tmp_path / "out", int, "w+", shape=1)
    pool(1, initializer=lambda: out.fill(1), max_tasks=1)
    assert Parallel(2, batch_size=1)(delayed(abs)(-n) for n in range(3)) == [0, 1, 2]
    assert out[0] == 0


def test_an_initializer_runs_once_in_each_worker():
    def count(step):
        os.environ["COUNT"] = str(int(os.getenv("COUNT", "0")) + step)

    with parallel_config(backend="fastq", initializer=count, initargs=[5], inner_max_num_threads=1):
        assert set(Parallel(2, batch_size=1)(delayed(os.getenv)("COUNT") for _ in range(20))) == {"5"}


def test_n_jobs_bounds_how_many_run_at_once():
    def span():
        start = time.monotonic()
        time.sleep(0.03)
        return start, time.monotonic()

    Parallel(3)(delayed(time.sleep)(0.2) for _ in range(3))
    spans = Parallel(2, pre_dispatch="all")(delayed(span)() for _ in range(12))
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) <= 2


@pytest.mark.parametrize("inner", [None, "fastq"])
def test_nested(inner):
    def row(n):
        __import__("fastq.joblib")
        return Parallel(2, backend=inner)(delayed(pow)(n, m) for m in range(3))

    assert Parallel(2)(delayed(row)(n) for n in range(2, 4)) == [[1, 2, 4], [1, 3, 9]]


@pytest.mark.filterwarnings("ignore:.*tasks")
def test_generators():
    endless = Parallel(2, return_as="generator")(delayed(abs)(-n) for n in itertools.count())
    assert list(itertools.islice(endless, 100)) == list(range(100))
    endless.close()
    first = Parallel(2, return_as="generator_unordered")(delayed(abs)(-n) for n in range(300))
    assert sorted(Parallel(2)(delayed(float)(n) for n in first)) == list(range(300))


def test_an_input_may_block_on_fastq():
    items = (delayed(abs)(fastq.spawn(int, -n, queue="process").join()) for n in range(50))
    assert Parallel(2)(items) == list(range(50))


@pytest.mark.parametrize(
    ("call", "error"), [((int, "x"), ValueError), ((os._exit, 1), fastq.WorkerDied), ((time.sleep, 3600), Exception)]
)
def test_a_failure_stops_the_rest(call, error, caplog):
    with pytest.raises(error):
        Parallel(3, timeout=2)(delayed(fn)(argument) for fn, argument in [call, *[(time.sleep, 3600)] * 9])
    eventually(lambda: not fastq.current_runtime().stats()["process"].running)
    assert Parallel(2)(delayed(abs)(n) for n in (-1, -2)) == [1, 2] and not caplog.records


def test_grid_search():
    from sklearn.datasets import make_classification
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import GridSearchCV

    parent = os.getpid()

    def scores(n_jobs):
        scoring = {"accuracy": "accuracy", "is_far": lambda *_: float(os.getpid() != parent)}
        search = GridSearchCV(RidgeClassifier(), {"alpha": [1, 1e6]}, scoring=scoring, refit=False, n_jobs=n_jobs)
        results = search.fit(*make_classification(2000, random_state=0)).cv_results_
        return results["mean_test_accuracy"], list(results["mean_test_is_far"])

    (far, flags), (near, _) = scores(2), scores(1)
    assert np.allclose(far, near) and flags == [1, 1]
