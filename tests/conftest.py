import gc
import logging
import sys

import pytest
from hypothesis import HealthCheck, settings
from support import FREE_THREADED, GATES, PATIENCE, Gate, eventually

import fastq

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    for rule in (
        "error:.*never (awaited|iterated)",
        "error::pytest.PytestUnraisableExceptionWarning",
        "error::pytest.PytestUnhandledThreadExceptionWarning",
        "ignore:It looks like `register_random`",  # hypothesis cannot see referrers that `log` has frozen
    ):
        config.addinivalue_line("filterwarnings", rule)


@pytest.fixture(autouse=True, scope="session")
def gil_stays_off():
    """Importing an extension can turn it on, and the rest of the run would then test something else."""
    yield
    assert not (FREE_THREADED and sys._is_gil_enabled())


class Log(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.records = []

    def emit(self, record):
        self.records.append(record)

    def take(self):
        """Wait for the next record, and mark it as expected."""
        eventually(lambda: self.records)
        return self.records.pop(0)


@pytest.fixture(autouse=True)
def log():
    """What fastq logs. A record that the test does not `take()` fails it."""
    handler, logger = Log(), logging.getLogger("fastq")
    logger.addHandler(handler)
    yield handler
    gc.collect()  # so that a warning from a finalizer is blamed on the right test
    gc.freeze()  # so that the next collection is quick
    logger.removeHandler(handler)
    assert not handler.records, "\n".join(map(handler.format, handler.records))


def open_gates():
    for gate in list(GATES):
        gate.open()


@pytest.fixture
def gate():
    yield Gate()
    open_gates()


@pytest.fixture
def runtime(log):
    """`runtime(**options)` enters a `Runtime` for the rest of the test, then cancels whatever is left on it."""
    entered = []

    def enter(**options):
        entered.append(fastq.Runtime(**options).__enter__())
        return entered[-1]

    yield enter
    open_gates()
    for rt in reversed(entered):
        rt.shutdown(cancel=True, timeout=PATIENCE)
        rt.__exit__(None, None, None)


@pytest.fixture
def rt(runtime):
    """The standard layout, with two "high" workers and one "low"."""
    return runtime(high=2, low=1)


@pytest.fixture
def solo(runtime):
    """One queue, "only", with one worker: behind `gate.occupy()`, nothing starts."""
    return runtime(queues=[fastq.Queue("only", workers=1)])
