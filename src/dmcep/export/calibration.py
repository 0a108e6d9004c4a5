"""Activation ranges from track frames: histograms, cut where squared error is least."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import torch

from dmcep.core.log import progress
from dmcep.export.layers import MOVES_VALUES, LayerGraph
from dmcep.model.architecture import Int8Ranges
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.vision.preprocess import Frame, to_feed

CALIBRATION_FRAMES = 64
_BINS = 2048
_SMALLEST_RANGE = 1e-2
_CLIPPING_WEIGHT = 300
"""The rare peaks are the defects, and plain squared error would clip them to spare bare track."""


def calibrate(graph: onnx.ModelProto, frames: Sequence[Frame]) -> Int8Ranges:
    """Ranges for an FP32 graph. They do not depend on the frames' order, and memory is flat."""
    layers = LayerGraph(graph)
    groups = layers.scale_groups()
    owners = {
        tensor: index
        for index, group in enumerate(groups)
        for tensor in group.tensors
        # What only moves the group's values adds none. A Concat of inputs is alone in its group.
        if tensor not in layers.makers
        or layers.makers[tensor].op_type not in MOVES_VALUES
        or layers.makers[tensor].input[0] not in group.tensors
    }
    probed = copy.deepcopy(graph)
    del probed.graph.output[:]
    probed.graph.output.extend(onnx.ValueInfoProto(name=tensor) for tensor in owners)
    session = open_session(probed.SerializeToString())

    def activations(label: str) -> Iterator[tuple[int, np.ndarray]]:
        for frame in progress(frames, label, len(frames)):
            feed = to_feed([frame])  # An input that is also an output comes back as a view of this.
            yield from zip(owners.values(), session.run(None, feed), strict=True)

    peaks = np.full(len(groups), _SMALLEST_RANGE, np.float32)
    for index, values in activations("Finding ranges"):
        peaks[index] = max(peaks[index], values.max(), -values.min())
    counts = torch.zeros(len(groups), _BINS, dtype=torch.float64)
    for index, values in activations("Calibrating"):
        counts[index] += torch.from_numpy(values).abs().histc(_BINS, 0, float(peaks[index]))

    ranges: dict[str, float] = {}
    for group, histogram, peak in zip(groups, counts, peaks.tolist(), strict=True):
        limit = least_error_limit(histogram.float(), torch.linspace(0, peak, _BINS + 1))
        ranges |= dict.fromkeys(group.ports, limit)
    return Int8Ranges(ranges, layers.edge_layers())


def least_error_limit(counts: torch.Tensor, edges: torch.Tensor) -> float:
    """The limit at which clipping and rounding to 127 steps add up to the least squared error."""
    centres = (edges[1:] + edges[:-1]) / 2
    limits = edges[-1] * torch.linspace(0.25, 1, 49)
    clipping = (centres - limits[:, None]).clamp(min=0).square() @ counts
    rounding = (limits / 127).square() / 12 * counts[1:].sum()  # Zeros are stored exactly.
    return float(limits[(_CLIPPING_WEIGHT * clipping + rounding).argmin()])
