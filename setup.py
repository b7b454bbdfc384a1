"""Builds the extensions. FASTQ_DEBUG=1 shrinks the queues and yields at random around atomic operations."""

import os
import shlex
from glob import glob

from Cython.Distutils import Extension, build_ext
from setuptools import setup


def extension(name: str, *sources: str) -> Extension:
    return Extension(
        name,
        list(sources),
        include_dirs=["src/fastq/_parts/platform"],
        depends=glob("src/fastq/_parts/platform/*.h"),
        define_macros=[("FASTQ_DEBUG", "1")] if os.environ.get("FASTQ_DEBUG") else [],
        extra_compile_args=["-O3", "-g0", "-fno-plt", *shlex.split(os.environ.get("CFLAGS", ""))],  # the last flag wins
        cython_include_dirs=["src"],
        cython_c_in_temp=True,
    )


core = extension("fastq._core", "src/fastq/_core.pyx", "src/fastq/_parts/platform/internals.c")
worker = [extension(f"_fastq_worker.{name}", f"src/_fastq_worker/{name}.pyx") for name in ("_loop", "_memory")]
setup(ext_modules=[core, *worker], cmdclass={"build_ext": build_ext})
