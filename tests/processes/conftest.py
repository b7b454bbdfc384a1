import os
import sys
from functools import partial

import cloudpickle
import pytest
from support import PATIENCE, eventually

import fastq


@pytest.fixture(autouse=True, scope="module")
def by_value(request):
    """As a script's functions go. It also spares each worker the import of pytest."""
    cloudpickle.register_pickle_by_value(request.module)
    yield
    cloudpickle.unregister_pickle_by_value(request.module)


@pytest.fixture
def pool(runtime):
    """`pool(**options)` enters a runtime with such a process queue, and gives a spawn for that."""

    def enter(workers=2, **options):
        runtime(queues=[fastq.Queue("cpu", workers=1), fastq.ProcessQueue("process", workers, **options)])
        return partial(fastq.spawn, queue="process")

    return enter


class Door:
    """A call that says which process it is in, and stays there until `open()`."""

    def __init__(self, directory):
        self.directory = directory

        def stay(name="call"):
            import time

            (directory / f"{name}.{os.getpid()}").touch()
            while not (directory / "go").exists():
                time.sleep(0.002)
            return name

        self.stay = stay

    def pids(self, name="*"):
        return [int(path.suffix[1:]) for path in self.directory.glob(f"{name}.*")]

    def occupy(self, spawn, name="call", **options):
        """Returns the task and its process, once it runs."""
        task = spawn(self.stay, name, **options)
        return task, eventually(lambda: self.pids(name))[0]

    def open(self):
        (self.directory / "go").touch()


@pytest.fixture
def door(tmp_path, runtime):
    (tmp_path / "door").mkdir()
    yield (door := Door(tmp_path / "door"))
    door.open()


class Kernel:
    """A real Jupyter kernel."""

    def __init__(self, folder):
        from jupyter_client import KernelManager

        self.manager = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "k.json"))
        self.manager.kernel_spec.argv[0] = sys.executable
        self.manager.start_kernel(cwd=folder)
        self.client = self.manager.client()

    def run(self, cell):
        reply = self.client.execute(cell, reply=True, timeout=2 * PATIENCE)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel = Kernel(tmp_path)
    try:
        kernel.client.start_channels()
        kernel.client.wait_for_ready(3 * PATIENCE)
        yield kernel
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel(now=True)
