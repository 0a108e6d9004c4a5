"""Rewrites an imported graph to compute in FP32, from which dmcep derives each precision itself."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MOVING = frozenset(
    {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Pad"}
    | {"Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
"""Operators that only rearrange values."""
_SAME_IN_FLOAT = MOVING | {"Cast", "Constant", "ConstantOfShape", "MaxPool", "Resize", "Where"}
FLOATS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
# TensorRT 10.3 allows uint8 only as a network's input or output, never as a node's result.
REPLACED = (*FLOATS[1:], TensorProto.UINT8)


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph`, and the bodies of its branches and loops."""
    yield graph
    for body in (each.g for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from graphs_in(body)


def in_fp32(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with FP32 in place of every other float type, and of uint8."""
    model = onnx.shape_inference.infer_shapes(model)
    for graph in graphs_in(model.graph):
        values = [*graph.input, *graph.output, *graph.value_info]
        uint8 = {x.name for x in values if x.type.tensor_type.elem_type == TensorProto.UINT8}
        for node in graph.node:
            if uint8.intersection(node.output) and node.op_type not in _SAME_IN_FLOAT:
                raise ValueError(
                    f"It computes {node.op_type} in uint8, which TensorRT cannot. Export it with "
                    "a cast to float before any arithmetic."
                )
        for each in values:
            if each.type.tensor_type.elem_type in REPLACED:
                each.type.tensor_type.elem_type = TensorProto.FLOAT
        for tensor in *graph.initializer, *(x.t for node in graph.node for x in node.attribute):
            if tensor.data_type in REPLACED:
                array = numpy_helper.to_array(tensor).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "Cast":
                to = next(each for each in node.attribute if each.name == "to")
                if to.i == TensorProto.UINT8:  # That cast also drops the fraction.
                    floor = helper.make_node("Floor", [f"{node.output[0]}/float"], node.output)
                    node.output[:] = floor.input
                    graph.node.insert(index + 1, floor)
                to.i = TensorProto.FLOAT if to.i in REPLACED else to.i
    return model
