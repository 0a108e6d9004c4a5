"""Pictures for people: boxes on a frame, depth in colour, and close-ups of one object."""

from collections.abc import Sequence

import cv2
import numpy as np

from dmcep.core.depth import resize_depth
from dmcep.core.images import encode
from dmcep.core.pixels import eight_bit

_CLOSE_UP_PX = 160


def with_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    classes: np.ndarray,
    captions: Sequence[str],
    least_side: int = 800,
) -> np.ndarray:
    zoom = max(least_side / max(image.shape[:2]), 1)
    picture = _in_colour(cv2.resize(eight_bit(image), None, fx=zoom, fy=zoom))
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(_extent(picture), 600) / 1600
    for box, kind, caption in zip(boxes * zoom, classes, captions, strict=True):
        hue = np.array([[[(60 + 67 * int(kind)) % 180, 170, 255]]], np.uint8)
        colour = cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0].tolist()
        x1, y1, x2, y2 = box.round().astype(int).tolist()
        (width, height), _ = cv2.getTextSize(caption, font, scale, 1)
        left, base = min(x1, picture.shape[1] - width), max(y1, height + 6)
        cv2.rectangle(picture, (x1, y1), (x2, y2), colour, round(3 * scale))
        cv2.rectangle(picture, (left, base - height - 6), (left + width, base), colour, cv2.FILLED)
        cv2.putText(picture, caption, (left, base - 4), font, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return picture


def depth_in_colour(depth: np.ndarray) -> np.ndarray:
    """Float depth from its least value (red) to its greatest (blue). Holes (NaN) are black."""
    valid = depth == depth
    low, high = np.percentile(depth[valid], (1, 99)) if valid.any() else (0, 1)
    shades = np.nan_to_num((high - depth) / max(high - low, 1e-9)).clip(0, 1) * 215 + 20
    return cv2.applyColorMap(shades.astype(np.uint8), cv2.COLORMAP_TURBO) * valid[..., None]


def close_ups(image: np.ndarray, depth: np.ndarray | None, box: np.ndarray) -> list[bytes]:
    """JPEGs of an object and its surroundings, in gray and in depth. `box` is in fractions."""
    image = eight_bit(image)
    reach = np.maximum((box[2:] - box[:2]) * image.shape[1::-1], 1).max() * 0.7
    half = max(reach, _extent(image) / 16) / np.array(image.shape[1::-1])
    low, high = (((box[:2] + box[2:]) / 2 + side * half).clip(0, 1) for side in (-1, 1))

    def window(pixels: np.ndarray) -> np.ndarray:
        (x1, y1), (x2, y2) = (np.array([low, high]) * pixels.shape[1::-1]).astype(int)
        return pixels[y1 : y2 + 1, x1 : x2 + 1]

    extent = (high - low) * image.shape[1::-1]
    width, height = (extent / extent.max() * _CLOSE_UP_PX).round().clip(1).astype(int).tolist()
    views = [_in_colour(cv2.resize(window(image), (width, height), interpolation=cv2.INTER_AREA))]
    if depth is not None:
        views.append(depth_in_colour(resize_depth(window(depth), (width, height))))
    start, end = ((box.reshape(2, 2) - low) / (high - low) * (width, height)).astype(int).tolist()
    return [encode(cv2.rectangle(x, start, end, (255, 255, 255)), ".jpg", 80) for x in views]


def _extent(image: np.ndarray) -> int:
    """The long side, but for a strip, whose length says nothing of the size of its objects."""
    return int(min(max(image.shape[:2]), 4 * min(image.shape[:2])))


def _in_colour(image: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3)).copy()
