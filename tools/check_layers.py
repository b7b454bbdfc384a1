"""Checks that each layer of the core uses only the layers below it. import-linter does the same for Python.

The parts share one namespace, so the whole build accepts any reference. Translating a layer with only those below it
does not.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
PARTS = SOURCE / "fastq/_parts"
LAYERS = ["tuning", "platform", "util", "ipc", "sched", "task", "wait", "sync", "runtime", "api"]
LEAVES = {"_errors", "_platform", "_values"}  # the Python modules that the core may import


def layer_of(part: str) -> int:
    """The index of a part's layer, from its path or its dotted name."""
    return LAYERS.index(re.split(r"[./]", part)[0])


def check_imports(path: Path) -> list[str]:
    part, text = path.relative_to(PARTS).as_posix(), path.read_text()
    upward = [name for name in re.findall(r"\bfastq\._parts\.([\w.]+)", text) if layer_of(name) > layer_of(part)]
    python = set(re.findall(r"^\s*(?:from|import) fastq(?:\.| import )(?!_parts)(\w+)", text, re.MULTILINE)) - LEAVES
    return [f"{part} imports {name}, which is above it" for name in (*upward, *python)]


def translate(directives: list[str], parts: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "layers.pyx")
        source.write_text("\n".join([*directives, *(f'include "{PARTS / part}"' for part in parts)]))
        done = subprocess.run([sys.executable, "-m", "cython", "-I", SOURCE, source], capture_output=True, text=True)
    return [f"The layers up to {parts[-1]} do not stand alone:\n{done.stderr}"] if done.returncode else []


def main() -> str | None:
    core = (SOURCE / "fastq/_core.pyx").read_text()
    directives = re.findall(r"^# cython: .*", core, re.MULTILINE)
    included = re.findall(r'^include "_parts/(.*)"', core, re.MULTILINE)
    problems = [each for path in PARTS.rglob("*.p[xy][dx]") for each in check_imports(path)]
    if included != sorted(included, key=layer_of):
        problems.append("_core.pyx includes the layers out of order")
    present = {path.relative_to(PARTS).as_posix() for path in PARTS.rglob("*.pyx")}
    problems += [f"_core.pyx leaves out {part}" for part in present - set(included)]
    tops = sorted({layer_of(part) for part in included})[1:-1]  # the first has no code, and the build checks the last
    with ThreadPoolExecutor() as pool:
        for found in pool.map(lambda top: translate(directives, [p for p in included if layer_of(p) <= top]), tops):
            problems += found
    return "\n".join(problems) or None


if __name__ == "__main__":
    sys.exit(main())
