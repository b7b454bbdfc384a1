"""Generated programs give the same answers on "process" as when their calls are made in place."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastq

START = """
import collections, dataclasses, functools
A, B, L, D, Q = 1, 2, [1], {"k": [2]}, collections.deque([3])
def f(x): return x + A
def g(x): return x + B
class C:
    k = 1
    def __init__(self, v): self.v = v
    def m(self, x): return x + self.k + self.v
class Error(Exception):
    def __init__(self, v, *, w): super().__init__(f"{v}"); self.w = w
O = C(1)
def closure():
    n, items = 0, []
    def get(x): return x + n + sum(items)
    def put(v):
        nonlocal n
        n = v
    return get, put, items
get, put, items = closure()
def adding(n):
    def decorate(fn):
        @functools.wraps(fn)
        def wrapper(x): return fn(x) + n
        return wrapper
    return decorate
def fail(x):
    try: raise KeyError(A)
    except KeyError as cause: raise Error(x, w=C(B)) from cause
"""
number = st.integers(0, 3).map(str)
VALUES = [
    "A", "B", "sum(L)", "len(D)", "sum(D['k'])", "sum(Q)", "O.v", "C.k", "O.m(1)", "C(1).m(2)", "get(1)",
    "(D['k'] is L)", "isinstance(O, C)",
]  # fmt: skip
value = st.one_of(number, st.sampled_from(VALUES))
total = st.lists(value, min_size=1, max_size=3).map(" + ".join)
leaf = st.sampled_from([each for each in VALUES if ".m(" not in each])  # for a method, which must not call itself


def lines(*templates, **parts):
    return st.builds(str.format, st.sampled_from(templates), **parts)


CHANGES = lines(
    "A = {n}", "B = {n}", "A, B = B, A", "del B", "L = [{n}]", "L.append({n})", "L.clear()", "D['k'].append({n})",
    "D[{n}] = 0", "D['k'] = L", "L = D['k']", "Q.append({n})", "O.v = {n}", "O = C({n})", "C.k = {n}", "O.k = {n}",
    "C.m = lambda self, x: x + {leaf}", "put({n})", "items.append({n})", "get, put, items = closure()",
    "def f(x): return x + {total}", "def g(x, y={n}): return f(x) + y + {total}", "g.__defaults__ = ({n},)",
    "f = adding({n})(f)", "@adding({n})\ndef g(x): return f(x) + {total}", "f = lambda x, y=L: x + sum(y)",
    "class C(C):\n    def m(self, x): return super().m(x) + {leaf}",
    "@dataclasses.dataclass\nclass C:\n    v: int\n    k = {n}\n    def m(self, x): return self.v + {leaf}",
    n=number, total=total, leaf=leaf,
)  # fmt: skip
CALLS = lines(
    "call(f, {n})", "call(g, {n})", "call(get, {n})", "call(lambda: {total})", "call(O.m, {n})", "call(C, {n})",
    "call(fail, {n})", "call(C.m, O, {n})", "call(functools.partial(g, {n}))", "call(lambda: [O, L, D, type(O)])",
    "call(lambda fn: fn({n}), f)", "each(g)", "each(lambda x: x + {total})", "each(O.m)",
    n=number, total=total,
)  # fmt: skip


def shown(value):
    """With the very classes in it, so that a copy of one does not compare equal."""
    if isinstance(value, BaseException):
        return type(value), value.args, shown(vars(value)), shown(value.__cause__)
    if isinstance(value, list):
        return [shown(each) for each in value]
    if isinstance(value, dict):
        return {key: shown(each) for key, each in value.items()}
    return (type(value), vars(value).copy()) if hasattr(value, "v") and not isinstance(value, type) else value


def outcome(run):
    try:
        return shown(run())
    except Exception as error:
        return shown(error)


@pytest.fixture(scope="module")
def workers():
    with fastq.Runtime(queues=[fastq.Queue("cpu", workers=1), fastq.ProcessQueue("process", 2)]):
        yield


@settings(max_examples=300)
@given(st.lists(st.one_of(CHANGES, CALLS), min_size=10, max_size=40))
def test_changing_the_queue_changes_no_answer(workers, program):
    def call(fn, *args):
        assert outcome(fastq.spawn(fn, *args, queue="process").join) == outcome(lambda: fn(*args))

    def each(fn):
        assert outcome(lambda: list(fastq.map(fn, range(4), queue="process"))) == outcome(lambda: [*map(fn, range(4))])

    script = {"__name__": "__main__", "call": call, "each": each}
    exec(START, script)
    for line in program:
        if line != "del B" or "B" in script:
            exec("B = 0" if "B, A" in line and "B" not in script else line, script)
