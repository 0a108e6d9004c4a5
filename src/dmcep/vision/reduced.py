"""Small copies of a pair that can be trained on: depth stays in its sensor's unit."""

import numpy as np

from dmcep.vision.depth import Depth, resize_depth, without_nan
from dmcep.vision.holes import grid_of
from dmcep.vision.pixels import shrunk
from dmcep.vision.preprocess import Frame, Pair
from dmcep.vision.spec import InputSpec

_LEVEL_SIDE = 16


def training_copy(
    spec: InputSpec,
    frame: Frame,
    raw_depth: np.ndarray | None,
    decoded: tuple[np.ndarray, Depth | None],
    long_side: int | None,
) -> Pair:
    """A pair at the network's size, or with that `long_side`. `frame` is the pair, prepared."""
    (image, depth), size = decoded, None
    if long_side or frame.window:  # An imported model's depth has lost its unit.
        scale = min((long_side or max(spec.width, spec.height)) / max(image.shape[:2]), 1)
        size = max(round(scale * image.shape[1]), 1), max(round(scale * image.shape[0]), 1)
    small = shrunk(image, size) if size else frame.image
    if depth is None or raw_depth is None or frame.depth is None or spec.depth is None:
        return small, None
    sample = depth[grid_of(depth.shape, _LEVEL_SIDE)]
    if size:
        heights = resize_depth(depth, size)
    else:
        heights = frame.depth * np.float32(spec.depth.range)
        heights += _level(sample)
    # In a type that can share a data set with the sensor's own files. `fmax` fills the holes.
    if raw_depth.dtype.kind == "f":
        return small, heights
    if sample.dtype == np.uint16:  # Unsigned, with 0 for a hole.
        heights += np.float32(0.5)
        return small, np.fmax(heights, 0, heights).clip(0, 2**16 - 1, heights).astype(np.uint16)
    return small, np.fmax(heights.round(), np.float32(np.iinfo(np.int32).min)).astype(np.int32)


def _level(sample: np.ndarray) -> np.float32:
    """The track bed's. It need not be exact, since preprocessing subtracts it again."""
    sample = without_nan(sample)
    readings = np.sort(sample[sample != 0])
    return np.float32(readings[len(readings) // 2] if readings.size else 0)
