"""Sending log records to the parent."""

import logging
import sys
import weakref
from collections.abc import Callable
from typing import Any

from _fastq_worker.calling import is_importing


class Forwarder:
    """Every record goes to the parent's handlers, and to those that this process has added.

    A handler that a module adds as it is imported is left out if the parent has the same, or it would write twice.
    """

    def __init__(self, send: Callable[[dict[str, Any]], bool]) -> None:
        self.send = send
        self.levels: dict[str, int] = {}
        self.handlers: dict[str, list[str]] = {}  # the parent's kinds, by logger
        self.imported: weakref.WeakSet[logging.Handler] = weakref.WeakSet()
        self.stand_in = logging.NullHandler()  # for the parent's root handlers, which make basicConfig do nothing
        add = logging.Logger.addHandler

        def add_handler(logger: logging.Logger, handler: logging.Handler) -> None:
            if is_importing(sys._getframe()):
                self.imported.add(handler)
            add(logger, handler)

        def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
            self.handle(logger, record)

        logging.Logger.addHandler, logging.Logger.callHandlers = add_handler, call_handlers  # type: ignore

    def follow(self, levels: dict[str, int], handlers: dict[str, list[str]], disabled: int) -> None:
        for name in self.levels.keys() | levels.keys():
            if levels.get(name) != self.levels.get(name):
                logging.getLogger(name).setLevel(levels.get(name, logging.NOTSET))
        self.levels, self.handlers = levels, handlers
        (logging.root.addHandler if "root" in handlers else logging.root.removeHandler)(self.stand_in)
        logging.disable(disabled)

    def handle(self, logger: logging.Logger | None, record: logging.LogRecord) -> None:
        own: dict[logging.Handler, bool] = {}  # with whether the parent has it too
        while logger is not None:
            kinds = self.handlers.get(logger.name, ())
            own |= {each: each in self.imported and type(each).__name__ in kinds for each in logger.handlers}
            logger = logger.parent if logger.propagate else None
        own.pop(self.stand_in, None)
        if self.forward(record, is_handled=bool(own)):
            handlers = [handler for handler, is_shared in own.items() if not is_shared]
        else:
            handlers = list(own or filter(None, [logging.lastResort]))
        for handler in handlers:
            if record.levelno >= handler.level:
                handler.handle(record)

    def forward(self, record: logging.LogRecord, is_handled: bool) -> bool:
        """False if it cannot, as in the child of a fork."""
        try:
            error = record.exc_info[1] if record.exc_info else None
            fields = {"msg": record.getMessage(), "args": None, "exc_info": error, "<is handled>": is_handled}
            return self.send(vars(record) | fields)
        except Exception:
            return False
