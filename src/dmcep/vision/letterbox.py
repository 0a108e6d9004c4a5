"""Fits a frame to an imported detector's input as its own framework does."""

import cv2
import numpy as np

from dmcep.vision.depth import without_nan
from dmcep.vision.spec import DepthScaling, Interpolation, Resize

Window = tuple[float, float, float, float]
_FLAGS: dict[Interpolation, int] = {
    "linear": cv2.INTER_LINEAR,
    "area": cv2.INTER_AREA,
    "nearest": cv2.INTER_NEAREST,
    "cubic": cv2.INTER_CUBIC,
}


def window_of(shape: tuple[int, ...], size: tuple[int, int], resize: Resize) -> Window:
    """Where an image of `shape` lies in an input of `size`."""
    if resize == "stretch":
        return 0, 0, *size
    scale = min(size[0] / shape[1], size[1] / shape[0])
    width, height = (max(round(side * scale), 1) for side in shape[1::-1])
    if resize == "letterbox-corner":
        return 0, 0, width, height
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


def resized(pixels: np.ndarray, window: Window, interpolation: Interpolation) -> np.ndarray:
    size = int(window[2] - window[0]), int(window[3] - window[1])
    return cv2.resize(pixels, size, interpolation=_FLAGS[interpolation])


def padded(pixels: np.ndarray, window: Window, size: tuple[int, int], fill: float) -> np.ndarray:
    result = np.full((*size[::-1], *pixels.shape[2:]), fill, pixels.dtype)
    result[int(window[1]) : int(window[3]), int(window[0]) : int(window[2])] = pixels
    return result


def scaled_depth(depth: np.ndarray, window: Window, scaling: DepthScaling) -> np.ndarray:
    """The values that the network gets. Holes are NaN, which the graph turns into `hole_value`."""
    values = resized(without_nan(depth).astype(np.float32), window, scaling.interpolation)
    valid = values != 0
    counted = values if scaling.hole is None else values[valid]
    if scaling.normalise == "minmax" and counted.size:
        values = (values - counted.min()) / max(float(np.ptp(counted)), 1e-12)
    elif scaling.normalise == "median" and valid.any():
        values = values - np.median(values[valid])
    return np.where(valid, _mapped(values, scaling), np.float32(np.nan))


def hole_value(scaling: DepthScaling) -> float:
    return float(_mapped(np.zeros(1), scaling)[0]) if scaling.hole is None else scaling.hole


def _mapped(values: np.ndarray, scaling: DepthScaling) -> np.ndarray:
    return (values.clip(*scaling.clip) if scaling.clip else values) * scaling.scale + scaling.offset
