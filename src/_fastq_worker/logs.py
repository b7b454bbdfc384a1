"""Sending log records to the parent."""

import logging
from collections.abc import Callable
from typing import Any


class Forwarder:
    """Every record goes to the parent's handlers. It also goes to this process's, unless the parent has the same.

    That is so of a handler which a module adds as it is imported, and the record would then be written twice.
    """

    def __init__(self, send: Callable[[dict[str, Any]], bool]) -> None:
        self.send = send
        self.levels: dict[str, int] = {}
        self.handlers: dict[str, list[str]] = {}  # the parent's kinds, by logger
        logging.root.addHandler(logging.NullHandler())  # or logging.warning() would add one for stderr
        logging.Logger.callHandlers = lambda logger, record: self.handle(logger, record)  # type: ignore[assignment,method-assign]

    def follow(self, levels: dict[str, int], handlers: dict[str, list[str]], disabled: int) -> None:
        for name in self.levels.keys() | levels.keys():
            if levels.get(name) != self.levels.get(name):
                logging.getLogger(name).setLevel(levels.get(name, logging.NOTSET))
        self.levels, self.handlers = levels, handlers
        logging.disable(disabled)

    def handle(self, logger: logging.Logger | None, record: logging.LogRecord) -> None:
        is_sent = False  # as it is not from the child of a fork
        try:
            error = record.exc_info[1] if record.exc_info else None
            is_sent = self.send({**vars(record), "msg": record.getMessage(), "args": None, "exc_info": error})
        except Exception:
            logging.Handler().handleError(record)
        own: list[logging.Handler] = []
        while logger is not None:
            served = [*self.handlers.get(logger.name, ())] * is_sent + ["NullHandler"]
            own += [handler for handler in logger.handlers if type(handler).__name__ not in served]
            logger = logger.parent if logger.propagate else None
        for handler in own if own or is_sent else filter(None, [logging.lastResort]):
            if record.levelno >= handler.level:
                handler.handle(record)
