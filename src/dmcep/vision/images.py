"""Image and depth files."""

import io
import math
import os
import re
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import PREFIXES
from PIL.WebPImagePlugin import WebPImageFile

from dmcep.core.errors import DmcepError, StreamError
from dmcep.core.files import check_size
from dmcep.vision import png, tiff
from dmcep.vision.orientation import ORIENTATION_TAG, is_sideways, upright, upright_partner
from dmcep.vision.spec import Stream

TIFF_SUFFIXES = (".tif", ".tiff")
_NETPBM_SUFFIXES = (".pgm", ".ppm", ".pnm", ".pbm")
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
IMAGE_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".bmp", ".webp", *TIFF_SUFFIXES, *_NETPBM_SUFFIXES)
DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, ".pfm", ".npy")
DEPTH_MARKS = ("_depth", "-depth", ".depth")
MOST_PIXELS, LARGEST_IMAGE_MB = 128_000_000, 1100
_MAPPED_BYTES = 64e6
_PNG_TAIL_BYTES = 2**16
_BAD_HEADER = (KeyError, SyntaxError, OSError, ValueError, TypeError, OverflowError, struct.error)
# Pillow warns of a corrupt TIFF's header, and we then refuse the file in words of our own.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
_READERS: dict[bytes, Callable[[IO[bytes]], ImageFile]] = {
    b"\x89P": PngImageFile,
    b"\xff\xd8": JpegImageFile,
    b"BM": BmpImageFile,
    b"RI": WebPImageFile,
    **{b"P%c" % kind: PpmImageFile for kind in b"123456f"},
}


class Header(NamedTuple):
    """What a file says before any pixel is decoded."""

    stored_size: tuple[int, int]
    orientation: int = 1
    pages: tuple[tiff.Page, ...] = ()
    """Only a TIFF has them."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in the upright view."""
        return self.stored_size[::-1] if is_sideways(self.orientation) else self.stored_size

    @property
    def turns_every_page(self) -> bool:
        pictures = [page.orientation for page in self.pages if page.is_picture]
        return 1 not in (self.orientation, *pictures)


class _Decoded(NamedTuple):
    pages: list[np.ndarray]
    """Upright. Of two, the image comes first and its depth second."""
    header: Header | None = None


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


def read_pixels(path: Path, stream: Stream = "image") -> np.ndarray:
    """The file's pixels, upright and at their stored bit depth. A TIFF may hold both streams."""
    file = _read(path)
    return file.pages[0] if stream == "image" else _depth_page(file, path)


def read_pair(image: Path, depth: Path) -> tuple[np.ndarray, np.ndarray]:
    """Both streams, upright. `depth` may be `image` itself, if that is a TIFF of two pages."""
    first = _read(image)
    if depth == image and len(first.pages) == 1:
        raise DmcepError(f"{image} has no second page with depth. Add one, or a depth file.")
    second = first if depth == image else _read(depth)
    values = _depth_page(second, depth)
    if first.header and not (second.header and second.header.turns_every_page):
        try:
            values = upright_partner(values, first.pages[0], first.header.orientation)
        except StreamError as error:
            raise DmcepError(f"{depth} {error.problem}") from error
    return first.pages[0], values


def read_header(path: Path) -> Header | None:
    """None if Pillow cannot read it. OpenCV reads some kinds that Pillow does not."""
    with path.open("rb") as file:
        return _header(file, path)


def has_depth_page(path: Path) -> bool:
    """Whether `path` is a TIFF of two pages."""
    with suppress(DmcepError, OSError):  # They are reported when the file is read.
        header = read_header(path) if path.suffix.lower() in TIFF_SUFFIXES else None
        return header is not None and sum(page.is_picture for page in header.pages) == 2
    return False


def _read(path: Path) -> _Decoded:
    check_size(path, LARGEST_IMAGE_MB)
    try:
        return _Decoded([_array(path)]) if path.suffix.lower() == ".npy" else _picture(path)
    except (cv2.error, ValueError, EOFError) as error:
        raise DmcepError(
            f"{path} is broken or is not an image. Copy it again, or remove it."
        ) from error


def _depth_page(file: _Decoded, path: Path) -> np.ndarray:
    if file.header and any(page.channels == 2 for page in file.header.pages):
        raise DmcepError(
            f"{path} has two channels, and does not say which is depth. Save intensity and range "
            "as two pages, or as two files."
        )
    return file.pages[-1]


def _array(path: Path) -> np.ndarray:
    mapped = np.lib.format.open_memmap(path, "r")
    # A long strip is read a tile at a time, so it may stay on the disk.
    if mapped.ndim == 3 and mapped.nbytes > _MAPPED_BYTES and mapped.shape[1] > 64 * len(mapped):
        return np.asarray(mapped)
    _check_pixels(mapped.shape[1::-1] if mapped.size < 4 * MOST_PIXELS else (mapped.size, 1), path)
    return np.load(path, allow_pickle=False)


def _picture(path: Path) -> _Decoded:
    content = path.read_bytes()
    if content.startswith(b"\x89PNG") and content.rfind(b"IEND") < 0:
        raise EOFError  # libpng would print a complaint of its own first.
    header = _header(io.BytesIO(content), path)
    if header and header.pages:  # OpenCV turns a TIFF upright itself, and no other kind.
        return _Decoded(_tiff_pages(content, header, path), header)
    if header and png.is_plain_gray(content):
        pixels: np.ndarray | None = png.read_gray(content, header.stored_size)
    else:
        # Unlike imread, imdecode refuses a truncated JPEG instead of filling it with gray.
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    if content.startswith(b"P5") and pixels.itemsize == 2:
        pixels = _in_true_byte_order(pixels)
    return _Decoded([upright(pixels, header.orientation if header else 1)], header)


def _header(file: IO[bytes], path: Path) -> Header | None:
    start = file.read(4)
    file.seek(0)
    with suppress(*_BAD_HEADER):
        if start in PREFIXES and (pages := tuple(tiff.pages(file))):
            for page in pages:
                _check_pixels(page.size, path)
            first = max(pages, key=lambda page: page.is_picture)
            return Header(first.size, first.orientation, pages)
        opened = _READERS[start[:2]](file)
        _check_pixels(opened.size, path)
        return Header(opened.size, _orientation(opened, file))
    return None


def _orientation(opened: ImageFile, file: IO[bytes]) -> int:
    """From EXIF alone: Pillow's `getexif` would decode every PNG, and also heed stale XMP."""
    with suppress(*_BAD_HEADER):  # Viewers pass over corrupt EXIF too.
        if opened.format == "PNG" and "exif" not in opened.info:
            file.seek(max(file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES, 0))
            if b"eXIf" in file.read():  # It may follow the pixels.
                opened.load()
        exif = Image.Exif()
        exif.load(opened.info.get("exif", b""))
        return int(exif.get(ORIENTATION_TAG, 1))
    return 1


def _tiff_pages(content: bytes, header: Header, path: Path) -> list[np.ndarray]:
    wanted = [index for index, page in enumerate(header.pages) if page.is_picture] or [0]
    pages = []
    if len(wanted) <= 2:
        decoded = cv2.imdecodemulti(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)[1]
        if len(decoded) <= wanted[-1]:
            raise ValueError("a page is corrupt")
        # The wider, signed or float page is the range. Of two alike it is the second.
        pages = sorted(
            (decoded[i] for i in wanted), key=lambda x: (x.dtype.kind != "u", x.itemsize)
        )
    if not pages or (len(pages) == 2 and pages[1].itemsize == 1):
        raise DmcepError(
            f"{path} has {len(wanted)} pages, which are not one image and its depth. Save each "
            "frame as one file, or as two pages: intensity, then raw range."
        )
    return pages


def _in_true_byte_order(pixels: np.ndarray) -> np.ndarray:
    """A PGM is big-endian, but recorders such as the HoloLens's write little-endian memory.

    In the wrong order, noise lands in the high byte and every step is 256 times as tall.
    """
    rows = pixels[:: max(len(pixels) // 32, 1)]
    as_read, swapped = (
        np.abs(np.diff(x.astype(np.int32))).clip(0, 512).sum() for x in (rows, rows.byteswap())
    )
    return pixels.byteswap() if (rows % 256).any() and as_read > 3 * swapped else pixels


def _check_pixels(size: tuple[int, ...], path: Path) -> None:
    if math.prod(size) > MOST_PIXELS:
        raise DmcepError(
            f"{path} has {'x'.join(map(str, size))} pixels, and the limit is "
            f"{MOST_PIXELS // 10**6} million. Cut it into pieces."
        )


def encode(pixels: np.ndarray, suffix: str, quality: int = 95) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()
