"""The one preprocessing, for training, calibration, evaluation and the car."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.spec import InputSpec

Feed = dict[str, np.ndarray]
"""A batch as the network takes it, by input name."""

DEPTH_LIMIT = 2.0
"""Levelled depth is clipped here, so that one wild reading cannot swamp a frame."""
_MOST_HALVINGS = 3


@dataclass(frozen=True)
class Frame:
    """A frame at the network's size."""

    image: np.ndarray
    """uint8, height x width x channels."""
    depth: np.ndarray | None
    """float32, height x width: 0 on the track bed, NaN in a hole."""


class StreamError(DmcepError):
    """An array that cannot be used. Whoever read it from a file puts the file's name first."""

    def __init__(self, stream: str, problem: str) -> None:
        super().__init__(f"The {stream} {problem}")
        self.stream, self.problem = stream, problem


def prepare(spec: InputSpec, image: np.ndarray, depth: np.ndarray | None) -> Frame:
    """Resize a pair to the network's size, and level the depth against the track bed."""
    size = (spec.width, spec.height)
    pixels = _prepare_image(image, size, spec.channels)
    if spec.depth is None:
        return Frame(pixels, None)
    if depth is None:
        raise StreamError("depth", "map is missing, and this model has a depth stream. Pass one.")
    if (kind := depth_kind(depth)) != spec.depth.kind:
        raise StreamError(
            "depth",
            f"holds {kind} values, but this model takes {spec.depth.kind} depth, so the units "
            "probably differ. Export depth as it was for training.",
        )
    if abs(depth.shape[1] / depth.shape[0] * image.shape[0] / image.shape[1] - 1) > 0.02:
        raise StreamError(
            "depth",
            f"is {depth.shape[1]}x{depth.shape[0]} and its image {image.shape[1]}x"
            f"{image.shape[0]}, so they do not show the same area. Export a registered pair.",
        )
    relief = level_depth(depth, size) / np.float32(spec.depth.range)
    return Frame(pixels, np.clip(relief, -DEPTH_LIMIT, DEPTH_LIMIT))


def to_feed(frames: Sequence[Frame]) -> Feed:
    """Stack frames as `image` (uint8 NCHW) and `depth` (float32 NCHW: relief, and 0 in holes)."""
    feed = {"image": np.stack([frame.image.transpose(2, 0, 1) for frame in frames])}
    if depths := [frame.depth for frame in frames if frame.depth is not None]:
        planes = np.zeros((len(depths), 2, *depths[0].shape), np.float32)
        for plane, depth in zip(planes, depths, strict=True):
            plane[1] = valid = depth == depth
            np.copyto(plane[0], depth, where=valid)
        feed["depth"] = planes
    return feed


def depth_kind(depth: np.ndarray) -> Literal["uint16", "float"]:
    if not isinstance(depth, np.ndarray) or not depth.size:
        raise StreamError("depth", "is not an array of pixels. Check that its file was read.")
    if depth.ndim == 2 and depth.dtype == np.uint16:
        return "uint16"
    if depth.ndim == 2 and depth.dtype.kind == "f":
        return "float"
    raise StreamError(
        "depth",
        f"is {depth.dtype} with shape {depth.shape}, not one channel of 16-bit or float values. "
        "Export the raw depth map, not a preview.",
    )


def resize_depth(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Depth as float32 at `size` (width, height). Holes become NaN, and do not bleed."""
    if depth.dtype.kind == "f":
        depth = np.where(np.isfinite(depth), depth, 0).astype(np.float32, copy=False)
    # In bytes, a weight of 64 can be halved three times with no rounding.
    valid = (depth != 0).view(np.uint8) * np.uint8(4**_MOST_HALVINGS)
    values, weight = (_halved(each, size).astype(np.float32) for each in (depth, valid))
    return divide_out_holes(_resize(values, size), _resize(weight, size) / 4**_MOST_HALVINGS)


def level_depth(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resized depth less the frame's own median, which is the level of the track bed."""
    small = resize_depth(depth, size)
    sample = small[::4, ::4]
    sample = sample[sample == sample]
    return small - np.median(sample) if sample.size else np.full_like(small, np.nan)


def divide_out_holes(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Finish resampling depth whose holes were 0, given its validity resampled the same way.

    Each pixel becomes the mean of its valid sources alone, or a hole if most were holes.
    """
    return np.divide(values, weight, out=np.full_like(values, np.nan), where=weight >= 0.5)


def _prepare_image(image: np.ndarray, size: tuple[int, int], channels: int) -> np.ndarray:
    if not isinstance(image, np.ndarray) or not image.size:
        raise StreamError("image", "is not an array of pixels. Check that its file was read.")
    image = np.atleast_3d(image) if image.ndim == 2 else image
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise StreamError(
            "image",
            f"is {image.dtype} with shape {image.shape}, not an 8-bit gray or colour picture. "
            "Save it with 8 bits, and check that image and depth are not swapped.",
        )
    small = np.atleast_3d(_resize(_halved(image, size), size))[..., :3]
    if small.shape[2] != channels:
        code = cv2.COLOR_BGR2GRAY if channels == 1 else cv2.COLOR_GRAY2BGR
        small = np.atleast_3d(cv2.cvtColor(small, code))
    return small


def _halved(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Most of the way down to `size`. OpenCV halves many times faster than it scales freely."""
    for _ in range(_MOST_HALVINGS):
        height, width = pixels.shape[:2]
        if width % 2 or height % 2 or width < 3 * size[0] or height < 3 * size[1]:
            break
        pixels = _resize(pixels, (width // 2, height // 2))
    return pixels


def _resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
