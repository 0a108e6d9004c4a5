"""A frame at the network's size, and how a camera's pair becomes one."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dmcep.core.errors import StreamError
from dmcep.vision.depth import (
    DEPTH_LIMIT,
    Depth,
    StoredDepth,
    check_unit,
    depth_kind,
    level_depth,
    stored_depth,
)
from dmcep.vision.letterbox import Window
from dmcep.vision.pixels import eight_bit, shrunk, with_channels
from dmcep.vision.spec import DepthSpec, InputSpec, Sensor

Pair = tuple[np.ndarray, np.ndarray | None]
"""An image and its depth."""
Feed = dict[str, np.ndarray]
"""A batch as the network takes it, by input name."""


@dataclass(frozen=True)
class Frame:
    """A frame at the network's size."""

    image: np.ndarray
    """uint8, height x width x channels."""
    depth: np.ndarray | None
    """float32, height x width: 0 on the track bed, NaN in a hole."""
    window: Window | None = None
    """Where the picture lies, if it has a border."""

    @property
    def bounds(self) -> np.ndarray:
        """The picture's corners, each twice, for clipping and mapping boxes."""
        window = self.window or (0, 0, *self.image.shape[1::-1])
        return np.array([window[:2] * 2, window[2:] * 2], np.float32)

    def from_fractions(self, boxes: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        return low + boxes * (high - low)

    def to_fractions(self, boxes: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        return (boxes - low) / (high - low)


def checked(
    spec: InputSpec, image: np.ndarray, depth: np.ndarray | None, scan: bool = True
) -> tuple[np.ndarray, StoredDepth | None]:
    """A camera's pair at its own size, unless it is refused: an 8-bit image, and its depth."""
    sensor = spec.sensor or Sensor()
    # Depth first: where the streams are swapped, it has the clearer complaint.
    stored = _checked(spec.depth, sensor, depth, image, scan) if spec.depth else None
    return eight_bit(image, sensor.image_bits), stored


def fitted(spec: InputSpec, pixels: np.ndarray, depth: Depth | None) -> Frame:
    """Resize a decoded pair to the network's size, and level the depth against the track bed."""
    size = (spec.width, spec.height)
    pixels = with_channels(shrunk(pixels, size), spec.channels)
    if depth is None or spec.depth is None:
        return Frame(pixels, None)
    relief = level_depth(depth, size)
    relief /= np.float32(spec.depth.range)
    return Frame(pixels, relief.clip(-DEPTH_LIMIT, DEPTH_LIMIT, relief))


def to_feed(frames: Sequence[Frame]) -> Feed:
    """Stack frames as `image` (uint8 NCHW) and `depth` (float32 NCHW).

    Depth's planes are the relief, which is 0 in a hole, and a mask: 1 for a reading, 0 for a hole.
    """
    feed = {"image": np.stack([frame.image.transpose(2, 0, 1) for frame in frames])}
    if depths := [frame.depth for frame in frames if frame.depth is not None]:
        stacked = np.empty((len(depths), 2, *depths[0].shape), np.float32)
        for plane, depth in zip(stacked, depths, strict=True):
            plane[0], plane[1] = depth, depth == depth
            cv2.patchNaNs(plane[0])
        feed["depth"] = stacked
    return feed


def _checked(
    spec: DepthSpec, sensor: Sensor, given: np.ndarray | None, image: np.ndarray, scan: bool
) -> StoredDepth:
    if given is None:
        raise StreamError("depth", "map is missing, and this model has a depth stream. Pass one.")
    depth = stored_depth(given, sensor, spec, scan)
    if isinstance(image, np.ndarray) and image.ndim > 1 and image.size:
        if abs(depth.shape[1] / depth.shape[0] * image.shape[0] / image.shape[1] - 1) > 0.02:
            raise StreamError(
                "depth",
                f"is {depth.shape[1]}x{depth.shape[0]} and its image {image.shape[1]}x"
                f"{image.shape[0]}, so they do not show the same area. Export a registered pair.",
            )
        check_unit(spec, depth, depth_kind(given), image)
    return depth
