"""Depth maps: resized so that holes do not bleed, levelled, and checked for their unit."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np

from dmcep.core.errors import StreamError
from dmcep.vision.area import area_sums, has_short_period
from dmcep.vision.holes import HOLE_CODES, DepthSample, grid, grid_of
from dmcep.vision.pixels import bands, by_area, halve, halvings
from dmcep.vision.spec import DepthSpec, Sensor, UsualDepth

DEPTH_LIMIT = 2.0
"""Levelled depth is clipped here, so that one wild reading cannot swamp a frame."""
ZERO_READING = np.float32(1e-20)
"""Stands for a reading of 0 in decoded depth, where 0 itself is a hole."""
LEVEL_STEP = 4
"""The track bed is the median of every fourth row and column."""
_SPREAD_PERCENTILE = 95
_UNUSUAL = 1.5
_FIGURES_SIDE, _SCANNED_ROWS = 48, 512


class DepthFigures(NamedTuple):
    level: float
    spread: float


@dataclass(frozen=True)
class StoredDepth:
    """A sensor's values, not copied. Indexing decodes only the part that is asked for."""

    values: np.ndarray
    holes: frozenset[np.generic]
    """The codes for "no reading", in the values' type."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, part: slice | tuple[slice, slice]) -> np.ndarray:
        """As uint16 or floats, in which 0 and NaN are holes."""
        values = stored = self.values[part]
        if 0 not in self.holes:
            values = np.where(stored == 0, ZERO_READING, stored.astype(np.float32))
        elif stored.dtype != np.uint16 and stored.dtype.kind != "f":
            values = stored.astype(np.float32)
        for code in self.holes - {0}:
            with np.errstate(invalid="ignore"):  # Infinity times 0 is NaN, and still a hole.
                values = values * (stored != code)
        return values


Depth = np.ndarray | StoredDepth
"""Decoded, or decoded where it is indexed."""


def one_channel(depth: np.ndarray) -> np.ndarray:
    """The stored values, as rows and columns."""
    if not isinstance(depth, np.ndarray) or not depth.size:
        raise StreamError("depth", "is not an array of pixels. Check that its file was read.")
    if depth.ndim == 3 and depth.shape[2] <= 4 and depth.itemsize > 1:
        copies = depth[..., 1:3]
        if np.array_equal(copies, np.broadcast_to(depth[..., :1], copies.shape), equal_nan=True):
            depth = depth[..., 0]
    if depth.ndim != 2 or depth.dtype.kind not in "uif" or depth.itemsize == 1:
        raise StreamError(
            "depth",
            f"is {depth.dtype} with shape {depth.shape}, not rows and columns of 16-bit or float "
            "values. Export the raw depth map, not a preview, and check that image and depth are "
            "not swapped.",
        )
    return depth if depth.dtype.isnative else depth.astype(depth.dtype.newbyteorder("="))


def as_depth(
    depth: np.ndarray, sensor: Sensor | None = None, spec: DepthSpec | None = None
) -> np.ndarray:
    """A sensor's values as one channel of uint16 or of floats, in which 0 and NaN are holes."""
    return stored_depth(depth, sensor, spec)[:]


def stored_depth(
    depth: np.ndarray,
    sensor: Sensor | None = None,
    spec: DepthSpec | None = None,
    scan: bool = True,
) -> StoredDepth:
    """A sensor's values with their hole codes.

    Given a model's `spec`, this also takes a hole code that the model could never see as a
    reading for a hole, and refuses heights that `sensor` would misread. Without `scan` it looks
    for such codes in a small sample alone.
    """
    depth, sensor = one_channel(depth), sensor or Sensor()
    if sensor.depth_signed and depth.dtype == np.uint16:
        if spec and DepthSample(grid(depth, _FIGURES_SIDE) ^ np.uint16(2**15)).wraps:
            raise StreamError(
                "depth",
                "has readings on both sides of 32768, but the sensor is taken to be signed. State "
                "`depth_signed: false`, or export depth as it was for training.",
            )
        depth = depth.view(np.int16)
    holes = {0.0} if sensor.depth_holes is None else set(sensor.depth_holes)
    if depth.dtype.kind == "i":
        holes.add(np.iinfo(depth.dtype).min)
    if spec:
        sample = DepthSample(grid(depth, _FIGURES_SIDE))
        if not sensor.depth_signed:
            _check_unsigned(sample, spec, depth.dtype == np.uint16)
        holes |= _unreachable_codes(depth if scan else depth[:1], sample, spec, holes)
    codes = (_in_type(hole, depth.dtype) for hole in holes)
    return StoredDepth(depth, frozenset(code for code in codes if code is not None))


def resembles_training(spec: DepthSpec, level: float) -> bool:
    """Whether a track bed at `level` may be that of the model's own sensor."""
    low, high = spec.usual.level if spec.usual else (level, level)
    return low - spec.range <= level <= high + spec.range


def saw_wrapped_values(spec: DepthSpec) -> bool:
    """Whether the model's relief is so tall that it may have learned -1 as 65535."""
    return spec.range >= 2**14


def _in_type(code: float, dtype: np.dtype) -> np.generic | None:
    """None if no value of this type is `code`. In 16 bits, -32768 and 32768 are the same."""
    if dtype.kind == "f":
        return dtype.type(code) if abs(code) <= float(np.finfo(dtype).max) else None
    info = np.iinfo(dtype)
    low, high = (-(2**15), 2**16 - 1) if dtype.itemsize == 2 else (info.min, min(info.max, 2**62))
    return np.int64(code).astype(dtype) if low <= code <= high and code % 1 == 0 else None


def _unreachable_codes(
    depth: np.ndarray, sample: DepthSample, spec: DepthSpec, known: set[float]
) -> set[float]:
    """Hole codes beyond the relief that the network sees. As readings they would be clipped."""
    # The sample may miss a small hole, and a few pixels of 65535 are a peak after resizing.
    rows = depth[:: max(min(depth.shape) // _SCANNED_ROWS, 1)]
    extremes = [rows.max()] if depth.dtype.kind == "u" else [rows.max(), rows.min()]
    codes = (sample.counts.keys() | HOLE_CODES.intersection(map(float, extremes))) - known
    if not codes:
        return codes
    reach = DEPTH_LIMIT * max(spec.range, sample.quantile(0.75) - sample.quantile(0.25))
    far = (code for code in codes if abs(code - sample.level) > reach)
    return {code for code in far if sample.is_apart(code) or sample.is_spike(code)}


def _check_unsigned(sample: DepthSample, spec: DepthSpec, may_wrap: bool) -> None:
    if may_wrap:
        signed = not saw_wrapped_values(spec) and sample.wraps
    else:
        around_zero = sample.has_negatives and not sample.is_outside(0)
        signed = around_zero and not resembles_training(spec, sample.level)
    if signed:
        raise StreamError(
            "depth",
            "holds signed heights on both sides of 0, but the sensor is taken to be unsigned, with "
            "0 for a hole. State `depth_signed: true` and its `depth_holes`, or export depth as it "
            "was for training.",
        )


def depth_kind(depth: np.ndarray) -> Literal["uint16", "float"]:
    return "float" if depth.dtype.kind == "f" else "uint16"


def resize_depth(depth: Depth, size: tuple[int, int]) -> np.ndarray:
    """Depth as float32 at `size` (width, height). Holes become NaN, and do not bleed."""
    if isinstance(depth, np.ndarray):
        depth = stored_depth(depth)
    values, readings, most = _halved_with_readings(depth, halvings(depth.shape, size))
    if has_short_period(values.shape, size):
        (values, _), (readings, total) = area_sums(values, size), area_sums(readings, size)
    else:
        values, readings = (by_area(x.astype(np.float32), size) for x in (values, readings))
        total = 1
    readings /= most
    return divide_out_holes(values, readings, total)


def _halved_with_readings(depth: StoredDepth, count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Means with 0 for holes, how many readings went into each, and how many could have."""
    if not count:
        whole = without_nan(depth[:])
        return whole, whole != 0, 1
    values, shares = [], []
    for rows in bands(depth.shape):
        band = without_nan(depth[rows])
        # First, since it reads the band from memory in order, which halving does not.
        shares.append(halve(cv2.compare(band, 0, cv2.CMP_NE), count))  # type: ignore[call-overload]
        values.append(halve(band, count))
    # The shares of 255 were rounded, but by much less than one reading's.
    readings = cv2.convertScaleAbs(np.concatenate(shares), alpha=4**count / 255)
    return np.concatenate(values), readings, 4**count


def without_nan(depth: np.ndarray) -> np.ndarray:
    """With 0 in every hole."""
    if depth.dtype.kind != "f":
        return depth
    return np.where(np.isfinite(depth), depth, 0).astype(np.float32, copy=False)


def level_depth(depth: Depth, size: tuple[int, int]) -> np.ndarray:
    """Resized depth less the frame's own median, which is the level of the track bed."""
    small = resize_depth(depth, size)
    sample = np.sort(small[::LEVEL_STEP, ::LEVEL_STEP], None)  # Holes come last.
    count = int(sample.searchsorted(np.float32(np.nan)))
    small -= (sample[(count - 1) // 2] + sample[count // 2]) / np.float32(2)
    return small


def divide_out_holes(values: np.ndarray, weight: np.ndarray, total: int = 1) -> np.ndarray:
    """Finish resampling depth whose holes were 0, given its validity resampled the same way.

    Each pixel becomes the mean of its valid sources alone, or a hole if most were holes. `total`
    is the weight of a pixel that has none.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        means = values / weight
    np.putmask(means, weight < total / 2, np.nan)
    return means


def depth_figures(depth: Depth) -> DepthFigures | None:
    """None for a map that is flat or all holes, which tells nothing of its unit."""
    sample = without_nan(depth[grid_of(depth.shape, _FIGURES_SIDE)])
    if not (sample := np.sort(sample[sample != 0]).astype(np.float32)).size:
        return None
    level = sample[len(sample) // 2]
    spread = np.sort(np.abs(sample - level))[len(sample) * _SPREAD_PERCENTILE // 100]
    return DepthFigures(float(level), float(spread)) if spread else None


def check_unit(spec: DepthSpec, depth: Depth, kind: str, image: np.ndarray) -> None:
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
