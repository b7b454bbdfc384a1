"""What the tests share: ways to order threads, watch objects die, and run whole programs."""

import contextlib
import os
import subprocess
import sys
import textwrap
import threading
import time
import weakref

import fastq

PATIENCE = float(os.environ.get("FASTQ_PATIENCE", "20"))  # seconds; only a failing test waits this long
FREE_THREADED = not getattr(sys, "_is_gil_enabled", lambda: True)()
GATES = weakref.WeakSet()  # opened after each test, so that a failure leaves no worker stuck


class Boom(Exception):
    """The failure that a test raises on purpose."""


class Token:
    """An object whose death a weak reference can watch."""


def throw(error=Boom):
    raise error


def thread_name():
    return threading.current_thread().name


def eventually(condition, timeout=PATIENCE):
    """Poll until `condition()` is true and return its value. For what no event announces."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.001)
    return value


def wait(event):
    """Wait for a `threading.Event`, and fail rather than hang."""
    assert event.wait(PATIENCE), "the event was never set"


async def forever(started=None, ended=None):
    """Wait until cancelled, setting the given `threading.Event`s on the way in and out."""
    try:
        if started:
            started.set()
        await fastq.sleep(float("inf"))
    finally:
        if ended:
            ended.set()


class Gate:
    """A call that holds its thread until `open()`. fastq cannot see this wait, so no spare stands in."""

    def __init__(self):
        self._opened = threading.Event()
        self._arrivals = threading.Semaphore(0)
        GATES.add(self)

    def __call__(self, result=None):
        self._arrivals.release()
        self._opened.wait(3 * PATIENCE)
        return result

    def reached(self, count=1):
        """Wait until `count` more threads have arrived."""
        for _ in range(count):
            assert self._arrivals.acquire(timeout=PATIENCE), "nobody reached the gate"

    def occupy(self, spawner=fastq, result=None, **options):
        """Spawn a task that stops here, and return it once it holds a worker."""
        task = spawner.spawn(self, result, **options)
        self.reached()
        return task

    def open(self):
        self._opened.set()


class Manual(fastq.Pollable):
    """A future that stays pending until `finish`, and counts what is done to it."""

    def __init__(self):
        self.value, self.waker = fastq.PENDING, None
        self.polls = self.closes = 0
        self.polled = threading.Event()

    def poll(self, waker):
        self.polls += 1
        self.waker = waker
        value = self.value
        self.polled.set()
        if isinstance(value, BaseException):
            raise value
        return value

    def close(self):
        self.closes += 1

    def finish(self, value=None):
        """Once it has been polled, have it return `value`, or raise it if it is an exception."""
        wait(self.polled)
        self.value = value
        self.waker.wake()


async def awaiting(awaitable):
    return await awaitable


def in_threads(*calls):
    """Start the calls together, one thread each. Return their results, or raise the first error."""
    barrier = threading.Barrier(len(calls))
    results, errors = [None] * len(calls), []

    def run(index, call):
        barrier.wait()
        try:
            results[index] = call()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=pair, daemon=True) for pair in enumerate(calls)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
        assert not thread.is_alive(), errors or "a thread hangs"
    if errors:
        raise errors[0]
    return results


@contextlib.contextmanager
def start_script(*parts, **options):
    """Run the source `parts`, each dedented, in a new interpreter. Yields the `Popen`, and kills it on the way out."""
    # A test run in the background inherits an ignored SIGINT.
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    source = "\n".join([prelude, *map(textwrap.dedent, parts)])
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-u", "-X", "faulthandler", "-c", source]
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish_script(process, returncode=0, quiet=True, timeout=PATIENCE):
    """Wait for a started script, and check its exit status (unless None) and, if `quiet`, that stderr is empty."""
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.send_signal(6)  # on SIGABRT, faulthandler prints where it hangs
        raise AssertionError("the script hangs:\n" + "".join(process.communicate(timeout=PATIENCE))) from None
    assert returncode in (None, process.returncode), f"exit status {process.returncode}\n{out}{err}"
    assert not (quiet and err), err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run_script(*parts, returncode=0, quiet=True, timeout=PATIENCE, **options):
    """`start_script`, then `finish_script`. The result has `.stdout` and `.stderr`."""
    with start_script(*parts, **options) as process:
        return finish_script(process, returncode, quiet, timeout)
