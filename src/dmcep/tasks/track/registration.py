"""How far depth lies from the image, by the edges of the rail and its fittings that both show."""

import cv2
import numpy as np

from dmcep.vision.depth import Depth, resize_depth
from dmcep.vision.pixels import eight_bit, shrunk, with_channels

_LONG_SIDE = 512
_REACH = 0.04
"""The largest offset that is looked for, as a share of the frame."""
_LEAST_CORRELATION = 0.25
"""A true pair reaches about 0.5, and the streams of two different frames about 0.1."""
_LOG = np.log1p(np.arange(256, dtype=np.float32))


def measure_offset(image: np.ndarray, depth: Depth) -> tuple[float, float] | None:
    """Depth's offset to the right and down in the image's pixels, or None if no edges agree.

    A steep wall is a dark line from above. Unlike an edge in brightness, that line stays in its
    place whichever side the light comes from.
    """
    match, scale = _correlations(image, depth)
    reach = len(match) // 2
    _, best, _, (x, y) = cv2.minMaxLoc(match)
    if best < _LEAST_CORRELATION or not 0 < min(x, y) <= max(x, y) < 2 * reach:
        return None
    across, down = _vertex(match[y, x - 1 : x + 2]), _vertex(match[y - 1 : y + 2, x])
    return (x - reach + across) / scale, (y - reach + down) / scale


def edge_agreement(image: np.ndarray, depth: np.ndarray) -> float:
    """How well the edges agree at the best offset, or 0 if they do not."""
    best = float(_correlations(image, depth)[0].max())
    return best if best >= _LEAST_CORRELATION else 0


def shifted(depth: np.ndarray, shift_px: tuple[int, int], image_width: int) -> np.ndarray:
    """`depth` moved by whole pixels. What comes into view is holes."""
    right, down = (round(each * depth.shape[1] / image_width) for each in shift_px)
    matrix = np.array([[1, 0, right], [0, 1, down]], float)
    return cv2.warpAffine(depth, matrix, depth.shape[1::-1], flags=cv2.INTER_NEAREST)


def _correlations(image: np.ndarray, depth: Depth) -> tuple[np.ndarray, float]:
    """At each offset, and the scale at which they were taken."""
    scale = min(_LONG_SIDE / max(image.shape[:2]), 1)
    size = round(image.shape[1] * scale), round(image.shape[0] * scale)
    gray = with_channels(shrunk(eight_bit(image), size), 1)[..., 0]
    reach = max(round(_REACH * max(size)), 3)
    lines = _detail(cv2.LUT(gray, _LOG))[reach:-reach, reach:-reach]
    walls = _detail(_flatness(resize_depth(depth, size)))
    # Detail has a mean of 0 and much the same power at every offset, so one norm serves them all.
    norm = cv2.norm(lines) * cv2.norm(walls[reach:-reach, reach:-reach]) + 1e-9
    return cv2.matchTemplate(walls, lines, cv2.TM_CCORR) / norm, scale


def _flatness(depth: np.ndarray) -> np.ndarray:
    """1 on level ground and 0 on a wall. Holes gather on walls, so they are filled first."""
    holes = depth != depth
    filled = cv2.patchNaNs(depth)
    around = _blurred(filled) / (_blurred((~holes).astype(np.float32)) + 1e-9)
    np.copyto(filled, around, where=holes)
    slope = cv2.magnitude(cv2.Sobel(filled, -1, 1, 0), cv2.Sobel(filled, -1, 0, 1))
    rough = 4 * float(np.median(slope[::8, ::8])) + 1e-9
    return np.asarray(rough / np.sqrt(slope * slope + rough**2))


def _detail(values: np.ndarray) -> np.ndarray:
    return values - _blurred(values)


def _blurred(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), 2)


def _vertex(three: np.ndarray) -> float:
    return float((three[0] - three[2]) / (2 * (three[0] - 2 * three[1] + three[2]) - 1e-12))
