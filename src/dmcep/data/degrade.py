"""Frames as a camera gives them on a bad day, for judging and for training robustness."""

from collections.abc import Callable

import cv2
import numpy as np

from dmcep.core.preprocess import Frame
from dmcep.core.spec import InputSpec

Degradation = Callable[[Frame, np.random.Generator], Frame]


def depth_holes(frame: Frame, rng: np.random.Generator) -> Frame:
    """About a sixth of the depth map lost, in patches some six pixels across."""
    assert frame.depth is not None
    height, width = frame.depth.shape
    coarse = rng.standard_normal((height // 6, width // 6), np.float32)
    lost = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC) > 0.85
    return Frame(frame.image, np.where(lost, np.float32(np.nan), frame.depth))


def glare(frame: Frame, rng: np.random.Generator) -> Frame:
    """A saturating spot about a third of the frame across."""
    height, width = frame.image.shape[:2]
    rows, columns = (np.linspace(0, 1, side) - rng.uniform(0.2, 0.8) for side in (height, width))
    spot = 220 * np.outer(np.exp(-(rows**2) / 0.04), np.exp(-(columns**2) / 0.04))
    return Frame((frame.image + spot[..., None]).clip(0, 255).astype(np.uint8), frame.depth)


def darkness(frame: Frame, rng: np.random.Generator) -> Frame:
    """A quarter of the light, with sensor noise."""
    dim = frame.image / np.float32(4) + rng.standard_normal(frame.image.shape, np.float32)
    return Frame(dim.round().clip(0, 255).astype(np.uint8), frame.depth)


def misregistration(frame: Frame, rng: np.random.Generator) -> Frame:
    """Depth out of register by one or two of the network's pixels each way."""
    assert frame.depth is not None
    top, left = rng.choice([0, 1, 3, 4], 2)
    height, width = frame.depth.shape
    padded = np.pad(frame.depth, 2, constant_values=np.nan)
    return Frame(frame.image, padded[top : top + height, left : left + width])


def blank_image(frame: Frame, _: np.random.Generator) -> Frame:
    return Frame(np.zeros_like(frame.image), frame.depth)


def blank_depth(frame: Frame, _: np.random.Generator) -> Frame:
    return Frame(frame.image, np.full(frame.image.shape[:2], np.nan, np.float32))


def degradations(spec: InputSpec) -> list[Degradation]:
    return [glare, darkness, *([depth_holes, misregistration] if spec.depth else [])]


def blankings(spec: InputSpec) -> list[Degradation]:
    return [blank_image, blank_depth] if spec.depth else []
