"""Making a call as a thread of the parent would have."""

TYPE_CHECKING = False  # importing typing would take a fifth of a worker's start
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from types import FrameType
    from typing import Any


def call(fn: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any] | None, settings: Any) -> Any:
    """In a context of its own."""
    if settings is not None:
        import decimal

        precision, rounding, least, most, capitals, clamp, names = settings
        traps = [getattr(decimal, name) for name in names]
        decimal.setcontext(decimal.Context(precision, rounding, least, most, capitals, clamp, [], traps))
    return fn(*args, **keywords or {})


def is_importing(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__") not in ("importlib._bootstrap", "_frozen_importlib"):
        frame = frame.f_back
    return frame is not None


def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(coroutine)
