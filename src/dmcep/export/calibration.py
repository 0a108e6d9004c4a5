"""Activation ranges from track frames: ModelOpt's histograms, cut where squared error is least."""

import copy
import functools
import logging
import warnings
from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np
import onnx
import torch

from dmcep.core.errors import require_extra
from dmcep.core.preprocess import Frame, to_feed
from dmcep.core.progress import progress
from dmcep.export.layers import MOVES_VALUES, LayerGraph
from dmcep.model.architecture import Int8Ranges
from dmcep.runtime.onnxruntime_backend import open_session

CALIBRATION_FRAMES = 64
_BINS = 2048
_SMALLEST_RANGE = 1e-2
_CLIPPING_WEIGHT = 300
"""The rare peaks are the defects, and plain squared error would clip them to spare bare track."""


@functools.cache
def modelopt() -> ModuleType:
    """ModelOpt's quantization package, which takes seconds to load."""
    require_extra("workstation", "modelopt")
    # It warns of each plugin and CUDA extension that it cannot load. None of them is used here.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from modelopt.torch import quantization

    return quantization


def calibrate(graph: onnx.ModelProto, frames: Sequence[Frame]) -> Int8Ranges:
    """Ranges for an FP32 graph. They do not depend on the frames' order, and memory is flat."""
    layers = LayerGraph(graph)
    groups = layers.scale_groups()
    owners = {
        tensor: index
        for index, group in enumerate(groups)
        for tensor in group.tensors
        if tensor not in layers.makers or layers.makers[tensor].op_type not in MOVES_VALUES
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
    histograms = [modelopt().calib.HistogramCalibrator(num_bins=_BINS) for _ in groups]
    for histogram, peak in zip(histograms, peaks, strict=True):
        histogram.collect(torch.tensor([peak * 1.001]))  # The first value fixes the bins' width.
    for index, values in activations("Calibrating"):
        histograms[index].collect(torch.from_numpy(values))

    ranges: dict[str, float] = {}
    for group, histogram in zip(groups, histograms, strict=True):
        limit = least_error_limit(histogram._calib_hist, histogram._calib_bin_edges)
        ranges |= dict.fromkeys(group.ports, limit)
    return Int8Ranges(ranges, layers.edge_layers())


def least_error_limit(counts: torch.Tensor, edges: torch.Tensor) -> float:
    """The limit at which clipping and rounding to 127 steps add up to the least squared error.

    ModelOpt 0.49's own `compute_amax("mse")` passes the bit count as a bias, and so returns its
    smallest candidate whatever the histogram.
    """
    centres = (edges[1:] + edges[:-1]) / 2
    limits = edges[-1] * torch.linspace(0.25, 1, 49)
    clipping = (centres - limits[:, None]).clamp(min=0).square() @ counts
    rounding = (limits / 127).square() / 12 * counts[1:].sum()  # Zeros are stored exactly.
    return float(limits[(_CLIPPING_WEIGHT * clipping + rounding).argmin()])
