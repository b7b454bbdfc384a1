"""Make thumbnails in flat memory: threads read, processes decode and transform, and threads write.

Each `map` reads only as far ahead as its window, so a slow stage holds back those before it.
Give two directories, or none to have it make some photographs.
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageFilter

import fastq


def read(path: Path) -> tuple[str, bytes]:
    return path.name, path.read_bytes()


def transform(file: tuple[str, bytes]) -> tuple[str, Image.Image]:
    name, data = file
    with Image.open(io.BytesIO(data)) as image:
        return name, image.resize((image.width // 4, image.height // 4)).filter(ImageFilter.SHARPEN)


def make_thumbnails(source: Path, target: Path) -> int:
    def write(thumbnail: tuple[str, Image.Image]) -> None:
        name, image = thumbnail
        image.save(target / name)

    files = fastq.map(read, source.glob("*.jpg"), window=8)
    thumbnails = fastq.map(transform, files, queue="process", window=8, ordered=False)
    return sum(1 for _ in fastq.map(write, thumbnails, window=8, ordered=False))


def make_photographs(folder: Path, count: int) -> None:
    Image.merge("RGB", [Image.effect_noise((1600, 1200), 20 * band) for band in (1, 2, 3)]).save(folder / "0.jpg")
    for number in range(1, count):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as target:
        if not sys.argv[1:]:
            make_photographs(Path(source), 40)
        print(f"wrote {make_thumbnails(*map(Path, sys.argv[1:] or (source, target)))} thumbnails")
