"""Frames as a camera gives them on a bad day, for measuring and for training robustness."""

from dataclasses import replace

import cv2
import numpy as np

from dmcep.vision.preprocess import Frame


def depth_holes(frame: Frame, rng: np.random.Generator) -> Frame:
    """About a sixth of the depth map lost, in patches some six pixels across."""
    assert frame.depth is not None
    height, width = frame.depth.shape
    coarse = rng.standard_normal((height // 6, width // 6), np.float32)
    lost = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC) > 0.85
    return replace(frame, depth=np.where(lost, np.float32(np.nan), frame.depth))


def glare(frame: Frame, rng: np.random.Generator) -> Frame:
    """A saturating spot about a third of the frame across."""
    height, width = frame.image.shape[:2]
    rows, columns = (np.linspace(0, 1, side) - rng.uniform(0.2, 0.8) for side in (height, width))
    spot = 220 * np.outer(np.exp(-(rows**2) / 0.04), np.exp(-(columns**2) / 0.04))
    return replace(frame, image=(frame.image + spot[..., None]).clip(0, 255).astype(np.uint8))


def darkness(frame: Frame, rng: np.random.Generator) -> Frame:
    """A quarter of the light, with sensor noise."""
    dim = frame.image / np.float32(4) + rng.standard_normal(frame.image.shape, np.float32)
    return replace(frame, image=dim.round().clip(0, 255).astype(np.uint8))


def misregistration(frame: Frame, rng: np.random.Generator) -> Frame:
    """Depth out of register by one or two of the network's pixels each way."""
    assert frame.depth is not None
    top, left = rng.choice([0, 1, 3, 4], 2)
    height, width = frame.depth.shape
    padded = np.pad(frame.depth, 2, constant_values=np.nan)
    return replace(frame, depth=padded[top : top + height, left : left + width])


def blank_image(frame: Frame, _: np.random.Generator) -> Frame:
    return replace(frame, image=np.zeros_like(frame.image))


def blank_depth(frame: Frame, _: np.random.Generator) -> Frame:
    return replace(frame, depth=np.full(frame.image.shape[:2], np.nan, np.float32))
