"""A model's graph for one target, in one precision."""

from dataclasses import dataclass, replace

import onnx

from dmcep.core.spec import Precision, Target
from dmcep.export.half import to_half
from dmcep.export.layers import LayerGraph
from dmcep.export.pairing import with_paired_pixels
from dmcep.export.qdq import cpu_int8, tensorrt_int8
from dmcep.model.architecture import Int8Ranges


@dataclass(frozen=True)
class Graph:
    target: Target
    precision: Precision
    content: bytes
    float_layers: tuple[str, ...] = ()
    """In an INT8 graph, the convolutions that are not INT8."""


def lower(
    traced: onnx.ModelProto, target: Target, precision: Precision, ranges: Int8Ranges | None
) -> Graph:
    """A CPU gains nothing from FP16, so there it means FP32. On a GPU, INT8 falls back on FP16."""
    if precision == "int8":
        assert ranges is not None
        if target == "cpu":
            traced = cpu_int8(with_paired_pixels(traced), ranges)
        else:  # Integer inputs have been measured on CPUs only.
            kept = dict.fromkeys((*ranges.float_layers, *LayerGraph(traced).first_layers()))
            ranges = replace(ranges, float_layers=tuple(kept))
            traced = tensorrt_int8(traced, ranges)
    if target == "tensorrt" and precision != "fp32":
        traced = to_half(traced)
    elif precision == "fp16":
        precision = "fp32"
    float_layers = ranges.float_layers if ranges and precision == "int8" else ()
    return Graph(target, precision, traced.SerializeToString(), float_layers)
