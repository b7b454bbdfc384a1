"""fastq's exceptions, its log, and its advice on asyncio."""

import _thread
import asyncio
import concurrent.futures
import contextlib
import logging
import signal
import sys
import traceback
from functools import partial

logger = logging.getLogger("fastq")

NO_LOOP = ("no running event loop", "There is no current event loop", "is bound to a different event loop")
LOOP_ADVICE = (
    "an ordinary fastq queue has no asyncio loop: use fastq's own awaitables, such as fastq.sleep, "
    'or spawn this coroutine with queue="io"'
)


class TaskCancelled(concurrent.futures.CancelledError):
    """The task that you waited for was cancelled."""


class TaskTimeout(TimeoutError):
    """The task ran past its time limit, and was cancelled."""


class QueueFull(Exception):
    """As many tasks as the queue's capacity are waiting to start."""


class ChannelFull(Exception):
    """The channel has no room."""


class ChannelEmpty(Exception):
    """The channel has no item."""


class ChannelClosed(Exception):
    """The channel is closed and, for a receiver, drained."""


class NativeError(Exception):
    """A native task returned `code`, which is not 0."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        return f"the native function returned {self.code}"


def log_error(message: str, *args: object, error: BaseException | None = None, level: int = logging.ERROR) -> None:
    """Never raises, so that a handler that does cannot hurt a worker."""
    try:
        logger.log(level, message, *args, exc_info=error)
    except KeyboardInterrupt:
        _thread.interrupt_main()
    except BaseException as failure:
        with contextlib.suppress(BaseException):
            for each in filter(None, (error, failure)):
                traceback.print_exception(each)


def require_internal(holds: object, what: str) -> None:
    """Refuse to import where something private to CPython is not as fastq expects."""
    if not holds:
        raise ImportError(
            f"fastq relies on {what}, which is different in this Python ({sys.version.split()[0]}). "
            "Upgrade fastq, or build it for this interpreter with pip's --no-binary option."
        )


def needs_a_loop(yielded: object) -> RuntimeError:
    return RuntimeError(f"cannot await {type(yielded).__name__} here, since {LOOP_ADVICE}")


def explain_missing_loop(error: RuntimeError | AttributeError) -> None:
    """Add the fixes to asyncio's own complaint, or to its stumble over a loop that is None."""
    message = error.args[0] if error.args else None
    if not isinstance(message, str) or LOOP_ADVICE in message:
        return
    if isinstance(error, AttributeError):
        *_, (frame, _) = (None, 0), *traceback.walk_tb(error.__traceback__)
        is_asyncios = frame is not None and frame.f_globals.get("__package__") == "asyncio"
        needs_loop = is_asyncios and message.startswith("'NoneType' object")
    else:
        needs_loop = any(complaint in message for complaint in NO_LOOP)
    if needs_loop:
        error.args = (f"{message.rstrip('.')}: {LOOP_ADVICE}",)


def is_second_interrupt(error: BaseException | None) -> bool:
    """Whether this is a Ctrl-C that came while another was being handled."""
    return isinstance(error, KeyboardInterrupt) and isinstance(error.__context__, KeyboardInterrupt)


def is_interrupt(error: BaseException | None) -> bool:
    """Whether this is Ctrl-C, or the cancellation that asyncio.run has made of one."""
    if isinstance(error, asyncio.CancelledError) and isinstance(handler := signal.getsignal(signal.SIGINT), partial):
        return bool(getattr(getattr(handler.func, "__self__", None), "_interrupt_count", 0))
    return isinstance(error, KeyboardInterrupt)
