"""A model's graph for one target, in one precision."""

from dataclasses import dataclass

import onnx

from dmcep.export.half import to_half
from dmcep.export.pairing import with_paired_pixels
from dmcep.export.qdq import cpu_int8, tensorrt_int8
from dmcep.model.architecture import Int8Ranges
from dmcep.vision.spec import Precision, Target


@dataclass(frozen=True)
class Graph:
    target: Target
    precision: Precision
    content: bytes
    float_layers: tuple[str, ...] = ()
    """In an INT8 graph, the convolutions that are not INT8."""
    fp32_scales: bool = False


def lower(
    traced: onnx.ModelProto,
    target: Target,
    precision: Precision,
    ranges: Int8Ranges | None,
    fp32_scales: bool = False,
) -> Graph:
    """A CPU gains nothing from FP16, so there it means FP32. On a GPU, INT8 falls back on FP16."""
    if precision == "int8":
        assert ranges is not None
        if target == "cpu":
            traced = cpu_int8(with_paired_pixels(traced), ranges)
        else:
            traced = tensorrt_int8(traced, ranges)
    if target == "tensorrt" and precision != "fp32" and not fp32_scales:
        traced = to_half(traced)
    elif precision == "fp16":
        precision = "fp32"
    float_layers = ranges.float_layers if ranges and precision == "int8" else ()
    return Graph(target, precision, traced.SerializeToString(), float_layers, fp32_scales)


def variants(
    traced: onnx.ModelProto, target: Target, precision: Precision, ranges: Int8Ranges | None
) -> list[Graph]:
    """The graph, and for TensorRT in INT8 two more in case a builder refuses it.

    TensorRT 10.16 on an Orin cannot build FP16 scales that feed an Add (NVIDIA/TensorRT 4832).
    """
    graphs = [lower(traced, target, precision, ranges)]
    if (target, precision) == ("tensorrt", "int8"):
        graphs.append(lower(traced, target, precision, ranges, fp32_scales=True))
        graphs.append(lower(traced, target, "fp16", None))
    return graphs
