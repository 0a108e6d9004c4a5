"""Pictures for people: boxes on a frame, depth in colour, and close-ups of one object."""

from collections.abc import Sequence

import cv2
import numpy as np

from dmcep.vision.boxes import area, pairwise_overlap
from dmcep.vision.depth import Depth, without_nan
from dmcep.vision.holes import grid
from dmcep.vision.images import encode
from dmcep.vision.pixels import quickly_resized, viewable, with_channels

_CLOSE_UP_PX, _WIDE_PX, _RANGE_SIDE = 160, 320, 40
_DEPTH_COLOURS = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)
_DEPTH_COLOURS[0] = 0


def with_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    classes: np.ndarray,
    captions: Sequence[str],
    least_side: int = 800,
) -> np.ndarray:
    zoom = max(least_side / max(image.shape[:2]), 1)
    picture = with_channels(cv2.resize(viewable(image), None, fx=zoom, fy=zoom), 3).copy()
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(_extent(picture), 600) / 1600
    taken = boxes = (np.reshape(boxes, (-1, 4)) * zoom).round().astype(int)
    # A defect is small and lies on a sound fastener. It chooses its caption's place first, and
    # is drawn last.
    order, tags = np.argsort(area(boxes), kind="stable").tolist(), {}
    for index in order:
        (width, height), _ = cv2.getTextSize(captions[index], font, scale, 1)
        tags[index] = _caption_place(boxes[index], (width, height + 6), taken, picture.shape)
        taken = np.vstack([taken, tags[index]])
    for index in reversed(order):
        left, top, right, base = tags[index].tolist()
        colour, text = _colour(classes[index]), captions[index]
        cv2.rectangle(picture, (left, top), (right, base), colour, cv2.FILLED)
        cv2.putText(picture, text, (left, base - 4), font, scale, (0, 0, 0), 1, cv2.LINE_AA)
        x1, y1, x2, y2 = boxes[index].tolist()
        cv2.rectangle(picture, (x1, y1), (x2, y2), colour, round(3 * scale))
    return picture


def _caption_place(
    box: np.ndarray, size: tuple[int, int], taken: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """The place along `box`'s edges that covers the least of what is `taken`."""
    (x1, y1, x2, y2), (width, height) = box.tolist(), size
    rows, columns = (y1 - height, y2, y1, y2 - height), (x1, x2 - width, x2, x1 - width)
    starts = np.array([(x, y) for x in columns for y in rows])
    starts = starts.clip(0, np.maximum(np.subtract(shape[1::-1], size), 0))
    places = np.hstack([starts, starts + size])
    covered = pairwise_overlap(places, taken) / area(taken).clip(1)
    # Squared, so that a corner of a large box costs next to nothing. The first of equals wins.
    return places[(covered**2).sum(1).round(3).argmin()]


def _colour(kind: int) -> list[int]:
    hue = np.array([[[(60 + 67 * int(kind)) % 180, 170, 255]]], np.uint8)
    return list(cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0].tolist())


def depth_in_colour(depth: np.ndarray) -> np.ndarray:
    """Float depth from its least value (red) to its greatest (blue). Holes (NaN) are black."""
    sample = np.sort(grid(depth, _RANGE_SIDE), None)  # Holes come last.
    count = int(sample.searchsorted(np.float32(np.nan)))
    low, high = sample[[count // 100, count - 1 - count // 100]].tolist() if count else (0, 1)
    shades = ((high - depth) * (215 / max(high - low, 1e-9)) + 20).clip(20, 235)
    return cv2.applyColorMap(np.fmax(shades, 0).astype(np.uint8), _DEPTH_COLOURS)


def close_ups(
    image: np.ndarray,
    depth: Depth | None,
    box: np.ndarray,
    outlines: Sequence[tuple[np.ndarray, tuple[int, int, int]]] = (),
) -> list[bytes]:
    """JPEGs of an object and its surroundings, in gray and in depth. Boxes are in fractions.

    `outlines` are boxes with their BGR colours, to be drawn in place of `box`.
    """
    image = viewable(image)
    reach = np.maximum((box[2:] - box[:2]) * image.shape[1::-1], 1).max() * 0.7
    half = max(reach, _extent(image) / 16) / np.array(image.shape[1::-1])
    low, high = (((box[:2] + box[2:]) / 2 + side * half).clip(0, 1) for side in (-1, 1))

    def window(pixels: Depth, step: int = 1) -> np.ndarray:
        (x1, y1), (x2, y2) = (np.array([low, high]) * pixels.shape[1::-1]).astype(int).tolist()
        return pixels[y1 : y2 + 1 : step, x1 : x2 + 1 : step]

    extent = (high - low) * image.shape[1::-1]
    width, height = (extent / extent.max() * _CLOSE_UP_PX).round().clip(1).astype(int).tolist()
    streams = [with_channels(quickly_resized(window(image), (width, height)), 3).copy()]
    if depth is not None:
        # Single readings: unlike their means, they need no care for holes.
        step = max(int(((high - low) * depth.shape[1::-1]).max()) // _CLOSE_UP_PX, 1)
        some = without_nan(window(depth, step))
        some = cv2.resize(some, (width, height), interpolation=cv2.INTER_NEAREST)
        streams.append(depth_in_colour(np.where(some == 0, np.float32(np.nan), some)))
    for outline, colour in outlines or [(box, (255, 255, 255))]:
        corners = (outline.reshape(2, 2) - low) / (high - low) * (width, height)
        start, end = corners.astype(int).tolist()
        for stream in streams:
            cv2.rectangle(stream, start, end, colour, 1 + bool(outlines))
    return [encode(stream, ".jpg", 80) for stream in streams]


def wide_view(image: np.ndarray, box: np.ndarray) -> bytes:
    """A small JPEG of the frame, or of a strip's nearest part, with `box` marked. In pixels."""
    corners, size = box.reshape(2, 2), np.array(image.shape[1::-1])
    extent = size.clip(max=2 * size.min())
    left, top = low = (corners.mean(0) - extent / 2).clip(0, size - extent).astype(int)
    scale = min(_WIDE_PX / extent.max(), 1)
    # Averaging all of a large frame's pixels would cost as much as detecting in it.
    step = max(int(1 / scale), 1)
    sampled = viewable(image[top : top + extent[1] : step, left : left + extent[0] : step])
    width, height = (scale * extent).round().clip(1).astype(int).tolist()
    picture = with_channels(cv2.resize(sampled, (width, height)), 3).copy()
    start, end = ((corners - low) * scale + [[-3], [3]]).astype(int).tolist()
    return encode(cv2.rectangle(picture, start, end, (0, 210, 255), 2), ".jpg", 70)


def _extent(image: np.ndarray) -> int:
    """The long side, but for a strip, whose length says nothing of the size of its objects."""
    return int(min(max(image.shape[:2]), 4 * min(image.shape[:2])))
