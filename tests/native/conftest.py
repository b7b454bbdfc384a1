import importlib.util
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """kernels.pyx, compiled and imported."""
    folder = tmp_path_factory.mktemp("kernels")
    source, library = folder / "kernels.c", folder / "kernels.so"
    subprocess.run([sys.executable, "-m", "cython", Path(__file__).with_name("kernels.pyx"), "-o", source], check=True)
    link = shlex.split(sysconfig.get_config_var("LDSHARED"))
    subprocess.run([*link, "-fPIC", "-O0", "-I", sysconfig.get_path("include"), source, "-o", library], check=True)
    spec = importlib.util.spec_from_file_location("kernels", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(module.__pyx_capi__)
    return module
