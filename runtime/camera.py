"""The shape of a camera class: dmcep run BUNDLE --source runtime/camera.py:Camera --out RUN.

This one renders its pictures. Put your SDK's calls in their place.
"""

import time
from collections.abc import Iterator

import numpy as np

from dmcep import Shot
from dmcep.data.synth.track import render


class Camera:
    def __init__(self, frames: int = 20) -> None:
        """Its arguments come from `source.options` in the --config file."""
        self.frames = frames

    def __iter__(self) -> Iterator[Shot]:
        for number in range(self.frames):
            gray, depth, _ = render(640, np.random.default_rng(number))
            yield Shot("image", gray, id=number, time_s=time.time())
            yield Shot("depth", depth, id=number)
