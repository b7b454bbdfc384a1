"""Making a call as a thread of the parent would have."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would take a fifth of a worker's start
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any


def call(fn: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any] | None, settings: Any) -> Any:
    """In a context of its own."""
    if settings is not None:
        import decimal

        *numbers, traps = settings
        decimal.setcontext(decimal.Context(*numbers, flags=[], traps=[getattr(decimal, name) for name in traps]))
    return fn(*args, **keywords or {})


def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(coroutine)
