"""Augmented and degraded B-scans."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dmcep.vision.boxes import Labels
from dmcep.vision.instrument import MIRRORED, PROBES
from dmcep.vision.preprocess import Frame

if TYPE_CHECKING:
    from dmcep.data.augment import Augmentation
    from dmcep.data.frames import FrameSet


def sheared_sample(
    frames: FrameSet, index: int, settings: Augmentation, crop: int, rng: np.random.Generator
) -> tuple[Frame, Labels]:
    """An echo's row is its depth in the rail, so rows never move and a crop keeps them all."""
    planes, labels = frames.frame(index).image.transpose(2, 0, 1), frames.labels[index]
    height, whole = planes.shape[1:]
    width = min(crop or whole, whole)
    if rng.random() < settings.flip_across:
        # The other way along the rail, the forward probes' echoes are the backward ones'.
        planes = planes[[*map(PROBES.index, MIRRORED), -1], :, ::-1]
        labels = labels.transformed(np.array([[-1, 0, whole], [0, 1, 0]]))
    start = rng.integers(whole - width + 1)
    # Most crops are aimed at a defect. The rest teach what sound rail looks like.
    if len(boxes := labels.boxes) and rng.random() < 0.6:
        x1, _, x2, _ = boxes[rng.integers(len(boxes))]
        start = int(np.clip(x1 - rng.random() * (width - x2 + x1), 0, whole - width))
    slope = rng.uniform(-1, 1) * settings.shear
    shifts = np.round(slope * (np.arange(height) + 0.5 - height / 2)).astype(int) - start
    sheared = np.zeros((len(planes), height, width), np.uint8)
    for shift in np.unique(shifts).tolist():
        rows, left, right = shifts == shift, max(shift, 0), min(whole + shift, width)
        sheared[:, rows, left:right] = planes[:, rows, left - shift : right - shift]
    sheared[-1] = planes[-1, :, :1]
    labels = labels.transformed(np.array([[1, slope, -slope * height / 2 - start], [0, 1, 0]]))
    return Frame(sheared.transpose(1, 2, 0), None), labels.within(0, 0, width, height)


def weak_echoes(frame: Frame, rng: np.random.Generator) -> Frame:
    """A B-scan with a quarter of its pings lost, as when the gain is low."""
    planes = frame.image.copy(order="K")
    planes[:, rng.random(planes.shape[1]) < 0.25, :-1] = 0
    return replace(frame, image=planes)


def clutter(frame: Frame, rng: np.random.Generator) -> Frame:
    """A B-scan with stray echoes that were too large for denoising, as when the gain is high."""
    planes = frame.image.copy(order="K")
    height, width, count = planes.shape
    rows, columns, probes = rng.integers((height, width - 1, count - 1), size=(width // 5, 3)).T
    planes[rows, columns, probes] = planes[rows, columns + 1, probes] = 189
    return replace(frame, image=planes)
