"""EXIF orientation: a picture is used in the upright view, which annotation tools show."""

import cv2
import numpy as np

from dmcep.core.errors import StreamError
from dmcep.vision.depth import resize_depth
from dmcep.vision.pixels import by_area

ORIENTATION_TAG = 0x0112
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)}
_EDGES_SIZE = (96, 96)
_CLEARLY_BETTER = 0.03


def is_sideways(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation not in _FLIPPED_AXES:
        return pixels
    turned = pixels.swapaxes(0, 1) if is_sideways(orientation) else pixels
    return np.ascontiguousarray(np.flip(turned, _FLIPPED_AXES[orientation]))


def upright_partner(depth: np.ndarray, image: np.ndarray, orientation: int) -> np.ndarray:
    """Depth with no orientation of its own, for an upright `image` that was stored in another.

    A phone stores depth as it stores the image, and a converter stores it upright. The shapes
    tell which, or else the edges that both streams show.
    """
    if orientation not in _FLIPPED_AXES or depth.ndim < 2:
        return depth
    turned = upright(depth, orientation)
    if is_sideways(orientation) and depth.shape[0] != depth.shape[1]:
        alike = (depth.shape[1] > depth.shape[0]) == (image.shape[1] > image.shape[0])
        return depth if alike else turned
    try:
        candidates = [resize_depth(each, _EDGES_SIZE) for each in (depth, turned)]
    except StreamError:  # It is reported when the frame is prepared.
        return depth
    gray = np.atleast_3d(by_area(image.astype(np.float32), _EDGES_SIZE))[..., :3].mean(2)
    # A step in depth shows as an edge in gray, or from above as a dark line.
    lines = _edges(gray) - _detail(np.log1p(gray.clip(0)))
    as_stored, as_turned = (float((lines * _edges(each)).mean()) for each in candidates)
    if abs(as_turned - as_stored) <= _CLEARLY_BETTER:
        raise StreamError(
            "depth",
            "has no EXIF orientation and its image has one, and their edges do not show whether "
            "it must be turned too. Save both upright, or give it an orientation of its own.",
        )
    return turned if as_turned > as_stored else depth


def _edges(values: np.ndarray) -> np.ndarray:
    slope = np.nan_to_num(np.hypot(*np.gradient(values)))
    return _detail(np.minimum(slope, np.percentile(slope, 90)))


def _detail(values: np.ndarray) -> np.ndarray:
    """With mean 0 and variance 1, so that the mean of a product is a correlation."""
    fine = values - cv2.GaussianBlur(values, (0, 0), 3)
    return (fine - fine.mean()) / (fine.std() + 1e-12)
