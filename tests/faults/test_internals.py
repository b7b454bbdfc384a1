"""A Python or a platform that is not as the core expects is refused, with a clear message."""

import subprocess
import sysconfig
from pathlib import Path

import pytest
from support import FREE_THREADED, run_script

PLATFORM = Path(__file__).parents[2] / "src/fastq/_parts/platform"


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ("sys.getswitchinterval = lambda: 1.0", "the state of the GIL"),
        ("import gc; gc.get_referents = lambda _: []", "the layout of a Context"),
        ("sys.set_coroutine_origin_tracking_depth = lambda _: None", "the layout of a coroutine"),
        ("sys.exception = lambda: None", "the state of exceptions"),
        ("sys.get_asyncgen_hooks = lambda: type(sys.implementation)(firstiter=id)", "the layout of a thread"),
        ("import concurrent.futures as f; f.Future.__init__ = lambda _: None", "the private state of a concurrent"),
    ],
)
def test_import_refuses_internals_that_differ_from_what_public_apis_show(change, what):
    script = f"""
        import sys
        {change}
        try:
            import fastq
        except ImportError as error:
            print(error)
    """
    assert run_script(script).stdout.startswith(f"fastq relies on {what}")


def test_the_checks_at_import_accept_and_keep_the_interpreters_settings():
    script = """
        import contextvars, sys
        sys.setswitchinterval(0.000123)
        sys.set_coroutine_origin_tracking_depth(3)
        try:
            raise KeyError
        except KeyError:
            import fastq
        print(sys.get_coroutine_origin_tracking_depth(), len(contextvars.copy_context()), fastq.spawn(abs, -1).join())
    """
    assert run_script(script).stdout == "3 0 1\n"


def test_a_build_for_32_bits_stops():
    command = ["cc", "-E", f"-I{sysconfig.get_path('include')}"]
    source = '#include <Python.h>\n#undef UINTPTR_MAX\n#define UINTPTR_MAX UINT32_MAX\n#include "capi.h"\n'
    done = subprocess.run([*command, f"-I{PLATFORM}", "-"], input=source, capture_output=True, text=True)
    assert done.returncode and "fastq needs a 64-bit platform" in done.stderr


@pytest.mark.skipif(not FREE_THREADED, reason="only a free-threaded build can turn its GIL on")
def test_workers_follow_the_gil_when_an_extension_turns_it_on(tmp_path):
    (tmp_path / "old.c").write_text("""
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "old"};
        PyMODINIT_FUNC PyInit_old(void) { return PyModule_Create(&module); }
    """)
    build = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", "old.so", "old.c"]
    subprocess.run(build, cwd=tmp_path, check=True)
    script = """
        import sys, warnings, fastq
        from fastq._core import follows_gil_policy
        fastq.spawn(int).join()
        print(follows_gil_policy())
        warnings.simplefilter("ignore")
        import old
        while not follows_gil_policy():
            fastq.spawn(sum, range(100_000)).join()
        print(sum(fastq.map(abs, range(10_000))))
    """
    assert run_script(script, cwd=tmp_path).stdout == "False\n49995000\n"
