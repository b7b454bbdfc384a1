import itertools
import os
import subprocess
import sys
import zlib
from hashlib import sha256

import pytest
from support import PATIENCE

from fastq import demo


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "large é.txt").write_bytes(b"0123456789" * 300_000)
    (tmp_path / "empty").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    return tmp_path


def test_it_compares_the_pools_on_the_regular_files_of_a_directory(folder):
    command = [sys.executable, "-m", "fastq.demo", folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    for expected in "2 files", "3.0 MB", "\nserial loop", "\nThreadPoolExecutor", "\nfastq", "Every result matches":
        assert expected in done.stdout


def test_the_default_is_the_standard_library_without_installed_packages(monkeypatch):
    monkeypatch.setattr(demo, "compare", lambda files: files)
    files = demo.main([])
    assert any(path.name == "argparse.py" for path in files)
    assert not any("site-packages" in path.parts for path in files)


def test_pack(folder):
    path = folder / "deep" / "large é.txt"
    packed = zlib.compress(path.read_bytes())
    assert demo.pack(path) == (3_000_000, len(packed), sha256(packed).digest())
    assert demo.pack(folder / "broken") is None


def test_results_that_differ_fail_the_run(rt, folder, monkeypatch, capsys):
    counter = itertools.count()
    monkeypatch.setattr(demo, "pack", lambda _: demo.Packed(next(counter), 0, b""))
    assert demo.main([str(folder)]) == 1
    assert "disagree" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "message"), [("missing", "not a directory"), (".", "no files")])
def test_a_directory_with_nothing_to_do_is_an_error(tmp_path, capsys, name, message):
    with pytest.raises(SystemExit, match="2"):
        demo.main([str(tmp_path / name)])
    assert message in capsys.readouterr().err
