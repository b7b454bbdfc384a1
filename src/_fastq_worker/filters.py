"""Warning filters on their way to a worker."""

import _warnings
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Text = tuple[str, int] | str | None  # a pattern with its flags, an exact text, or any
    Filter = tuple[str, Text, str, Text, int]


class NamedCategory(type):
    """Stands for the class with its name, which the worker may never need to import."""

    def __subclasscheck__(cls, category: type) -> bool:
        return any(name_of(base) == cls.__name__ for base in category.__mro__)


def name_of(category: type) -> str:
    return category.__name__ if type(category) is NamedCategory else f"{category.__module__}.{category.__qualname__}"


def category_named(name: str) -> type:
    module, _, own = name.rpartition(".")
    found = vars(sys.modules[module]).get(own) if module in sys.modules and module != "__main__" else None
    return found if isinstance(found, type) else NamedCategory(name, (Warning,), {})


def describe(filters: Iterable[Any]) -> list[Filter]:
    def text(each: Any) -> Text:
        return (each.pattern, int(each.flags)) if hasattr(each, "flags") else each if type(each) is str else None

    return [(how, text(message), name_of(kind), text(module), line) for how, message, kind, module, line in filters]


def follow(wanted: list[Filter]) -> None:
    """Most programs have the filters that a worker starts with, and then it is spared the imports."""
    if wanted != describe(_warnings.filters):
        import warnings

        _fill(warnings.filters, wanted)


def follow_in_context(wanted: list[Filter]) -> None:
    """For the current context alone, where Python keeps filters in those."""
    import warnings

    warnings.catch_warnings().__enter__()
    _fill(warnings._get_filters(), wanted)  # type: ignore[attr-defined]


def _fill(filters: Any, wanted: list[Filter]) -> None:
    import re
    import warnings

    def text(each: Text) -> object:
        return re.compile(*each) if isinstance(each, tuple) else each

    warnings.resetwarnings()  # which also forgets what has been shown
    filters += [
        (how, text(message), category_named(kind), text(module), line)
        for how, message, kind, module, line in wanted
    ]
