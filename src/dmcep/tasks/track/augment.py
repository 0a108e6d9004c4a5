"""Augmented camera frames. One transform moves image, depth and boxes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from dmcep.tasks.track import weather
from dmcep.vision.boxes import Labels
from dmcep.vision.depth import divide_out_holes
from dmcep.vision.preprocess import Frame

if TYPE_CHECKING:
    from dmcep.data.augment import Augmentation
    from dmcep.data.frames import FrameSet


def mosaic_sample(
    frames: FrameSet, index: int, settings: Augmentation, crop: int, rng: np.random.Generator
) -> tuple[Frame, Labels]:
    height, width = frames.spec.height, frames.spec.width
    if crop:
        height, width = min(crop, height), min(crop, width)
    windows = [(0, 0, width, height)]
    if rng.random() < settings.mosaic:
        x, y = (int(side * rng.uniform(0.35, 0.65)) for side in (width, height))
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]

    image = np.empty((height, width, frames.spec.channels), np.uint8)
    depth = np.empty((height, width), np.float32) if frames.spec.depth else None
    kept = []
    for window in windows:
        x1, y1, x2, y2 = window
        frame, labels = frames.frame(index), frames.labels[index]
        matrix = _placement(frame, labels, (x2 - x1, y2 - y1), settings, rng)
        tile = _warp(frame, matrix, (x2 - x1, y2 - y1))
        image[y1:y2, x1:x2] = _relight(tile.image, settings.light, rng)
        if depth is not None:
            depth[y1:y2, x1:x2] = tile.depth
        kept.append(labels.transformed(matrix, (x1, y1)).within(*window))
        index = int(rng.integers(len(frames)))
    if settings.weather and rng.random() < settings.weather:
        image = weather.KINDS[rng.integers(len(weather.KINDS))](image, rng)
    return Frame(image, depth), Labels.joined(kept)


def _placement(
    frame: Frame,
    labels: Labels,
    size: tuple[int, int],
    settings: Augmentation,
    rng: np.random.Generator,
) -> np.ndarray:
    """The 2x3 matrix from the frame's coordinates to a tile's."""
    source, tile = np.array(frame.image.shape[1::-1]), np.array(size)
    linear = np.diag(np.where(rng.random(2) < (settings.flip_across, settings.flip_along), -1.0, 1))
    if rng.random() < settings.affine:
        zoom = 1 + settings.scale * (rng.uniform(-1, 1) + rng.uniform(-0.2, 0.2, 2) / 2)
        turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(-1, 1) * settings.turn_deg, 1)[:, :2]
        linear = turn @ linear * zoom
    if (tile == source).all():
        focus = source * (0.5 + rng.uniform(-1, 1, 2) * settings.shift)
    elif len(labels.boxes) and rng.random() < 0.85:
        # Track is mostly bare, so a tile taken at random would seldom teach anything.
        box = labels.boxes[rng.integers(len(labels.boxes))]
        slack = np.maximum(tile - (box[2:] - box[:2]), tile / 3) / 2
        focus = (box[:2] + box[2:]) / 2 + rng.uniform(-1, 1, 2) * slack
    else:
        focus = rng.uniform(tile / 2, source - tile / 2)
    return np.column_stack([linear, np.round(tile / 2 - linear @ focus)])


def _warp(frame: Frame, matrix: np.ndarray, size: tuple[int, int]) -> Frame:
    # Boxes count from the corner of the first pixel, OpenCV from its centre.
    centred = matrix.copy()
    centred[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5
    image = np.ascontiguousarray(frame.image)
    image = np.atleast_3d(cv2.warpAffine(image, centred, size, borderValue=cv2.mean(image)))
    if frame.depth is None:
        return Frame(image, None)
    valid = frame.depth == frame.depth
    values = cv2.warpAffine(np.where(valid, frame.depth, np.float32(0)), centred, size)
    weight = cv2.warpAffine(valid.astype(np.float32), centred, size)
    return Frame(image, divide_out_holes(values, weight))


def _relight(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    gain, gamma = np.exp(rng.uniform(-1, 1, 2) * strength * (1, 0.5))
    curve = (255 * gain * np.linspace(0, 1, 256) ** gamma).astype(np.float32)
    noise = rng.standard_normal(image.shape, np.float32) * (rng.random() ** 2 * strength * 10)
    return (curve[image] + noise).round().clip(0, 255).astype(np.uint8)
