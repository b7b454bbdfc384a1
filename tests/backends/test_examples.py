import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE

EXAMPLES = Path(__file__).parents[2] / "examples"
PROCESSES = """\
the longest chain below 100000 starts at 77031 and takes 350 steps
twice that takes 351
(3, 50)
ZeroDivisionError
(50, 0)
"""


@pytest.mark.parametrize(
    ("name", "needs", "output"),
    [
        ("pipeline", "aiohttp", "wrote 100 rows, which add up to 161700\n"),
        ("processes", "fastq", PROCESSES),
        ("cluster", "distributed", "2**31 - 1 is prime: True\n2262 primes below 20000\n"),
    ],
    ids=["pipeline", "processes", "cluster"],
)
def test_example(name, needs, output):
    pytest.importorskip(needs)
    command = [sys.executable, EXAMPLES / f"{name}.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (done.returncode, done.stdout) == (0, output), done.stderr
    assert not done.stderr or needs == "distributed"  # Dask logs as it pleases


def test_parsing_the_standard_library_reports_just_the_items_that_hang_or_crash():
    command = [sys.executable, EXAMPLES / "parse_stdlib.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=5 * PATIENCE)
    *failures, summary = done.stdout.splitlines()
    assert failures == ["abc.py: TaskTimeout", "json/decoder.py: WorkerDied", "re/_parser.py: TaskTimeout"], done.stderr
    files, functions = map(int, re.findall(r"\d+", summary))
    assert files > 500 and functions > 10_000 and "100%" in done.stderr


def test_the_image_pipeline_runs_in_flat_memory(tmp_path):
    script = f"""if True:
        import pathlib, resource, runpy, sys
        example, folder = runpy.run_path({str(EXAMPLES / "images.py")!r}), pathlib.Path(sys.argv[1])
        for count in 30, 150:
            (source := folder / f"in{{count}}").mkdir(), (target := folder / f"out{{count}}").mkdir()
            example["make_photographs"](source, count)
            print(example["make_thumbnails"](source, target), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=90)
    assert not done.stderr
    few, peak_kb, many, later_peak_kb = map(int, done.stdout.split())
    thumbnails = [path.read_bytes() for path in (tmp_path / "out150").iterdir()]
    assert (few, many, len(thumbnails), len(set(thumbnails))) == (30, 150, 150, 1)
    assert later_peak_kb - peak_kb < 40_000  # the further files and thumbnails come to over 150 MB
