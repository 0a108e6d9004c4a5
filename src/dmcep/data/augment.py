"""Augmented samples. One transform moves image, depth and boxes; light changes the image alone."""

from dataclasses import dataclass

import cv2
import numpy as np

from dmcep.core.config import check_range
from dmcep.data import weather
from dmcep.data.degrade import blankings, degradations
from dmcep.data.frames import FrameSet
from dmcep.vision.boxes import Labels
from dmcep.vision.depth import divide_out_holes
from dmcep.vision.instrument import MIRRORED, PROBES
from dmcep.vision.preprocess import Frame

Window = tuple[int, int, int, int]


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


def training_view(
    frames: FrameSet, index: int, settings: Augmentation, crop: int, rng: np.random.Generator
) -> tuple[Frame, Labels]:
    """Frame `index`, augmented, at the network's size or in a square of `crop` pixels."""
    make = _bscan_view if frames.spec.instrument else _camera_view
    view, labels = make(frames, index, settings, crop, rng)
    for share, kinds in (settings.degraded, degradations), (settings.stream_dropout, blankings):
        if share and rng.random() < share and (choices := kinds(frames.spec)):
            return choices[rng.integers(len(choices))](view, rng), labels
    return view, labels


def _bscan_view(
    frames: FrameSet, index: int, settings: Augmentation, crop: int, rng: np.random.Generator
) -> tuple[Frame, Labels]:
    """An echo's row is its depth in the rail, so rows never move and a crop keeps them all."""
    planes, labels = frames.frame(index).image.transpose(2, 0, 1), frames.labels[index]
    height, whole = planes.shape[1:]
    width = min(crop or whole, whole)
    if rng.random() < settings.flip_across:
        # The other way along the rail, the forward probes' echoes are the backward ones'.
        planes = planes[[*map(PROBES.index, MIRRORED), -1], :, ::-1]
        labels = _moved(labels, np.array([[-1, 0, whole], [0, 1, 0]]))
    start = rng.integers(whole - width + 1)
    if (
        len(boxes := labels.boxes) and rng.random() < 0.6
    ):  # The rest teach what sound rail looks like.
        x1, _, x2, _ = boxes[rng.integers(len(boxes))]
        start = int(np.clip(x1 - rng.random() * (width - x2 + x1), 0, whole - width))
    slope = rng.uniform(-1, 1) * settings.shear
    shifts = np.round(slope * (np.arange(height) + 0.5 - height / 2)).astype(int) - start
    view = np.zeros((len(planes), height, width), np.uint8)
    for shift in np.unique(shifts).tolist():
        rows, left, right = shifts == shift, max(shift, 0), min(whole + shift, width)
        view[:, rows, left:right] = planes[:, rows, left - shift : right - shift]
    view[-1] = planes[-1, :, :1]
    labels = _moved(labels, np.array([[1, slope, -slope * height / 2 - start], [0, 1, 0]]))
    moved = labels.within(0, 0, width, height)
    return Frame(view.transpose(1, 2, 0), None), moved


def _camera_view(
    frames: FrameSet, index: int, settings: Augmentation, crop: int, rng: np.random.Generator
) -> tuple[Frame, Labels]:
    height, width = frames.spec.height, frames.spec.width
    if crop:
        height, width = min(crop, height), min(crop, width)
    windows: list[Window] = [(0, 0, width, height)]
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
        kept.append(_moved(labels, matrix, (x1, y1)).within(*window))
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


def _moved(labels: Labels, matrix: np.ndarray, shift: tuple[int, int] = (0, 0)) -> Labels:
    return labels.mapped(lambda boxes: _move_boxes(boxes, matrix) + np.array(shift * 2))


def _move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([corners.min(1), corners.max(1)], 1)


def _relight(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    gain, gamma = np.exp(rng.uniform(-1, 1, 2) * strength * (1, 0.5))
    curve = (255 * gain * np.linspace(0, 1, 256) ** gamma).astype(np.float32)
    noise = rng.standard_normal(image.shape, np.float32) * (rng.random() ** 2 * strength * 10)
    return (curve[image] + noise).round().clip(0, 255).astype(np.uint8)
