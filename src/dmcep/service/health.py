"""Whether a frame shows enough for an empty result to mean clean track."""

import zlib

import cv2
import numpy as np

from dmcep.core.preprocess import Frame

_LEAST_CONTRAST = 4
"""Gray levels between the dark and the bright parts, once sensor noise is averaged away."""
_WHITE, _MOST_WHITE, _MOST_HOLES = 250, 0.5, 0.5


def ailment(frame: Frame) -> str | None:
    if frame.window:  # A letterbox's border says nothing of the camera.
        x1, y1, x2, y2 = map(int, frame.window)
        depth = None if frame.depth is None else frame.depth[y1:y2, x1:x2]
        frame = Frame(frame.image[y1:y2, x1:x2], depth)
    coarse = frame.image[::4, ::4]
    if np.count_nonzero(coarse >= _WHITE) > _MOST_WHITE * coarse.size:
        return "the camera is saturated"
    patches = cv2.resize(frame.image, None, fx=1 / 16, fy=1 / 16, interpolation=cv2.INTER_AREA)
    if np.ptp(patches) < _LEAST_CONTRAST:
        return "the camera is blind"
    if frame.depth is not None:
        relief = frame.depth[::4, ::4]
        if np.isnan(relief).mean() > _MOST_HOLES:
            return "depth is mostly holes"
        if not np.nanmax(relief) - np.nanmin(relief) > 1e-4:
            return "depth is flat"
    return None


def signatures(frame: Frame) -> tuple[int, int | None]:
    """No two exposures are alike to the bit, even from a car that stands still."""
    depth = None if frame.depth is None else zlib.crc32(frame.depth.tobytes())
    return zlib.crc32(frame.image.tobytes()), depth
