"""Compress a directory into one tar of .gz files, with a progress bar, flat memory and a prompt Ctrl-C.

Usage: python directory.py SOURCE ARCHIVE.tar. Needs tqdm.
"""

import argparse
import gzip
import io
import sys
import tarfile
from pathlib import Path

from tqdm import tqdm

import fastq

BLOCK = 1 << 18


def compress(path: Path) -> tuple[Path, io.BytesIO]:
    packed = io.BytesIO()
    with path.open("rb") as source, gzip.open(packed, "wb", compresslevel=6) as target:
        while block := source.read(BLOCK):
            fastq.check_cancelled()  # so that Ctrl-C does not wait for the rest of a large file
            target.write(block)
    return path, packed


def main(source: Path, archive: Path) -> None:
    paths = sorted(path for path in source.rglob("*") if path.is_file() and path.resolve() != archive.resolve())
    with tarfile.open(archive, "w") as tar:
        # map stays only a few files ahead of this loop, however slow the disk is. Leaving the loop cancels the rest.
        for path, packed in tqdm(fastq.map(compress, paths), unit="file"):
            entry = tarfile.TarInfo(f"{path.relative_to(source).as_posix()}.gz")
            entry.size = packed.tell()
            packed.seek(0)
            tar.addfile(entry, packed)
    print(f"wrote {len(paths)} files to {archive}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compress a directory into one tar of .gz files.")
    parser.add_argument("source", type=Path)
    parser.add_argument("archive", type=Path)
    arguments = parser.parse_args()
    if not arguments.source.is_dir():
        parser.error(f"{arguments.source} is not a directory")
    try:
        with fastq.Runtime():  # an exception that leaves the block cancels all of its tasks
            main(arguments.source, arguments.archive)
    except KeyboardInterrupt:
        sys.exit("interrupted")
