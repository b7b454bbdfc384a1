"""What the tasks of the `data` group do. Only those trials import this, and with it NumPy."""

import io
from pathlib import Path
from typing import Any

import numpy as np


def total(array: np.ndarray) -> float:
    return float(array.sum())


def filled(size: int, value: int) -> np.ndarray:
    return np.full(size // 8, value, float)


def look_up(table: Any, key: int) -> int:
    return int(table[key])


def read(path: Path) -> tuple[str, bytes]:
    return path.name, path.read_bytes()


def transform(file: tuple[str, bytes]) -> tuple[str, Any]:
    from PIL import Image, ImageFilter

    with Image.open(io.BytesIO(file[1])) as image:
        return file[0], image.resize((image.width // 4, image.height // 4)).filter(ImageFilter.SHARPEN)


def write(folder: Path, thumbnail: tuple[str, Any]) -> int:
    thumbnail[1].save(folder / thumbnail[0])
    return (folder / thumbnail[0]).stat().st_size


def make_photographs(folder: Path, count: int) -> None:
    from PIL import Image

    noise = np.random.default_rng(0).integers(96, 160, (1200, 1600, 3), np.uint8)
    Image.fromarray(noise).save(folder / "0.jpg")
    for number in range(1, count):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")
