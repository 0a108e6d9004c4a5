"""A task's `prepare` as ONNX nodes: from a camera's bytes to a frame at the network's size.

It follows the host step by step, rounding included, because an INT8 network magnifies the
smallest difference. tests/export/test_preprocessing.py holds the two together.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dmcep.export.builder import GraphBuilder
from dmcep.export.operators import Size, area_sums, halved, median, resized, rounded
from dmcep.runtime.bundle import Camera
from dmcep.runtime.camera import window
from dmcep.vision.area import has_short_period
from dmcep.vision.depth import DEPTH_LIMIT, LEVEL_STEP, ZERO_READING
from dmcep.vision.letterbox import Window
from dmcep.vision.pixels import halvings
from dmcep.vision.spec import DepthScaling, InputSpec

_GRAY_SHARES = np.array([3735, 19235, 9798]).reshape(1, 3, 1, 1) / 2**15
"""Of blue, green and red, in OpenCV's fixed point."""
_FAR = 1e30


class Depth(NamedTuple):
    """The names of two tensors of 1 x 1 x height x width."""

    values: str
    valid: str


def prepared_image(graph: GraphBuilder, spec: InputSpec, camera: Camera) -> str:
    """From the input `image`: FP32 and NCHW, with whole numbers from 0 to 255."""
    # TensorRT 10.3 can do nothing with uint8 but cast it.
    pixels = graph.op("Transpose", graph.floats("image"), perm=[0, 3, 1, 2])
    if config := spec.conventions:
        size = _size(window(spec, camera))
        pixels = resized(graph, pixels, camera.size, size, config.interpolation, whole=True)
    else:
        sums, total = _by_area(graph, pixels, spec, camera, np.uint8)
        pixels = rounded(graph, graph.op("Mul", sums, 1 / total))
    if camera.channels < spec.channels:
        pixels = graph.op("Concat", *[pixels] * spec.channels, axis=1)
    elif camera.channels > spec.channels:
        gray = graph.op("ReduceSum", graph.op("Mul", pixels, _GRAY_SHARES), [1])
        pixels = graph.op("Floor", graph.op("Add", gray, 0.5))
    return _padded(graph, pixels, spec, camera, config.pad) if config else pixels


def prepared_depth(graph: GraphBuilder, spec: InputSpec, camera: Camera) -> Depth:
    """From the input `depth`. In a hole, `values` is finite and means nothing."""
    raw = _decoded(graph, camera)
    if spec.conventions and spec.conventions.depth:
        return _scaled(graph, raw.values, spec, camera, spec.conventions.depth)
    assert spec.depth is not None
    stays_uint16 = 0 in camera.depth_holes and not camera.depth_signed
    sums, _ = _by_area(graph, raw.values, spec, camera, np.uint16 if stays_uint16 else np.float32)
    weight, total = _by_area(graph, graph.floats(raw.valid), spec, camera, np.float32)
    valid = graph.op("GreaterOrEqual", weight, total / 2)
    means = graph.op("Div", sums, graph.op("Max", weight, total / 2))
    grid = [0, 0], [spec.height, spec.width], [2, 3], [LEVEL_STEP] * 2
    level = median(graph, graph.op("Slice", means, *grid), graph.op("Slice", valid, *grid))
    relief = graph.op("Div", graph.op("Sub", means, level), float(spec.depth.range))
    # Without one reading on the grid there is no level, and the whole frame is a hole.
    has_level = graph.op("Less", level, float(2**16))
    clipped = graph.op("Clip", relief, -DEPTH_LIMIT, DEPTH_LIMIT)
    return Depth(clipped, graph.op("And", valid, has_level))


def _decoded(graph: GraphBuilder, camera: Camera) -> Depth:
    """TensorRT has no 16-bit integers, and FP16 holds too few, so the bytes are joined in FP32."""
    pairs = graph.floats("depth")
    values = graph.op(
        "Add", graph.part(pairs, 0, 1), graph.op("Mul", graph.part(pairs, 1, 2), 256.0)
    )
    values = graph.op("Reshape", values, [1, 1, camera.height, camera.width])
    if camera.depth_signed:
        negative = graph.op("GreaterOrEqual", values, float(2**15))
        values = graph.op("Where", negative, graph.op("Sub", values, float(2**16)), values)
    if 0 not in camera.depth_holes:
        values = graph.op("Where", graph.op("Equal", values, 0.0), ZERO_READING, values)
    for code in filter(None, camera.depth_holes):
        values = graph.op("Where", graph.op("Equal", values, float(code)), 0.0, values)
    return _with_holes_at_zero(graph, values)


def _with_holes_at_zero(graph: GraphBuilder, values: str) -> Depth:
    return Depth(values, graph.op("Not", graph.op("Equal", values, 0.0)))


def _by_area(
    graph: GraphBuilder, tensor: str, spec: InputSpec, camera: Camera, dtype: DTypeLike
) -> tuple[str, int]:
    """Sums at the network's size, and the total of their weights. The host holds it as `dtype`."""
    size = spec.width, spec.height
    count = halvings(camera.image_shape, size)
    for _ in range(count):
        tensor = halved(graph, tensor, whole=dtype != np.float32)
    reduced = camera.width >> count, camera.height >> count
    if has_short_period(reduced[::-1], size):
        return area_sums(graph, tensor, reduced, size)
    return resized(graph, tensor, reduced, size, "area", whole=dtype == np.uint8), 1


def _scaled(
    graph: GraphBuilder, raw: str, spec: InputSpec, camera: Camera, scaling: DepthScaling
) -> Depth:
    """An imported detector's depth."""
    size = _size(window(spec, camera))
    values, valid = _with_holes_at_zero(
        graph, resized(graph, raw, camera.size, size, scaling.interpolation)
    )
    if scaling.normalise == "minmax":
        low, high = (
            graph.op(kind, values if scaling.hole is None else graph.op("Where", valid, values, x))
            for kind, x in (("ReduceMin", _FAR), ("ReduceMax", -_FAR))
        )
        span = graph.op("Max", graph.op("Sub", high, low), 1e-12)
        values = graph.op("Div", graph.op("Where", valid, graph.op("Sub", values, low), 0.0), span)
    elif scaling.normalise == "median":
        values = graph.op("Sub", values, median(graph, values, valid))
    if scaling.clip:
        values = graph.op("Clip", values, *map(float, scaling.clip))
    values = graph.op("Add", graph.op("Mul", values, float(scaling.scale)), float(scaling.offset))
    valid = graph.op("Greater", _padded(graph, graph.floats(valid), spec, camera, 1), 0.5)
    return Depth(_padded(graph, values, spec, camera, scaling.pad), valid)


def _padded(graph: GraphBuilder, tensor: str, spec: InputSpec, camera: Camera, fill: float) -> str:
    left, top, right, bottom = map(int, window(spec, camera))
    borders = [0, 0, top, left, 0, 0, spec.height - bottom, spec.width - right]
    return graph.op("Pad", tensor, borders, float(fill)) if any(borders) else tensor


def _size(window: Window) -> Size:
    return int(window[2] - window[0]), int(window[3] - window[1])
