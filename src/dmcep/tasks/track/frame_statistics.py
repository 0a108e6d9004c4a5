"""Figures that describe a prepared frame, measured on a small copy so that they cost little."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from dmcep.vision.pixels import by_area, with_channels
from dmcep.vision.preprocess import Frame

Likeness = Literal["dark_walls", "shared_edges"]
"""How a step in depth shows in the image: as a dark line, as walls do from above, or as an edge."""

_SIDE, _COARSE, _PATCH = 160, 4, 8
_WHITE, _BLACK = 250, 5
_LOG = np.log(np.arange(256, dtype=np.float32) + 8)
"""In logarithms an edge is as strong in shade as in light. The offset damps noise in black."""
_TINY = 1e-12
_MIRROR_LEAD = 0.04
_BETWEEN = 0.85
"""If a second shift fits this nearly as well as the best, the true one lies between them."""


@dataclass(frozen=True)
class Survey:
    figures: dict[str, float]
    maps: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    """The fine lines of the image and of depth, and where depth has readings."""

    def within(self, box: Sequence[float]) -> dict[str, float]:
        """The figures of one object's box, which is in fractions of the frame."""
        if self.maps is None:
            return {}
        height, width = self.maps[0].shape
        x1, y1, x2, y2 = (int(x * side) for x, side in zip(box, (width, height) * 2, strict=True))
        lines, walls, valid = (each[y1 : y2 + 1, x1 : x2 + 1] for each in self.maps)
        if not valid.size:
            return {"holes": 1.0, "agreement": 0.0, "structure": 0.0}
        structure = cv2.norm(walls)
        return {
            "holes": 1 - np.count_nonzero(valid) / valid.size,
            "agreement": _dot(lines.ravel(), walls.ravel()) / (cv2.norm(lines) * structure + _TINY),
            "structure": structure / math.sqrt(walls.size),
        }


def survey(frame: Frame, likeness: Likeness | None = None) -> Survey:
    """With `likeness`, also how well the streams agree."""
    image, depth = frame.image, frame.depth
    if frame.window:  # A letterbox's border says nothing of the camera.
        x1, y1, x2, y2 = map(int, frame.window)
        image, depth = image[y1:y2, x1:x2], None if depth is None else depth[y1:y2, x1:x2]
    gray = _reduced(with_channels(image, 1)[..., 0])
    log = cv2.LUT(gray, _LOG)
    coarse = _shrunk(log, _COARSE)
    darkest, brightest, _, _ = cv2.minMaxLoc(_shrunk(gray, _PATCH))
    across, down = _slopes(log)
    coarse_across, coarse_down = _slopes(coarse)
    figures = {
        "white": _white_share(gray),
        "contrast": brightest - darkest,
        # Neighbours along an edge have the same slope, and neighbours in noise do not.
        "sharp_across": _sharpness(across.ravel(), across.shape[1], coarse_across),
        "sharp_down": _sharpness(down.ravel(), 1, coarse_down),
    }
    if depth is None:
        return Survey(figures | _straightness(coarse_across, coarse_down))
    small = _reduced(depth)
    figures |= _relief(depth) | _straightness(*_slopes(small[::_COARSE, ::_COARSE]))
    if likeness is None:
        return Survey(figures)
    lines = _detail(-log if likeness == "dark_walls" else cv2.magnitude(across, down))
    walls = _detail(cv2.sqrt(cv2.magnitude(*_slopes(small))))
    figures["agreement"], walls = _agreement(lines, walls)
    return Survey(figures, (lines, walls, small == small))


def _reduced(pixels: np.ndarray) -> np.ndarray:
    return _shrunk(pixels, max(round(max(pixels.shape) / _SIDE), 1))


def _shrunk(pixels: np.ndarray, factor: int) -> np.ndarray:
    """By a whole factor, which OpenCV does many times faster than any other."""
    height, width = (max(side // factor, 1) for side in pixels.shape)
    return by_area(pixels[: height * factor, : width * factor], (width, height))


def _slopes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """To the right and downward, and 0 beside a hole. Sobel's filter takes longer to set up."""
    across, down = np.zeros((2, *values.shape), np.float32)
    flat = values.ravel()
    np.subtract(flat[2:], flat[:-2], across.ravel()[1:-1])
    across[:, 0] = across[:, -1] = 0
    np.subtract(values[2:], values[:-2], down[1:-1])
    return cv2.patchNaNs(across), cv2.patchNaNs(down)


def _white_share(gray: np.ndarray) -> float:
    """0 for a binarised scan, in which what is not white is black. Too much light leaves none."""
    white = np.count_nonzero(gray >= _WHITE)
    binarised = 2 * white > gray.size and 5 * np.count_nonzero(gray <= _BLACK) > gray.size - white
    return 0.0 if binarised else white / gray.size


def _sharpness(fine: np.ndarray, along: int, coarse: np.ndarray) -> float:
    power = max(_dot(fine[along:], fine[:-along]), 0) / fine.size
    return math.sqrt(power * coarse.size / (cv2.norm(coarse) ** 2 + _TINY))


def _straightness(across: np.ndarray, down: np.ndarray) -> dict[str, float]:
    """The share of the edges that run the whole way down, or across, as a rail's do."""
    power = cv2.norm(across) ** 2 + cv2.norm(down) ** 2 + _TINY
    columns, rows = across.sum(0), down.sum(1)
    return {
        "straight_down": float(columns @ columns) / len(rows) / power,
        "straight_across": float(rows @ rows) / len(columns) / power,
    }


def _relief(depth: np.ndarray) -> dict[str, float]:
    step = max(max(depth.shape) // 64, 1)
    sample = np.sort(depth[::step, ::step], None)  # Holes come last.
    count = int(sample.searchsorted(np.float32(np.nan)))
    ranks = [0, count // 200, count // 2, count - 1 - count // 200, count - 1]
    least, low, bed, high, most = sample[ranks].tolist() if count else [0.0] * 5
    return {
        "holes": 1 - count / sample.size,
        "depth_range": most - least,
        "relief": max(bed - low, high - bed),
        "bed": (bed - low) / (high - low + _TINY),
    }


def _detail(values: np.ndarray) -> np.ndarray:
    """Fine lines, less those that run down the whole frame: a rail agrees with any other rail."""
    fine = values - cv2.blur(values, (5, 5))
    fine -= cv2.reduce(fine, 0, cv2.REDUCE_AVG)
    return fine


def _agreement(image: np.ndarray, depth: np.ndarray) -> tuple[float, np.ndarray]:
    """Their correlation, give or take a pixel, and `depth` moved by that pixel.

    It is 0 if depth would fit better in a mirror: track is too symmetrical to disagree by much.
    """
    first, second, width = image.ravel(), depth.ravel(), image.shape[1]
    inner, norm = first[width:-width], cv2.norm(image) + _TINY
    depth_norm = cv2.norm(depth) + _TINY
    *_, (runner_up, other), (best, shift) = sorted(
        (_dot(inner, second[width + shift :][: inner.size]) / norm, shift)
        for shift in (0, -1, 1, -width, width)
    )
    mirrored = _dot(first, cv2.flip(depth, 1).ravel()) / norm
    fits = mirrored <= max(best, 0) + _MIRROR_LEAD * depth_norm
    moved = np.roll(second, -shift) if shift else second
    if runner_up > _BETWEEN * best > 0:
        moved = (moved + np.roll(second, -other)) / 2
        best = max(best, (best + runner_up) / 2 * depth_norm / (cv2.norm(moved) + _TINY))
    return best / depth_norm if fits else 0.0, moved.reshape(depth.shape)


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    """Not by BLAS, which may wake threads of its own that then spin beside the network's."""
    return float(np.einsum("i,i", first, second))
