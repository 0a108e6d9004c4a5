"""Learns a model's input spec from its training frames."""

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import ordered_map
from dmcep.core.preprocess import depth_kind, level_depth
from dmcep.core.spec import STRIDES, DepthSpec, InputSpec
from dmcep.data.dataset import Dataset, Sample

_SURVEYED = 64
_RANGE_PERCENTILE = 99


def survey(dataset: Dataset, long_side: int, with_depth: bool) -> InputSpec:
    """The input that keeps the frames' aspect, their colour if they have any, and their relief."""
    samples = dataset.samples("train")
    samples = samples[:: max(len(samples) // _SURVEYED, 1)]
    shapes, colours = zip(*ordered_map(_shape_and_colour, samples), strict=True)
    shape = np.median(shapes, 0)
    cells = (shape / shape.max() * long_side / STRIDES[-1]).round().clip(1)
    height, width = (int(count) * STRIDES[-1] for count in cells)
    depth = _depth_spec(samples, (width, height)) if with_depth else None
    return InputSpec(height, width, 3 if any(colours) else 1, depth)


def _shape_and_colour(sample: Sample) -> tuple[tuple[int, ...], bool]:
    image = np.atleast_3d(sample.read(with_depth=False)[0])
    # Gray saved as a colour JPEG has channels that differ by a count or two.
    return image.shape[:2], bool(np.ptp(image[::8, ::8, :3], axis=2).mean() > 2)


def _depth_spec(samples: list[Sample], size: tuple[int, int]) -> DepthSpec:
    reliefs = []
    for sample in samples:
        depth = sample.read(with_depth=True)[1]
        assert depth is not None
        with sample.naming_files():
            kind = depth_kind(depth)
        relief = level_depth(depth, size)[::2, ::2]
        reliefs.append(np.abs(relief[np.abs(relief) > 0]))
    if not (spread := np.concatenate(reliefs)).size:
        raise DmcepError(
            f"{samples[0].depth} and the other depth maps are flat or all holes. "
            "Export the raw depth, or remove the depth folder to train on images alone."
        )
    return DepthSpec(kind, float(np.percentile(spread, _RANGE_PERCENTILE)))
