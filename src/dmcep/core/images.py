"""Image and depth files."""

from pathlib import Path

import cv2
import numpy as np

from dmcep.core.errors import DmcepError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")
DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")


def files_by_stem(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """The folder's files of these kinds, in name order. Hidden and other files are passed over."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if path.suffix.lower() in suffixes and not path.name.startswith("."):
            if path.stem in found:
                raise DmcepError(
                    f"{found[path.stem]} and {path.name} have the same stem, and files pair by "
                    "stem. Remove or rename one."
                )
            found[path.stem] = path
    return found


def read_pixels(path: Path) -> np.ndarray:
    """The file's pixels at their stored bit depth, as `cv2.imread(..., IMREAD_UNCHANGED)`."""
    try:
        if path.suffix.lower() == ".npy":
            pixels = np.load(path, allow_pickle=False)
        else:
            # Unlike imread, imdecode refuses a truncated JPEG instead of filling it with gray.
            content = path.read_bytes()
            if content.startswith(b"\x89PNG") and content.rfind(b"IEND") < 0:
                raise EOFError  # libpng would print a complaint of its own first.
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except (cv2.error, ValueError, EOFError):
        pixels = None
    if pixels is None:
        raise DmcepError(f"{path} is broken or is not an image. Copy it again, or remove it.")
    return pixels


def encode(pixels: np.ndarray, suffix: str, quality: int = 95) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()
