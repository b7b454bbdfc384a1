"""Parse every file of the standard library under a progress bar, and report only the items that went wrong.

A few items are made to hang, and one to crash its process. Each costs just that item.
"""

import ast
import os
import signal
import sysconfig
import time
import warnings
from pathlib import Path

from tqdm import tqdm

import fastq

STDLIB = Path(sysconfig.get_path("stdlib"))
LEFT_OUT = {"site-packages", "dist-packages", "test", "tests"}  # some tests are not valid Python, on purpose


def count_functions(name: str) -> int:
    if name == "abc.py":
        time.sleep(3600)
    if name == "re/_parser.py":
        sum(range(10**18))  # in C, where not even a signal handler runs
    if name == "json/decoder.py":
        os.kill(os.getpid(), signal.SIGKILL)
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse((STDLIB / name).read_bytes())
    return sum(isinstance(node, ast.FunctionDef) for node in ast.walk(tree))


paths = sorted(path.relative_to(STDLIB) for path in STDLIB.rglob("*.py"))
names = [path.as_posix() for path in paths if not LEFT_OUT.intersection(path.parts)]
functions = 0
outcomes = fastq.try_map(count_functions, names, queue="process", time_limit=3)
for name, outcome in zip(names, tqdm(outcomes), strict=True):
    if outcome.ok:
        functions += outcome.value
    else:
        tqdm.write(f"{name}: {type(outcome.error).__name__}")
print(f"the other {len(names) - 3} files define {functions} functions")
