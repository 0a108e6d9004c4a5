"""Settles what a sensor's values mean from several of its frames, once for all of them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.vision.depth import DEPTH_LIMIT, one_channel, resembles_training, saw_wrapped_values
from dmcep.vision.holes import DepthSample, grid
from dmcep.vision.pixels import evident_bits
from dmcep.vision.spec import DepthSpec, InputSpec, Sensor

_GRID_SIDE = 128
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_ENOUGH_IMAGES = 4


class SensorSurvey:
    """What some (image, depth) pairs show of their sensor. What the user has `stated` wins."""

    def __init__(
        self, pairs: Iterable[tuple[np.ndarray, np.ndarray | None]], stated: Sensor | None = None
    ) -> None:
        self._stated = stated or Sensor()
        self._peaks: list[int] = []
        images, depths = [], []
        for image, depth in pairs:
            if image.dtype == np.uint16 and image.ndim in (2, 3) and image.size:
                colours = np.atleast_3d(image)[..., :3]
                self._peaks.append(int(colours.max()))
                images.append(grid(colours, _GRID_SIDE).flatten())
            if depth is not None:
                with suppress(StreamError):  # It is reported when its frame is prepared.
                    depths.append(grid(one_channel(depth), _GRID_SIDE).flatten())
        self._image_values = np.concatenate(images) if images else np.zeros(0, np.uint16)
        self._level = self._highest = 0.0
        self._shown = replace(self._settle_depth(depths), image_bits=self._image_bits())

    @property
    def sensor(self) -> Sensor:
        """For a model that is to be trained on these frames."""
        return self._shown.overridden(self._stated)

    def applied_to(self, spec: InputSpec) -> InputSpec:
        """The spec with which a trained model reads these frames."""
        sensor, known = self._shown, spec.sensor or Sensor()
        # Frames may all be dark, so they overrule the model's bit depth only with proof.
        bits = known.image_bits
        if bits and max(self._peaks, default=0) < 2**bits and not self._saturated_bits():
            sensor = replace(sensor, image_bits=bits)
        if spec.depth and resembles_training(spec.depth, self._level):
            if known.depth_holes is None:
                sensor = self._as_before_sensors(sensor, spec.depth)
            elif self._may_be(known):  # These frames may show no hole, where later ones do.
                holes = tuple(sorted({*known.depth_holes, *self._codes}))
                sensor = replace(sensor, depth_holes=holes, depth_signed=known.depth_signed)
        return replace(spec, sensor=known.overridden(sensor).overridden(self._stated))

    def _may_be(self, known: Sensor) -> bool:
        if self._shown.depth_signed:
            return bool(known.depth_signed)
        return not known.depth_signed or self._highest < 2**15

    def _as_before_sensors(self, sensor: Sensor, depth: DepthSpec) -> Sensor:
        """A model of format 1 or 2 learned 0 as a hole, and all else in its reach as readings."""
        if saw_wrapped_values(depth) and self._wrapped:
            return replace(sensor, depth_holes=(0.0,), depth_signed=False)
        far = {x for x in self._codes if abs(x - self._level) > DEPTH_LIMIT * depth.range}
        return replace(sensor, depth_holes=tuple(sorted({0.0, *far})))

    def _settle_depth(self, depths: list[np.ndarray]) -> Sensor:
        self._codes: set[float] = set()
        unsigned = [each for each in depths if each.dtype == np.uint16]
        signed = self._stated.depth_signed
        self._wrapped = bool(unsigned) and (
            DepthSample(np.concatenate(unsigned)).wraps if signed is None else signed
        )
        if not depths:
            return Sensor()
        if self._wrapped:
            depths = [x.astype(np.int16) if x.dtype == np.uint16 else x for x in depths]
        sample = DepthSample(np.concatenate(depths))
        self._level, self._codes = sample.level, sample.holes()
        self._highest = float(sample.readings.max(initial=0))
        signed = self._wrapped or sample.has_negatives
        marked = sample.has_nan or self._codes - {0}
        bed_at_zero = marked and 2 * sample.counts.get(0, 0) > sample.size
        holes = self._codes if signed or bed_at_zero else self._codes | {0.0}
        return Sensor(None, tuple(sorted(holes)), signed)

    def _image_bits(self) -> int | None:
        if not self._peaks:
            return None
        peak = max(self._peaks)
        bits = self._saturated_bits() or evident_bits(self._image_values, peak)
        if not bits and len(self._peaks) >= _ENOUGH_IMAGES and peak.bit_length() in _BIT_DEPTHS:
            return peak.bit_length()
        return bits

    def _saturated_bits(self) -> int | None:
        """The bit depth whose white two of the frames reach, and none exceeds."""
        peak = max(self._peaks, default=0)
        whites = (x for x in _BIT_DEPTHS if peak in (2**x - 1, 255 << (x - 8)))
        return next(whites, None) if self._peaks.count(peak) > 1 else None
