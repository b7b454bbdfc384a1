"""The names that a function's code uses."""

import dis
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple


class Names(NamedTuple):
    globals: tuple[str, ...]  # that it may use
    all: frozenset[str]  # with attributes, imports, and the strings that could be either
    lazy: frozenset[str]  # the globals that it first reads, and then assigns
    prefixes: tuple[str, ...]  # of the globals whose names it may compute


@lru_cache(4096)
def names_in(code: CodeType) -> Names:
    used: dict[str, str] = {}  # with the first instruction for each
    lazy = set()
    for each in dis.get_instructions(code):
        if each.opname.endswith(("_GLOBAL", "_NAME")):
            used.setdefault(each.argval, each.opname)
        if each.opname == "STORE_GLOBAL" and used[each.argval] == "LOAD_GLOBAL":
            lazy.add(each.argval)
    text = repr([each for each in code.co_consts if type(each) in (str, tuple)])
    words = re.findall(r"\w+", text) if used.keys() & {"globals", "eval", "exec"} else []
    found = [*used, *words, *re.findall(r"@(\w+)", text)]  # the last as in a query of pandas
    names = {*code.co_names, *(each for each in code.co_consts if type(each) is str and each.isidentifier())}
    prefixes = [word for word in words if word.endswith("_") and word.strip("_")]
    for inner in [names_in(each) for each in code.co_consts if isinstance(each, CodeType)]:
        found += inner.globals
        names |= inner.all
        lazy |= inner.lazy
        prefixes += inner.prefixes
    kept = tuple(name for name in dict.fromkeys(found) if name not in ("__builtins__", "__name__", "__package__"))
    return Names(kept, frozenset(names), frozenset(lazy), tuple(prefixes))
