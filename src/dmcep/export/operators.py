"""OpenCV's resizing and NMS, and NumPy's median, from operators that TensorRT 10.3 has.

Pictures are FP32 and NCHW. Sizes are (width, height).
"""

import numpy as np

from dmcep.export.builder import GraphBuilder
from dmcep.vision import area
from dmcep.vision.letterbox import resized as opencv_resized
from dmcep.vision.spec import Interpolation

Size = tuple[int, int]
_BINS, _ROUNDS = 16, 7
_REACH = 2.0**17
"""No depth lies further from 0. Seven rounds then narrow a median down to 0.001."""
_NMS_ROUNDS = 16
"""An even number, so that a longer chain of overlaps leaves a duplicate and loses no box."""


def halved(graph: GraphBuilder, tensor: str, whole: bool) -> str:
    """The means of 2x2 pixels. Of `whole` numbers OpenCV rounds them, halves upward."""
    means = graph.op("AveragePool", tensor, kernel_shape=[2, 2], strides=[2, 2])
    return graph.op("Floor", graph.op("Add", means, 0.5)) if whole else means


def resized(
    graph: GraphBuilder, tensor: str, old: Size, new: Size, way: Interpolation, whole: bool = False
) -> str:
    """`cv2.resize`, for which ONNX has no area mode. `whole` stands for a uint8 array."""
    if old == new:
        return tensor
    if way in ("area", "linear") and old == (2 * new[0], 2 * new[1]):
        return halved(graph, tensor, whole)
    if way == "area" and not (old[0] % new[0] or old[1] % new[1]):
        block = [old[1] // new[1], old[0] // new[0]]
        tensor = graph.op("AveragePool", tensor, kernel_shape=block, strides=block)
    else:
        enlarging = new[0] > old[0] or new[1] > old[1]
        for axis, before, after in zip((3, 2), old, new, strict=True):
            tensor = _weighted_sum(graph, tensor, axis, _weights(before, after, way, enlarging))
    return rounded(graph, tensor) if whole else tensor


def rounded(graph: GraphBuilder, tensor: str) -> str:
    """To the values of a uint8 array."""
    return graph.op("Clip", graph.op("Round", tensor), 0.0, 255.0)


def area_sums(graph: GraphBuilder, tensor: str, old: Size, new: Size) -> tuple[str, int]:
    """As `vision.area.area_sums`: sums with whole weights, and the total of those."""
    total = 1
    for axis, before, after in (2, old[1], new[1]), (3, old[0], new[0]):
        period = area.weights(before, after)
        weights = np.kron(np.eye(before // len(period), dtype=np.float32), period.T)
        tensor, total = _weighted_sum(graph, tensor, axis, weights), total * len(period)
    return tensor, total


def median(graph: GraphBuilder, values: str, valid: str) -> str:
    """Of the `values` that are `valid`. If none is, the result is finite and means nothing.

    TopK takes too few values in TensorRT, so this narrows the median down by counting.
    """
    values = graph.op("Reshape", graph.op("Where", valid, values, _REACH), [1, -1])
    count = graph.op("ReduceSum", graph.floats(valid), keepdims=0)
    half = graph.op("Mul", count, 0.5)

    def least(among: str) -> str:
        return graph.op("ReduceMin", graph.op("Where", among, values, _REACH), keepdims=0)

    def counted(kind: str, limits: str) -> str:
        return graph.op("ReduceSum", graph.floats(graph.op(kind, values, limits)), [1])

    floor: str | float = -_REACH
    for number in range(1, _ROUNDS + 1):
        limits = graph.op("Add", floor, np.arange(_BINS)[:, None] * 2 * _REACH / _BINS**number)
        below = graph.op("Less", counted("Less", limits), half)
        floor = graph.op("ReduceMax", graph.op("Where", below, limits, -_REACH))
    lower = least(graph.op("GreaterOrEqual", values, floor))
    alone = graph.op("Greater", counted("LessOrEqual", lower), half)
    upper = graph.op("Where", alone, lower, least(graph.op("Greater", values, lower)))
    return graph.op("Mul", graph.op("Add", lower, upper), 0.5)


def not_suppressed(graph: GraphBuilder, boxes: str, classes: str, count: int, iou: float) -> str:
    """Which of 1 x `count` boxes, best first, NMS keeps within their classes.

    TensorRT for RTX cannot build NonMaxSuppression. So this repeats the rule that a box stays
    unless a better one that stays overlaps it, and each round settles one more link of a chain.
    """

    def pairwise(kind: str, row: str) -> str:
        return graph.op(kind, graph.op("Transpose", row, perm=[1, 0]), row)

    x1, y1, x2, y2 = (graph.op("Gather", boxes, side, axis=2) for side in range(4))
    sides, overlaps = [], []
    for start, end in (x1, x2), (y1, y2):
        end = graph.op("Max", end, graph.op("Add", start, 1e-3))  # As in `postprocess`.
        sides.append(graph.op("Sub", end, start))
        shared = graph.op("Sub", pairwise("Min", end), pairwise("Max", start))
        overlaps.append(graph.op("Relu", shared))
    overlap = graph.op("Mul", *overlaps)
    union = graph.op("Sub", pairwise("Add", graph.op("Mul", *sides)), overlap)
    close = graph.op("Greater", overlap, graph.op("Mul", union, float(iou)))
    better = pairwise("Less", graph.op("Identity", np.arange(count, dtype=float)[None]))
    rivals = graph.op("And", pairwise("Equal", classes), better)
    suppresses = graph.floats(graph.op("And", close, rivals))
    kept = graph.op("Identity", np.ones((1, count), bool))
    for _ in range(_NMS_ROUNDS):
        kept = graph.op("Less", graph.op("MatMul", graph.floats(kept), suppresses), 0.5)
    return kept


def _weights(before: int, after: int, way: Interpolation, enlarging: bool) -> np.ndarray:
    """The share of each old pixel (columns) in each new one (rows), as OpenCV itself gives it."""
    # Its area mode interpolates along both axes once either grows. Then rows are only repeated.
    repeats = 2 if way == "area" and enlarging else 1
    impulses = np.eye(before, dtype=np.float32)
    return opencv_resized(impulses, (0, 0, after, before * repeats), way)[::repeats].T


def _weighted_sum(graph: GraphBuilder, tensor: str, axis: int, weights: np.ndarray) -> str:
    """Not by MatMul, which TensorRT may compute in TF32. That keeps 11 of depth's 16 bits."""
    taps = np.count_nonzero(weights, 1).max()
    sources = np.argsort(weights == 0, 1, kind="stable")[:, :taps]
    total = None
    for indices, shares in zip(sources.T, np.take_along_axis(weights, sources, 1).T, strict=True):
        taken = graph.op("Gather", tensor, indices.astype(np.int32), axis=axis)
        term = graph.op("Mul", taken, shares if axis == 3 else shares[:, None])
        total = graph.op("Add", total, term) if total else term
    return str(total)
