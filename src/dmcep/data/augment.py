"""The settings of augmentation, and the augmented samples that training draws."""

from dataclasses import dataclass

import numpy as np

from dmcep.core.config import check_range
from dmcep.data.frames import FrameSet
from dmcep.tasks import task_of
from dmcep.vision.boxes import Labels
from dmcep.vision.preprocess import Frame


@dataclass(frozen=True)
class Augmentation:
    mosaic: float = 1.0
    """The share of samples that are made of four frames."""
    affine: float = 0.7
    """The share of tiles that are scaled and turned. The rest stay as sharp as frames in use."""
    scale: float = 0.2
    turn_deg: float = 0.0
    shift: float = 0.1
    """How far a whole frame moves, as a share of its size."""
    flip_across: float = 0.5
    flip_along: float = 0.5
    light: float = 0.3
    """The strength of changes in gain, gamma and noise."""
    degraded: float = 0.0
    """The share of samples with glare, darkness, depth holes or misregistration."""
    stream_dropout: float = 0.0
    """The share of samples with one of two streams blanked, so that each learns to work alone."""
    weather: float = 0.0
    """The share of samples with rain, snow or fog."""
    shear: float = 0.1
    """For B-scans, whose samples are only sheared, mirrored (`flip_across`) and degraded."""
    rare_repeats: int = 1
    """How often an epoch shows a frame with a class that is under half as common as another."""

    def __post_init__(self) -> None:
        check_range(self, 0, 1, "mosaic", "affine", "shift", "flip_across", "flip_along", "light")
        check_range(self, 0, 1, "degraded", "stream_dropout", "weather", "shear")
        check_range(self, 1, 100, "rare_repeats")
        check_range(self, 0, 0.9, "scale")
        check_range(self, 0, 45, "turn_deg")


def augmented_sample(
    frames: FrameSet, index: int, settings: Augmentation, crop: int, rng: np.random.Generator
) -> tuple[Frame, Labels]:
    """Frame `index`, augmented, at the network's size or in a square of `crop` pixels."""
    task = task_of(frames.spec)
    frame, labels = task.augment(frames, index, settings, crop, rng)
    damages = (settings.degraded, task.degradations), (settings.stream_dropout, task.blankings)
    for share, choices in damages:
        if share and rng.random() < share and choices:
            return choices[rng.integers(len(choices))](frame, rng), labels
    return frame, labels
