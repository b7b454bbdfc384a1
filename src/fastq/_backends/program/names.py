"""The names that a function's code uses."""

import dis
import re
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple


class Names(NamedTuple):
    globals: tuple[str, ...]  # that it may use
    all: frozenset[str]  # with attributes, imports, and the strings that could be either
    assigned: frozenset[str]  # as globals, or as attributes of something other than self
    prefixes: tuple[str, ...]  # of the globals whose names it may compute


@lru_cache(4096)
def names_in(code: CodeType) -> Names:
    instructions = list(dis.get_instructions(code))
    used = dict.fromkeys(each.argval for each in instructions if each.opname.endswith(("_GLOBAL", "_NAME")))
    assigned = {
        each.argval
        for before, each in pairwise(instructions)
        if each.opname == "STORE_GLOBAL" or (each.opname == "STORE_ATTR" and not before.argrepr.endswith("self"))
    }
    text = repr([each for each in code.co_consts if type(each) in (str, tuple)])
    words = re.findall(r"\w+", text) if used.keys() & {"globals", "eval", "exec"} else []
    found = [*used, *words, *re.findall(r"@(\w+)", text)]  # the last as in a query of pandas
    names = {*code.co_names, *(each for each in code.co_consts if type(each) is str and each.isidentifier())}
    prefixes = [word for word in words if word.endswith("_") and word.strip("_")]
    for inner in [names_in(each) for each in code.co_consts if isinstance(each, CodeType)]:
        found += inner.globals
        names |= inner.all
        assigned |= inner.assigned
        prefixes += inner.prefixes
    kept = tuple(name for name in dict.fromkeys(found) if name not in ("__builtins__", "__name__", "__package__"))
    return Names(kept, frozenset(names), frozenset(assigned), tuple(prefixes))
