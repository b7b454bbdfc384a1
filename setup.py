"""Builds the core. FASTQ_DEBUG=1 shrinks the rings and yields at random around atomic operations."""

import os
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "fastq._core",
    ["src/fastq/_core.pyx", "src/fastq/_parts/cpython.c"],
    include_dirs=["src/fastq/_parts"],
    depends=glob("src/fastq/_parts/*.h"),
    define_macros=[("FASTQ_DEBUG", "1")] if os.environ.get("FASTQ_DEBUG") else [],
    extra_compile_args=["-O2"],
)
setup(ext_modules=cythonize([core], include_path=["src"], build_dir="build"))
