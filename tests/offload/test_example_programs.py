import gzip
import os
import re
import signal
import tarfile
from pathlib import Path

import pytest
from support import eventually, finish_script, run_script, start_script

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, *args):
    path = str(EXAMPLES / name)
    return f"import runpy, sys; sys.argv = {[path, *map(str, args)]}; runpy.run_path({path!r}, run_name='__main__')"


def test_service():
    output = run_script(example("service.py")).stdout
    backlogs = re.findall(r"ahead of (\d+) batch tasks", output)
    assert len(backlogs) == 5 and all(map(int, backlogs))
    assert "batch cancelled" in output


def test_directory(tmp_path):
    files = {f"folder/{n}.txt": b"%d " % n * 1000 * n for n in range(30)}
    (tmp_path / "folder").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert "30/30" in run_script(example("directory.py", tmp_path, tmp_path / "out.tar"), quiet=False).stderr
    with tarfile.open(tmp_path / "out.tar") as tar:
        assert {entry.name[:-3]: gzip.decompress(tar.extractfile(entry).read()) for entry in tar} == files


def test_directory_stops_at_ctrl_c_in_the_middle_of_a_file(tmp_path):
    (tmp_path / "first").write_bytes(os.urandom(1 << 20))  # too much for the archive's write buffer
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(1 << 36)  # minutes of work, and no room on the disk
    archive = tmp_path / "out.tar"
    with start_script(example("directory.py", tmp_path, archive)) as process:
        eventually(lambda: archive.exists() and archive.stat().st_size)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in finish_script(process, 1, quiet=False).stderr
    (tmp_path / "sparse").unlink()


def test_maintenance():
    lines = run_script(example("maintenance.py")).stdout.splitlines()
    assert lines == [*(f"expired session-{n}" for n in (1, 2, 3)), "cache is empty", "sweeper stopped"]


def test_threads():
    assert run_script(example("threads.py")).stdout.endswith("round trip matches: True\n")


def test_native_kernel():
    pytest.importorskip("numba")
    assert run_script(example("native_kernel.py"), timeout=60).stdout.endswith("area: 1.5\n")
