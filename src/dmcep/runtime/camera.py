"""Runs a bundle's camera graph, which takes one camera's bytes and does the resizing itself."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from dmcep.core.log import log
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.bundle import Camera
from dmcep.runtime.selftest import disagreement, observe
from dmcep.tasks import task_of
from dmcep.vision.depth import DEPTH_LIMIT, Depth, StoredDepth, stored_depth
from dmcep.vision.holes import HOLE_CODES
from dmcep.vision.letterbox import Window, window_of
from dmcep.vision.pixels import with_channels
from dmcep.vision.preprocess import Frame, Pair, checked
from dmcep.vision.spec import DepthSpec, InputSpec, Sensor

FRAME_IMAGE, FRAME_DEPTH = "frame_image", "frame_depth"
"""The outputs that hold the frame as the network saw it, for the health checks."""
_GRAY_LEVELS, _DEPTH_SHARE, _STRAY_PIXELS = 2, 0.002, 0.001
"""The self-test's tolerances. OpenCV itself rounds differently on Arm."""


def window(spec: InputSpec, camera: Camera) -> Window:
    """Where the camera's picture lies in the network's input."""
    resize = spec.conventions.resize if spec.conventions else "stretch"
    return window_of(camera.image_shape, (spec.width, spec.height), resize)


def graph_holes(spec: InputSpec) -> tuple[int, ...]:
    """The sensor's hole codes, and the common ones that lie too far off to be readings.

    The host looks for the latter in each frame. A graph has them built in.
    """
    if spec.depth is None:
        return ()
    sensor = spec.sensor or Sensor()
    stated = stored_depth(np.zeros((1, 1), np.uint16), sensor).holes
    return tuple(sorted({*map(int, stated), *_far_codes(spec, bool(sensor.depth_signed))}))


def _far_codes(spec: InputSpec, signed: bool) -> frozenset[int]:
    if spec.depth is None:
        return frozenset()
    limits, reach = np.iinfo(np.int16 if signed else np.uint16), DEPTH_LIMIT * spec.depth.range
    # Of a track bed whose level is not known, only the top of the range is taken to be far.
    low, high = spec.depth.usual.level if spec.depth.usual else (limits.min, limits.max // 2 + 1)
    possible = (int(code) for code in HOLE_CODES if limits.min <= code <= limits.max)
    return frozenset(code for code in possible if not low - reach <= code <= high + reach)


class RawPair(NamedTuple):
    """Arrays that the camera graph takes as they are."""

    image: np.ndarray
    depth: np.ndarray | None


class CameraGraph:
    def __init__(self, backend: Backend, spec: InputSpec, camera: Camera) -> None:
        self.backend, self.spec, self.camera = backend, spec, camera
        self._window = window(spec, camera) if spec.conventions else None
        self._far = _far_codes(spec, camera.depth_signed)
        self._warned = False

    def checked(
        self, spec: InputSpec, image: np.ndarray, depth: np.ndarray | None
    ) -> tuple[np.ndarray, StoredDepth | None]:
        """As the host's `checked`, less its search for the hole codes that the graph knows."""
        fits = isinstance(depth, np.ndarray) and depth.shape == self.camera.image_shape[:2]
        if fits and spec.depth and spec.depth.usual:
            pair = checked(spec, image, depth, scan=False)
            if self.accepted(*pair):
                return pair
        return checked(spec, image, depth)

    def accepted(self, image: np.ndarray, depth: Depth | None) -> RawPair | None:
        """A `checked` pair's arrays, unless the graph would read them otherwise than the host."""
        camera = self.camera
        stored = stored_depth(depth) if isinstance(depth, np.ndarray) else depth
        if image.shape != camera.image_shape:
            takes = f"images of {camera}"
        elif stored is None:
            return RawPair(image, None)
        elif stored.shape != image.shape[:2]:
            takes = "depth of the image's size"
        elif stored.values.dtype != ("<i2" if camera.depth_signed else "<u2") or (
            self._far.union(map(int, stored.holes)) != set(camera.depth_holes)
        ):
            takes = camera.depth_kind
        else:
            return RawPair(image, stored.values)
        if not self._warned:
            self._warned = True
            log.warning(
                "The bundle's camera graph takes %s. Other frames are resized on the CPU, which is "
                "slower. To change that, run `dmcep export --camera` again.",
                takes,
            )
        return None

    def __call__(
        self, image: np.ndarray, depth: np.ndarray | None
    ) -> tuple[Frame, tuple[np.ndarray, np.ndarray]]:
        """The prepared frame, and the network's boxes and scores."""
        feed = {"image": image.reshape(1, *self.camera.image_shape)}
        if depth is not None:
            feed["depth"] = np.ascontiguousarray(depth)[None, ..., None].view(np.uint8)
        outputs = self.backend.outputs(feed)
        relief = outputs[FRAME_DEPTH][0] if FRAME_DEPTH in outputs else None
        frame = Frame(outputs[FRAME_IMAGE][0], relief, self._window)
        return frame, (outputs["boxes"], outputs["scores"])

    def disagreement(self, network: Backend, sample: Frame) -> str | None:
        """How it differs from the host's preprocessing followed by `network`, if it does."""
        spec, camera = self.spec, self.camera
        sensor = Sensor(None, camera.depth_holes, camera.depth_signed)
        pair = self._as_from_the_camera(sample)
        # The pair's level and relief are made up, so its unit is not checked.
        depth = spec.depth and DepthSpec("uint16", spec.depth.range)
        expected = task_of(replace(spec, depth=depth, sensor=sensor)).prepare(*pair)
        frame, outputs = self(*pair)
        if _differs(frame.image, expected.image, _GRAY_LEVELS):
            return "it resizes the image wrongly"
        if frame.depth is not None and expected.depth is not None:
            extent = np.abs(np.nan_to_num(expected.depth)).max()
            if _differs(frame.depth, expected.depth, _DEPTH_SHARE * extent):
                return "it resizes or levels depth wrongly"
        return disagreement(lambda _: outputs, [frame], observe(network, [frame]))

    def _as_from_the_camera(self, frame: Frame) -> Pair:
        """A prepared frame, enlarged again, with a hole for each code."""
        spec, camera = self.spec, self.camera
        image = cv2.resize(with_channels(frame.image, camera.channels), camera.size)
        if frame.depth is None or spec.depth is None:
            return image, None
        relief = cv2.resize(np.nan_to_num(frame.depth), camera.size)
        scale = min(spec.depth.range, 2**14 / max(float(np.abs(relief).max()), 1))
        # Both bytes vary, and signed depth crosses 0.
        depth = (relief * scale).astype(np.int32) + (0 if camera.depth_signed else 2**14 + 1)
        for number, code in enumerate(camera.depth_holes):
            top = number * camera.height // len(camera.depth_holes)
            depth[top : top + camera.height // 16, : camera.width // 8] = code
        return image, depth.astype(np.uint16)


def _differs(values: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    close = np.isclose(values.astype(np.float32), expected, 0, tolerance, equal_nan=True)
    return bool(1 - close.mean() > _STRAY_PIXELS)
