"""A rendered frame for a model of any task, to test it where there is no data."""

from dataclasses import replace

import numpy as np

from dmcep.data.synth import bscan, track
from dmcep.data.synth.camera import COUNTS_PER_MM
from dmcep.tasks import task_of
from dmcep.vision.instrument import PACKAGED, load_instrument
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import DepthSpec, InputSpec

_RAIL_HEIGHT_MM = 228


def example_frame(spec: InputSpec, rng: np.random.Generator) -> Frame:
    return {"track": _track, "bscan": _bscan}[task_of(spec).name](spec, rng)


def _track(spec: InputSpec, rng: np.random.Generator) -> Frame:
    depth = spec.depth and DepthSpec("uint16", _RAIL_HEIGHT_MM * COUNTS_PER_MM)
    image, relief, _ = track.render(640, rng)
    return task_of(replace(spec, depth=depth, sensor=None)).prepare(image, relief)


def _bscan(spec: InputSpec, rng: np.random.Generator) -> Frame:
    own = load_instrument(PACKAGED)
    image = bscan.render(own, own.width, rng).image
    return task_of(replace(spec, instrument=own)).prepare(image, None)
