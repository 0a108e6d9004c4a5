"""Depth maps: resized so that holes do not bleed, levelled, and checked for their unit."""

from typing import Literal, NamedTuple

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.core.pixels import MOST_HALVINGS, by_area, halved
from dmcep.core.spec import DepthSpec, UsualDepth

_SPREAD_PERCENTILE = 95
_UNUSUAL = 1.5
_FIGURES_SIDE = 48


class DepthFigures(NamedTuple):
    level: float
    spread: float


def as_depth(depth: np.ndarray) -> np.ndarray:
    """One channel of uint16 or of floats."""
    if not isinstance(depth, np.ndarray) or not depth.size:
        raise StreamError("depth", "is not an array of pixels. Check that its file was read.")
    if depth.ndim == 3 and depth.shape[2] <= 4 and depth.itemsize > 1:
        copies = depth[..., 1:3]
        if np.array_equal(copies, np.broadcast_to(depth[..., :1], copies.shape), equal_nan=True):
            depth = depth[..., 0]
    if depth.ndim != 2 or depth.dtype.kind not in "uif" or depth.itemsize == 1:
        raise StreamError(
            "depth",
            f"is {depth.dtype} with shape {depth.shape}, not one channel of 16-bit or float "
            "values. Export the raw depth map, not a preview, and check that image and depth are "
            "not swapped.",
        )
    if depth.dtype == np.uint16 or depth.dtype.kind == "f":
        return depth
    return np.where(depth == np.iinfo(depth.dtype).min, 0, depth).astype(np.float32)


def depth_kind(depth: np.ndarray) -> Literal["uint16", "float"]:
    return "float" if depth.dtype.kind == "f" else "uint16"


def resize_depth(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Depth as float32 at `size` (width, height). Holes become NaN, and do not bleed."""
    depth = without_nan(as_depth(depth))
    # In bytes, a weight of 64 can be halved three times with no rounding.
    valid = (depth != 0).view(np.uint8)
    valid *= np.uint8(4**MOST_HALVINGS)
    values, weight = (halved(each, size).astype(np.float32) for each in (depth, valid))
    return divide_out_holes(by_area(values, size), by_area(weight, size) / 4**MOST_HALVINGS)


def without_nan(depth: np.ndarray) -> np.ndarray:
    """With 0 in every hole."""
    if depth.dtype.kind != "f":
        return depth
    return np.where(np.isfinite(depth), depth, 0).astype(np.float32, copy=False)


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


def depth_figures(depth: np.ndarray) -> DepthFigures | None:
    """None for a map that is flat or all holes, which tells nothing of its unit."""
    rows, columns = (max(side // _FIGURES_SIDE, 1) for side in depth.shape[:2])
    sample = without_nan(depth[::rows, ::columns])
    if not (sample := np.sort(sample[sample != 0]).astype(np.float32)).size:
        return None
    level = sample[len(sample) // 2]
    spread = np.sort(np.abs(sample - level))[len(sample) * _SPREAD_PERCENTILE // 100]
    return DepthFigures(float(level), float(spread)) if spread else None


def check_unit(spec: DepthSpec, depth: np.ndarray, kind: str, image: np.ndarray) -> None:
    """Raise if `depth`, which was stored as `kind`, is in another unit or is the pair's image."""
    if spec.usual is None:
        if kind != spec.kind:
            raise StreamError(
                "depth",
                f"holds {kind} values, but this model takes {spec.kind} depth, so the units "
                "probably differ. Export depth as it was for training.",
            )
        return
    if (figures := depth_figures(depth)) is None:
        return
    if image.ndim == 2 and image.itemsize > 1 and any(_deviations(figures, spec.usual)):
        other = depth_figures(image)
        if other and not any(_deviations(other, spec.usual)):
            raise StreamError(
                "depth",
                "looks like an image, and its image like depth: they are swapped. Swap them back.",
            )
    check_figures(figures, spec.usual)


def check_figures(figures: DepthFigures, usual: UsualDepth) -> None:
    level, spread = _deviations(figures, usual)
    if level and level == spread:
        low, high = usual.level
        raise StreamError(
            "depth",
            f"has its track bed at {figures.level:.4g}, where {low:.4g} to {high:.4g} is usual. "
            "Its relief differs likewise, so its units or its bit depth are not the same. Export "
            "depth as it was for training.",
        )


def _deviations(figures: DepthFigures, usual: UsualDepth) -> list[int]:
    """For the level and the spread: -1 if far below the usual, 1 if far above, and otherwise 0."""
    pairs = zip(figures, (usual.level, usual.spread), strict=True)
    return [(x > high * _UNUSUAL) - (x < low / _UNUSUAL) for x, (low, high) in pairs]
