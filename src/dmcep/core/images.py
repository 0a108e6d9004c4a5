"""Image and depth files."""

import io
import math
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from dmcep.core import png
from dmcep.core.errors import DmcepError
from dmcep.core.files import check_size

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")
DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
DEPTH_MARKS = ("_depth", "-depth", ".depth")
MOST_PIXELS, LARGEST_IMAGE_MB = 128_000_000, 1100
_MAPPED_BYTES = 64e6
# Pillow warns of a torn TIFF's header, and we then refuse the file in words of our own.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
_READERS: dict[bytes, Callable[[io.BytesIO], ImageFile]] = {
    b"\x89P": PngImageFile,
    b"\xff\xd8": JpegImageFile,
    b"BM": BmpImageFile,
    b"II": TiffImageFile,
    b"MM": TiffImageFile,
}


def files_by_stem(
    folder: Path, suffixes: tuple[str, ...], marked_only: bool = False
) -> dict[str, Path]:
    """The folder's files of these kinds, in name order. Hidden and other files are passed over."""
    found: dict[str, Path] = {}
    for name in sorted(names_in(folder)):
        stem, _, suffix = name.rpartition(".")
        if marked_only and unmarked(stem) == stem:
            continue
        if f".{suffix.lower()}" in suffixes and stem and not name.startswith("."):
            if stem in found:
                raise DmcepError(
                    f"{found[stem]} and {name} have the same stem, and files pair by stem. "
                    "Remove or rename one."
                )
            found[stem] = folder / name
    return found


def names_in(folder: Path) -> list[str]:
    # A Path for each of 100,000 files would cost seconds.
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208


def unmarked(stem: str) -> str:
    """The stem of the image that a depth file such as `x_depth.png` belongs to."""
    return stem[: -len(DEPTH_MARKS[0])] if stem.lower().endswith(DEPTH_MARKS) else stem


def in_number_order(name: str) -> str:
    """A sort key by which frame 9 comes before frame 10."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(24), name)


def read_pixels(path: Path) -> np.ndarray:
    """The file's pixels at their stored bit depth, as `cv2.imread(..., IMREAD_UNCHANGED)`."""
    check_size(path, LARGEST_IMAGE_MB)
    try:
        pixels = (
            _array(path) if path.suffix.lower() == ".npy" else _picture(path.read_bytes(), path)
        )
    except (cv2.error, ValueError, EOFError):
        pixels = None
    if pixels is None:
        raise DmcepError(f"{path} is broken or is not an image. Copy it again, or remove it.")
    return pixels


def _array(path: Path) -> np.ndarray:
    mapped = np.lib.format.open_memmap(path, "r")
    # A long strip is read a tile at a time, so it may stay on the disk.
    if mapped.ndim == 3 and mapped.nbytes > _MAPPED_BYTES and mapped.shape[1] > 64 * len(mapped):
        return np.asarray(mapped)
    _check_pixels(mapped.shape[1::-1] if mapped.size < 4 * MOST_PIXELS else (mapped.size, 1), path)
    return np.load(path, allow_pickle=False)


def _picture(content: bytes, path: Path) -> np.ndarray | None:
    """Pillow states the size before any pixel is decoded."""
    if content.startswith(b"\x89PNG") and content.rfind(b"IEND") < 0:
        return None  # libpng would print a complaint of its own first.
    with suppress(KeyError, SyntaxError, OSError):  # OpenCV reads some kinds that Pillow does not.
        header = _READERS[content[:2]](io.BytesIO(content))
        _check_pixels(header.size, path)
        if header.format == "PNG" and png.is_plain_gray(content):
            return png.read_gray(content, header.mode, header.size)
    # Unlike imread, imdecode refuses a truncated JPEG instead of filling it with gray.
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)


def _check_pixels(size: tuple[int, ...], path: Path) -> None:
    if math.prod(size) > MOST_PIXELS:
        raise DmcepError(
            f"{path} has {'x'.join(map(str, size))} pixels, and the limit is "
            f"{MOST_PIXELS // 10**6} million. Cut it into pieces."
        )


def encode(pixels: np.ndarray, suffix: str, quality: int = 95) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()
