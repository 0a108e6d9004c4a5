"""Learns a model's input spec from its training frames."""

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import Dataset
from dmcep.data.sample import Sample
from dmcep.vision.depth import DepthFigures, as_depth, depth_figures, depth_kind, level_depth
from dmcep.vision.pixels import eight_bit
from dmcep.vision.spec import DepthSpec, InputSpec, Sensor, UsualDepth, input_size

_SURVEYED = 64
_RANGE_PERCENTILE = 99


def survey(
    dataset: Dataset, long_side: int, with_depth: bool, tile_px: int | None = None
) -> InputSpec:
    """The input that keeps the frames' aspect, their colour if they have any, and their relief."""
    if known := dataset.task.known_input(long_side):
        if tile_px:
            raise DmcepError(
                f"{dataset.source} has B-scans, whose profile sets their tiles. Leave out `tile`."
            )
        return known
    samples = surveyed(dataset.samples("train"))
    return camera_spec(samples, dataset.sensor, long_side, with_depth, tile_px)


def camera_spec(
    samples: list[Sample],
    sensor: Sensor,
    long_side: int,
    with_depth: bool,
    tile_px: int | None = None,
) -> InputSpec:
    looks = ordered_map(lambda sample: _shape_and_colour(sample, sensor), samples)
    shapes, colours = zip(*looks, strict=True)
    if tile_px and tile_px >= np.max(shapes):
        tile_px = None  # These frames go in whole, so the model keeps the checks of whole frames.
    rows, columns = np.median(shapes, 0).clip(max=tile_px or np.inf).tolist()
    height, width = input_size((rows, columns), long_side)
    depth = depth_spec(samples, (width, height), sensor) if with_depth else None
    return InputSpec(
        *(height, width, 3 if any(colours) else 1, depth),
        sensor=sensor,
        aspect=round(columns / rows, 6),
        tile=(round(columns), round(rows)) if tile_px else None,
    )


def surveyed(samples: list[Sample]) -> list[Sample]:
    return samples[:: max(len(samples) // _SURVEYED, 1)]


def _shape_and_colour(sample: Sample, sensor: Sensor) -> tuple[tuple[int, ...], bool]:
    with sample.naming_files():
        image = eight_bit(sample.read(with_depth=False)[0], sensor.image_bits)
    # Gray saved as a colour JPEG has channels that differ by a count or two.
    return image.shape[:2], bool(np.ptp(image[::8, ::8, :3], axis=2).mean() > 2)


def depth_spec(samples: list[Sample], size: tuple[int, int], sensor: Sensor) -> DepthSpec:
    def measure(sample: Sample) -> tuple:
        with sample.naming_files():
            stored = sample.read(with_depth=True)[1]
            assert stored is not None
            depth = as_depth(stored, sensor)
            relief = np.abs(level_depth(depth, size)[::2, ::2])
        return depth_kind(stored), relief[relief > 1e-12], depth_figures(depth)

    kinds, reliefs, figures = zip(*ordered_map(measure, samples), strict=True)
    if not (relief := np.concatenate(reliefs)).size:
        raise DmcepError(
            f"{samples[0].depth} and the other depth maps are flat or all holes. "
            "Export the raw depth, or remove the depth folder to train on images alone."
        )
    usual = None if sensor.depth_signed else usual_depth([each for each in figures if each])
    return DepthSpec(kinds[0], float(np.percentile(relief, _RANGE_PERCENTILE)), usual)


def usual_depth(figures: list[DepthFigures]) -> UsualDepth | None:
    """None for depth around zero, such as heights, whose level says nothing of the unit."""
    table = np.array(figures).reshape(-1, 2)
    if not len(table) or table.min() <= 0:
        return None
    # A stray file in another unit must not become part of what is usual.
    ratios = np.log(table / np.quantile(table, 0.5, 0, method="lower"))
    table = table[~((np.abs(ratios) > np.log(3)).all(1) & (ratios.prod(1) > 0))]
    (low, least), (high, most) = table.min(0).tolist(), table.max(0).tolist()
    return UsualDepth((low, high), (least, most))
