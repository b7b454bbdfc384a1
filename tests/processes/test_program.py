"""A worker is a lasting copy of the program. Each test is a whole script: from a file, with -c, and in Jupyter."""

import subprocess
import sys
import textwrap

import pytest
from support import PATIENCE

PRELUDE = """
import functools, os, sys, time, fastq
fastq.Runtime(queues=[fastq.ProcessQueue("process", 2), fastq.ProcessQueue("one", 1)]).run()
def far(fn, *args): return fastq.spawn(fn, *args, queue="one").join()
def spread(fn, n): return list(fastq.map(fn, range(n), queue="process"))
def write(module, source):
    with open(f"{module}.py", "w") as file: file.write(__import__("textwrap").dedent(source))
    __import__("importlib").invalidate_caches()
"""
SCRIPTS = {
    "globals that are rebound, changed in place or deleted": """
        RATE, TABLE = 1, {"a": [1]}
        def read(): return RATE, TABLE
        for change in ["RATE = 2", "TABLE['a'].append(2)", "TABLE['b'] = TABLE.pop('a')", "RATE = 1", "TABLE = 3"]:
            exec(change)
            assert far(read) == far(read) == read() == far(lambda: read())
        del RATE
        assert type(fastq.spawn(read, queue="one").exception()) is NameError
    """,
    "a value that changes back after another function has sent it": """
        X = "old"
        def first(): return X
        def second(): return X
        assert far(first) == "old"
        X = "new"; assert far(second) == "new"
        X = "old"; assert far(first) == "old"
    """,
    "objects that only their pickles show to have changed": """
        import array, collections
        NUMBERS, ORDER = array.array("i", [1]), collections.OrderedDict(a=1, b=2)
        def read(): return list(NUMBERS), list(ORDER)
        assert far(read) == read()
        NUMBERS[0] = 2; ORDER.move_to_end("a")
        assert far(read) == read()
    """,
    "a worker keeps its copy until the parent's value changes": """
        SEEN, MODEL, OTHER = [], None, 0
        def note(n): SEEN.append(n); return list(SEEN), OTHER
        def predict():
            global MODEL
            MODEL = MODEL or os.urandom(8)
            return MODEL
        model = far(predict)
        assert far(note, 1) == ([1], 0)
        OTHER = 1
        assert far(note, 2) == ([1, 2], 1) and far(lambda: SEEN) == [1, 2] and far(predict) == model
        SEEN = []
        assert far(note, 3) == ([3], 1) and SEEN == [] and MODEL is None
    """,
    "caches and captured values last, also once snapshots have been dropped": """
        @functools.cache
        def load(): return os.urandom(8)
        def counter():
            count = 0
            def bump():
                nonlocal count
                count += 1
                return count
            return bump
        class Model:
            def predict(self): return vars(self).setdefault("weights", os.urandom(8))
        bump, model = counter(), Model()
        far(model.predict)
        first = far(load), far(bump), far(model.predict)
        assert [far(lambda: n) for n in range(1000)] == list(range(1000))
        assert (far(lambda: load()), far(bump) - 1, far(model.predict)) == first
    """,
    "globals that share objects share them there too": """
        class Node: pass
        NODES = [Node(), Node()]
        GRAPH, ALIAS, MISSING = {NODES[0]: [NODES[1]]}, NODES, object()
        def check(value=MISSING): return GRAPH[NODES[0]][0] is NODES[1], ALIAS is NODES, value is MISSING
        assert far(lambda: len(NODES)) == 2
        assert far(check) == far(check, MISSING) == (True, True, True) and far(lambda: MISSING) is MISSING
        NODES.reverse(); GRAPH[NODES[0]] = [NODES[1]]
        assert far(check) == (True, True, True)
    """,
    "results are instances of the parent's classes, which stay untouched": """
        RATE = 1
        class Price:
            made = 0
            def __init__(self, n): self.n = n; Price.made += 1
            def total(self): return self.n * RATE
        before = dict(vars(Price))
        price = far(Price, 2)
        RATE = 10
        assert type(price) is Price and price.total() == 20 and far(lambda: Price) is Price
        assert dict(vars(Price)) == before and far(Price.total, price) == 20
        Price.total = lambda self: "patched"
        assert far(price.total) == "patched"
    """,
    "classes of every kind": """
        import abc, collections, dataclasses, enum, typing
        T = typing.TypeVar("T")
        class Shape(abc.ABC):
            kinds = []
            def __init_subclass__(cls, sides, **options): Shape.kinds.append((cls.__name__, sides))
            @abc.abstractmethod
            def area(self): ...
        @dataclasses.dataclass(frozen=True)
        class Square(Shape, sides=4):
            side: int = 1
            def area(self): return self.side ** 2
            @functools.cached_property
            def twice(self): return 2 * self.area()
        class Slotted:
            __slots__ = ("a", "__b")
            def __init__(self): super().__init__(); self.a = self.__b = 1
            @property
            def b(self): return self.__b
        class Planet(enum.Enum):
            EARTH = HOME = 6, 1
            def __init__(self, mass, moons): self.moons = moons
        class Mode(enum.IntFlag):
            R = 1; W = 2; RW = 3
        class Point(typing.NamedTuple):
            x: int = 0
        class Box(typing.Generic[T]): pass
        class IntBox(Box[int]): pass
        class Meta(type):
            def __new__(meta, name, bases, body): return super().__new__(meta, name, bases, {**body, "n": body["m"]})
        class Made(metaclass=Meta): m = 5
        class Row(typing.TypedDict): a: int
        Pair = collections.namedtuple("Pair", "a b")
        def values():
            return (Square(3), Square(2).twice, Shape.kinds, dataclasses.replace(Square(), side=2), Slotted().b,
                    Planet["HOME"], Planet.EARTH.moons, Mode.R | Mode.W, Point(), Pair(1, 2), Made.n, Row(a=1),
                    isinstance(IntBox(), Box), sorted(Shape.__abstractmethods__), list(Point.__annotations__))
        assert far(values) == values() and far(Slotted).b == 1 and far(lambda same: same, values()) == values()
    """,
    "decorated, recursive and generic functions": """
        import contextlib, xml.dom.minidom
        def logged(fn):
            @functools.wraps(fn)
            def wrapper(*args, extra=1): return fn(*args) + extra
            return wrapper
        @logged
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.singledispatch
        def kind(value): return "other"
        kind.register(int, lambda value: "int")
        @contextlib.contextmanager
        def given(): yield WORD
        WORD = "word"
        def values():
            with given() as word:
                return fib(9), kind(1), kind(""), word, eval("WORD"), xml.dom.minidom.parseString("<a/>").toxml()
        assert far(values) == values() and far(lambda n: lambda: n + len(WORD), 1)() == 5
    """,
    "the initializer shares the script's namespace, and may replace what cannot be pickled": """
        import threading
        MODEL, CONNECTION = None, threading.Lock()
        def load():
            global MODEL, CONNECTION
            MODEL, CONNECTION = "loaded", "connected"
        def use(): return MODEL, CONNECTION
        with fastq.Runtime(queues=[fastq.ProcessQueue("p", 2, initializer=load, max_tasks=2)]):
            assert {fastq.spawn(use, queue="p").join() for _ in range(5)} == {("loaded", "connected")}
        error = fastq.spawn(use, queue="one").exception()
        assert type(error) is TypeError and "pickling 'CONNECTION'" in error.__notes__[-1]
    """,
    "a burst or a map pickles a global once": """
        class Table:
            def __reduce__(self):
                sent.append(1)
                return bytes, (b"x" * 5_000_000,)
        table, sent = Table(), []
        def look(n): return table[n]
        assert spread(look, 20_000) == [120] * 20_000 and len(sent) == 1
        fastq.join(*[fastq.spawn(look, n, queue="process") for n in range(20_000)])
        assert len(sent) < 200
    """,
    "what the program drops is freed, here and there": """
        import weakref
        class Big:
            def __del__(self): open(f"freed.{os.getpid()}", "w").close()
        def once(big): far(lambda: big and None); return weakref.ref(big)
        gone, worker = once(Big()), far(os.getpid)
        while gone() or not os.path.exists(f"freed.{worker}"):
            time.sleep(0.05)
            far(__import__("gc").collect)
    """,
    "random draws do not repeat, and an argument is copied exactly": """
        from random import Random, random
        class Simulation:
            def __init__(self): self.rng = Random(1)
            def step(self, _=None): time.sleep(0.002); return self.rng.random()
        RNG, SEEDED = Random(1), [Random(n) for n in range(3)]
        slowly = lambda draw: lambda _: time.sleep(0.002) or draw()
        for draw in slowly(random), slowly(RNG.random), slowly(lambda: RNG.random()), Simulation().step:
            assert len({*spread(draw, 100), *spread(draw, 100), RNG.random()}) == 201
        assert far(Random.random, Random(1)) == far(Simulation().step) == Random(1).random()
        assert far(functools.partial(lambda rng: rng.random(), rng=Random(1))) == Random(1).random()
        assert spread(functools.partial(lambda rng, _: rng.random(), Random(1)), 1) == [Random(1).random()]
        assert spread(lambda n: SEEDED[n].random(), 3) == [each.random() for each in SEEDED]
    """,
    "exceptions keep their class, attributes, notes, causes and frames": """
        import dataclasses, json, traceback
        class Quota(OSError):
            __slots__ = ("limit",)
            def __init__(self, user, *, limit):
                super().__init__(13, f"{user} is over", "file")
                self.user, self.limit = user, limit
        @dataclasses.dataclass(frozen=True)
        class Frozen(Exception): code: int
        def deep(): json.loads("{")
        def fail():
            try:
                deep()
            except ValueError as cause:
                cause.add_note("a note")
                raise ExceptionGroup("group", [Quota("someone", limit=3), Frozen(1), KeyError("k")]) from cause
        group = fastq.spawn(fail, queue="one").exception()
        quota, frozen, key = group.exceptions
        assert (type(quota), quota.user, quota.limit) == (Quota, "someone", 3) and "over: 'file'" in str(quota)
        assert frozen == Frozen(1) and key.args == ("k",) and group.__context__ is group.__cause__
        assert (type(cause := group.__cause__), cause.pos, cause.__notes__) == (json.JSONDecodeError, 1, ["a note"])
        text = "".join(traceback.format_exception(group))
        assert "in deep" in text and "in fail" in text and "decoder.py" in text and "_fastq_worker" not in text
    """,
    "workers follow the directory, path, variables and modules": """
        import importlib.util, tempfile
        home = os.getcwd()
        for _ in range(2):
            os.mkdir("inner"); os.chdir("inner"); open("here", "w").close()
            assert far(os.listdir) == ["here"]
            os.remove("here"); os.chdir(home); os.rmdir("inner")
        assert far(os.getcwd) == home
        os.environ["COLOUR"] = "red"; assert far(os.getenv, "COLOUR") == "red"
        del os.environ["COLOUR"]; assert far(os.getenv, "COLOUR") is None
        sys.setrecursionlimit(5000); assert far(sys.getrecursionlimit) == 5000
        os.mkdir("lib"); sys.path.append("lib"); far(int)
        for path in "lib/on_path.py", "plugin.txt.py":
            with open(path, "w") as file: file.write("class Thing: pass\\ndef make(): return Thing()")
        import on_path
        spec = importlib.util.spec_from_file_location("plugin", "plugin.txt.py")
        spec.loader.exec_module(sys.modules.setdefault("plugin", plugin := importlib.util.module_from_spec(spec)))
        assert type(far(on_path.make)) is on_path.Thing and type(far(plugin.make)) is plugin.Thing
    """,
    "log records reach the parent's handlers, at its levels, in the task's context": """
        import contextvars, logging
        request, seen = contextvars.ContextVar("request"), []
        class Handler(logging.Handler):
            def emit(self, it): seen.append((it.getMessage(), request.get(), it.exc_info and it.exc_info[0]))
        logging.root.addHandler(Handler())
        log = logging.getLogger("app")
        def work():
            log.info("info %s", 1)
            try: 1 / 0
            except ZeroDivisionError: logging.exception("failed", extra={"lock": __import__("threading").Lock()})
        request.set("a"); far(work)
        log.setLevel(logging.INFO); request.set("b"); far(work)
        assert seen == [("failed", "a", ZeroDivisionError), ("info 1", "b", None), ("failed", "b", ZeroDivisionError)]
    """,
    "a call's own handlers and basicConfig work as on a thread": """
        import logging
        def configure(): logging.basicConfig(filename="basic.log", level=logging.INFO); logging.warning("basic")
        def to_file():
            logging.root.addHandler(handler := logging.FileHandler("job.log"))
            logging.warning("job")
            logging.root.removeHandler(handler)
        far(configure)
        logging.basicConfig(filename="parent.log"); far(to_file)
        assert [name in open(f"{file}.log").read() for name, file in [("basic",) * 2, ("job",) * 2, ("job", "parent")]
                ] == [True] * 3
    """,
    "caches follow what they depend on": """
        import collections
        SCALE, COUNTS = 2, collections.defaultdict(int, a=1)
        @functools.cache
        def scaled(n): return n * SCALE
        @functools.singledispatch
        def kind(value): return "other"
        def values(): return scaled(1), kind(""), dict(COUNTS)
        assert far(values) == values()
        SCALE = 3; scaled.cache_clear(); kind.register(str, lambda value: "str"); COUNTS["b"] = COUNTS.pop("a")
        assert far(values) == values() == (3, "str", {"b": 1})
    """,
    "rarer definitions": """
        import enum, pickle, random, typing
        T, UserId, SENTINEL = typing.TypeVar("T"), typing.NewType("UserId", int), object()
        class Colour(str, enum.Enum):
            def __new__(cls, code, label):
                member = str.__new__(cls, label)
                member._value_, cls._value2member_map_[label] = code, member
                return member
            RED = 1, "red"
        class Cell:
            def set(self, value): return value
            on = functools.partialmethod(set, True)
        class Slotted(Exception):
            __slots__ = ("detail",)
            def __init__(self): self.detail = None
        def values(): return random and typing.cast(T, UserId(1)), Colour(1).upper(), Colour("red").value, Cell().on()
        assert far(lambda value: value is SENTINEL, SENTINEL) and far(values) == values()
        assert type(pickle.loads(far(pickle.dumps, Cell()))) is Cell and far(Slotted).detail is None
    """,
    "a call that is stopped inside an import spoils no later one": """
        open("slow.py", "w").write("import sys, time\\nsys.half_made = True\\ntime.sleep(3600)")
        sys.path.append(".")
        assert type(fastq.spawn(__import__, "slow", queue="one", time_limit=0.2).exception()) is fastq.TaskTimeout
        assert not far(lambda: hasattr(sys, "half_made"))
    """,
    "each call has its own context, with decimal's settings": """
        import decimal
        def third():
            value, decimal.getcontext().prec = decimal.Decimal(1) / 3, 2
            return str(value)
        assert far(third) == far(third) == "0." + "3" * 28
        decimal.getcontext().prec = 5
        assert [far(third), *spread(lambda _: third(), 3)] == ["0.33333"] * 4
    """,
    "the settings of the program's own modules are followed": """
        write("config", """ + repr("""
            RATE = 2 - 1
            TAGS = ["a"]
            OPTIONS: dict = {"sizes": [1]}
            OUT = None
            class Limits: most = 1
            def use(path): global OUT; OUT = path
        """) + """)
        write("library", """ + repr("""
            import config
            from config import TAGS, Limits
            def logged(fn): return lambda: fn()
            HELPERS = {"options": lambda: config.OPTIONS}
            def helper(): return HELPERS["options"]()
            @logged
            def read(): return config.RATE, TAGS, Limits.most, config.OUT, helper()
            class Base:
                @property
                def rate(self): import config as late; return getattr(late, "RATE")
            class Job(Base):
                def __init__(self): self.RATE = 0
        """) + """)
        import pathlib, config, library
        config.RATE = 2
        for change in ["", "config.RATE = 1", "config.TAGS.append(1)", "config.Limits.most = 2", "config.RATE = 3",
                       "config.use(pathlib.Path('out'))", "config.OPTIONS['sizes'][0] = 2"]:
            exec(change)
            assert far(getattr, library.Job(), "rate") == far(lambda: config.RATE) == config.RATE, change
            assert far(lambda: library.read()) == library.read(), change
    """,
    "what a worker's own import has made stays its own": """
        write("plugin", "import library; library.HOOKS.append('plugin')")
        write("library", """ + repr("""
            import os, random, threading
            LOCK, MISSING, RNG = threading.Lock(), object(), random.Random(1)
            PID = os.getpid()
            LOG = open("log", "a", buffering=1)
            HOOKS = []
            CONNECTION = None
            is_ready = False
            def set_up():
                global is_ready
                is_ready, os.ready_in = True, os.getpid()
            def connect():
                global CONNECTION
                CONNECTION = os.getpid()
            def check(value=MISSING):
                import plugin
                with LOCK:
                    is_ready or set_up()
                    LOG.write("x" + os.linesep)
                    return value is MISSING and os.ready_in == PID == os.getpid() and HOOKS == ["plugin"]
            def draw(_): import time; time.sleep(0.002); return RNG.random()
        """) + """)
        import library
        assert library.check() and all(far(library.check) for _ in range(10))
        assert open("log").read().split() == ["x"] * 11
        assert len(set(spread(library.draw, 100))) == 100
        library.connect()
        with fastq.Runtime(queues=[fastq.ProcessQueue("one", 1, initializer=library.connect)]):
            assert far(lambda: library.CONNECTION) == far(os.getpid)
    """,
    "a reloaded module is reloaded there": """
        import importlib
        write("library", "X = 1\\ndef read(): return 'old', X")
        import library
        library.X = 2
        assert far(library.read) == ("old", 2)
        write("library", "X = 1\\ndef read(): return 'newer', X")
        assert far(library.read) == ("old", 2)
        importlib.reload(library).X = 2
        assert far(library.read) == ("newer", 2)
        write("library", "def read(): return 'newest'")
        del sys.modules["library"]; import library
        assert far(library.read) == "newest"
        write("library", "1 / 0")
        try: importlib.reload(library)
        except ZeroDivisionError: pass
        assert far(abs, -1) == 1
    """,
    "context variables that a call can reach have the task's values": """
        write("library", """ + repr("""
            import contextvars
            user = contextvars.ContextVar("user")
            class Request: tag = contextvars.ContextVar("tag")
            def who(): return user.get(None)
        """) + """)
        import contextvars, threading, library
        unit = contextvars.ContextVar("unit", default="m")
        def read(_=None): return unit.get(), library.who()
        assert far(read) == ("m", None) and far(lambda: unit.set("changed").var.name) == "unit"
        for values in ("km", "first"), ("mm", ["second"]):
            unit.set(values[0]); library.user.set(values[1])
            assert [far(read), *spread(read, 3)] == [values] * 4 and far(library.who) == values[1]
        assert contextvars.Context().run(far, read) == ("m", None)
        library.Request.tag.set(1)
        assert far(lambda: library.Request.tag.get()) == 1
        library.user.set(threading.Lock())
        assert far(read) == ("mm", None)
    """,
    "warning filters are followed": """
        import warnings
        class Mine(UserWarning): pass
        def outcome(kind, text="text"): return type(fastq.spawn(warnings.warn, text, kind, queue="one").exception())
        warnings.simplefilter("ignore")
        assert outcome(Mine) is type(None)
        warnings.simplefilter("error", Mine); warnings.filterwarnings("error", "fatal")
        assert [outcome(Mine), outcome(UserWarning), outcome(Warning, "FATAL")] == [Mine, type(None), Warning]
        with warnings.catch_warnings(action="error"):
            assert outcome(UserWarning) is UserWarning
        assert outcome(UserWarning) is type(None)
    """,
    "subclasses and globals that code finds without naming them": """
        class Plugin: pass
        class First(Plugin): pass
        def plugins(): return [each.__name__ for each in Plugin.__subclasses__()]
        assert far(plugins) == ["First"]
        class Second(Plugin): pass
        assert far(plugins) == ["First", "Second"]
        def handle(kind): return globals()[f"handle_{kind}"]()
        def handle_a(): return "a"
        assert far(handle, "a") == "a"
        def handle_b(): return "b"
        assert far(handle, "b") == "b"
    """,
    "small values arrive exactly": """
        shared = []
        values = [None, True, 2**63, -2**63, -0.0, "", "é€😀\\ud800", b"\\0", (), [[], {1: (2,)}]]
        for value in values + ["x" * 1030, [0] * 200] + ["€" * n for n in range(510, 525)]:
            assert repr(far(lambda same: same, value)) == repr(value)
        assert far(lambda a, b: a is b, shared, shared) and len({*map(id, far(lambda: [[]] * 2))}) == 1
    """,
    "a worker imports little, and shares the CPUs for BLAS": """
        assert not far(lambda: {"asyncio", "fastq", "logging", "cloudpickle", "typing"} & set(sys.modules))
        os.environ.pop("OMP_NUM_THREADS", None); os.environ["MKL_NUM_THREADS"] = "7"
        cpus = fastq.ProcessQueue("any").workers
        names = "OMP_NUM_THREADS", "MKL_NUM_THREADS"
        assert list(fastq.map(os.getenv, names, queue="process")) == [str(max(1, cpus // 2)), "7"]
    """,
}


def run(source, tmp_path, form="file"):
    (path := tmp_path / "script.py").write_text(source := PRELUDE + textwrap.dedent(source))
    command = [sys.executable, *([path] if form == "file" else ["-c", source])]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert not (done.returncode or done.stderr), done.stderr
    return done.stdout


@pytest.mark.parametrize("form", ["file", "-c"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name, form, tmp_path):
    run(SCRIPTS[name], tmp_path, form)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="a kernel is slow to start, and one version shows enough")
@pytest.mark.parametrize("name", SCRIPTS)
def test_script_in_jupyter(name, kernel):
    kernel.run(PRELUDE)
    kernel.run(textwrap.dedent(SCRIPTS[name]))


def test_numpys_error_settings_are_the_tasks(tmp_path):
    pytest.importorskip("numpy")
    source = """
        import numpy as np
        def outcome(): return type(fastq.spawn(lambda: np.ones(1) / 0, queue="one").exception())
        np.seterr(all="ignore")
        with np.errstate(divide="raise"):
            assert outcome() is FloatingPointError
        assert outcome() is type(None)
    """
    run(source, tmp_path)


def test_numpys_generators_do_not_repeat(tmp_path):
    pytest.importorskip("numpy")
    source = """
        import numpy as np
        from numpy.random import rand
        NEW, OLD = np.random.default_rng(1), np.random.RandomState(1)
        for draw in lambda: NEW.random(), lambda: OLD.rand(), lambda: rand():
            assert len({*spread(lambda _: time.sleep(0.005) or draw(), 200), draw()}) == 201
        assert far(lambda rng: rng.random(), NEW) == NEW.random()
    """
    run(source, tmp_path)


def test_what_a_call_printed_is_out_before_its_result(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    assert run("far(print, 'worker'); print('parent', flush=True); os._exit(0)", tmp_path) == "worker\nparent\n"


def test_a_handler_that_a_module_adds_writes_each_record_once(tmp_path):
    (tmp_path / "library.py").write_text(
        "import logging, sys\n"
        "log = logging.getLogger('library')\n"
        "log.addHandler(logging.StreamHandler(sys.stdout))\n"
        "def work(): log.warning('once')"
    )
    assert run("import library; far(library.work)", tmp_path) == "once\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_executor_queue_sees_its_pools_initializer_and_leaves_classes_alone(tmp_path, method):
    source = f"""
        import concurrent.futures, multiprocessing, warnings
        MODEL, RATE = None, 1
        def load():
            global MODEL
            MODEL = "loaded"
        def predict(): return MODEL
        class Price:
            def total(self): return RATE
        if __name__ == "__main__":
            warnings.simplefilter("ignore", DeprecationWarning)
            pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context({method!r}), load)
            with pool, fastq.Runtime(queues=[fastq.ExecutorQueue("one", pool)]):
                class Late(Price): pass
                assert far(predict) == far(lambda: predict()) == far(lambda: MODEL) == "loaded"
                assert [type(far(kind)) for kind in (Price, Late)] == [Price, Late]
                RATE = 10
                assert Price().total() == 10
    """
    run(source, tmp_path)


def test_an_executor_queue_over_subinterpreters(tmp_path):
    source = """
        from concurrent.futures import InterpreterPoolExecutor
        STEP = 2
        with InterpreterPoolExecutor(2) as pool, fastq.Runtime(queues=[fastq.ExecutorQueue("one", pool)]):
            assert far(lambda n: [n + STEP], 1) == [3]
            assert type(fastq.spawn(int, "x", queue="one").exception()) is ValueError
    """
    run(source, tmp_path)
