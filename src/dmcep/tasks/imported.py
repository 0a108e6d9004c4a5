"""The task of an imported detector: camera frames, processed as in the framework that made it."""

from dataclasses import dataclass

import numpy as np

from dmcep.tasks.track.task import TrackTask
from dmcep.vision.depth import Depth
from dmcep.vision.instrument import Instrument
from dmcep.vision.letterbox import padded, resized, scaled_depth, window_of
from dmcep.vision.pixels import with_channels
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import InputSpec, PreprocessingConfig


@dataclass(frozen=True)
class ImportedTask(TrackTask):
    config: PreprocessingConfig

    def with_instrument(self, instrument: Instrument | None) -> InputSpec:
        return self.spec  # It takes any picture as it is, so it needs no profile.

    def fit(self, image: np.ndarray, depth: Depth | None) -> Frame:
        config, size = self.config, (self.spec.width, self.spec.height)
        window = window_of(image.shape, size, config.resize)
        pixels = with_channels(resized(image, window, config.interpolation), self.spec.channels)
        scaled = None
        if depth is not None and config.depth:
            scaled = scaled_depth(depth[:], window, config.depth)
            scaled = padded(scaled, window, size, config.depth.pad)
        return Frame(padded(pixels, window, size, config.pad), scaled, window)

    @property
    def nms(self) -> tuple[None, float]:
        # Other frameworks suppress duplicates before they clip, and so must we to agree with them.
        return None, self.config.nms_iou
