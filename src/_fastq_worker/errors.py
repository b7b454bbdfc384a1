"""Exceptions on their way between processes, with their attributes, causes and tracebacks."""

import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Frame = tuple[str, str, int, int]  # file, function, its first line, the line


def noted(error: BaseException, doing: str) -> BaseException:
    notes = [*getattr(error, "__notes__", ()), f"fastq was {doing} of a task that runs in another process"]
    vars(error)["__notes__"] = notes  # add_note fails on a frozen dataclass
    return error


def reduce(error: BaseException, portable: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Its constructor is not called, since that may take anything. `portable` gives a stand-in for what cannot go."""
    kind = type(error)
    chain = error.__cause__, error.__context__, error.__suppress_context__, _frames(error.__traceback__)
    attributes = {name: portable(value) for name, value in vars(error).items()}
    has_own = any(getattr(kind, name) is not getattr(_built_in(kind), name) for name in ("__reduce__", "__reduce_ex__"))
    if has_own and portable(own := error.__reduce_ex__(5)) is own and not isinstance(own, str):
        return _by_own_rule, own[:3], (None, {}, attributes, *chain), None, None, _fill
    members = {}
    for name, member in _members(kind).items():
        # To a built-in exception, a field that is None is not the same as one that was never set.
        unset = None if member.__objclass__.__module__ == "builtins" else member
        if (value := getattr(error, name, unset)) is not unset and member is not AttributeError.obj:
            members[name] = portable(value)
    group = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
    return _blank, (kind, *group), (tuple(map(portable, error.args)), members, attributes, *chain), None, None, _fill


def _built_in(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))


def _members(kind: type) -> dict[str, Any]:
    """Slots, and the fields of built-in exceptions."""
    owners = [base for base in reversed(kind.__mro__) if base not in (BaseException, BaseExceptionGroup)]
    found = {name: member for base in owners for name, member in vars(base).items() if name != "__weakref__"}
    return {name: member for name, member in found.items() if type(member) is types.MemberDescriptorType}


def _blank(kind: type, *group: Any) -> Any:
    base: Any = kind
    while not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType):
        base = base.__base__
    return base.__new__(kind, *group)


def _by_own_rule(make: Callable[..., Any], args: tuple[Any, ...], state: Any = None) -> Any:
    error = make(*args)
    if state is not None:
        error.__setstate__(state)
    return error


def _fill(error: BaseException, state: tuple[Any, ...]) -> None:
    args, members, attributes, cause, context, suppresses, frames = state
    fields = {"__cause__": cause, "__context__": context, "__suppress_context__": suppresses}
    for name, value in {**fields, "__traceback__": _traceback(frames), "args": args or error.args}.items():
        vars(BaseException)[name].__set__(error, value)  # past a __setattr__ that refuses
    for name, member in _members(type(error)).items():
        if name in members:
            member.__set__(error, members[name])
    vars(error).update(attributes | vars(error))  # its own rule, if it has one, knows best


def _frames(traceback: types.TracebackType | None) -> list[Frame]:
    frames = []
    while traceback is not None:
        code, names = traceback.tb_frame.f_code, traceback.tb_frame.f_globals
        if not str(names.get("__name__")).startswith("_fastq_worker"):
            frames.append((code.co_filename, code.co_name, code.co_firstlineno, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return frames


def _traceback(frames: list[Frame]) -> types.TracebackType | None:
    """A real one, so that debuggers, loggers and error reporters all show it. A generator lends each frame."""
    traceback = None
    for file, name, first_line, line in reversed(frames):
        code = _lender.__code__.replace(co_filename=file, co_name=name, co_qualname=name, co_firstlineno=first_line)
        traceback = types.TracebackType(traceback, types.FunctionType(code, {})().gi_frame, -1, line)
    return traceback


def _lender() -> Any:
    yield
