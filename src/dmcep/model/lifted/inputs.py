"""Moves the scaling and the colour order of the pixels into the first convolutions' weights."""

import numpy as np
import onnx
from onnx import numpy_helper


def with_scaling_in_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Changes `model`. Each of the two is a pass over the largest tensor of a pruned network."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    for node in [x for x in reversed(graph.node) if _reads_pixels(x, makers)]:
        readers = [each for each in graph.node if node.output[0] in each.input]
        dense = (
            x.op_type == "Conv"
            and x.input[1] in constants
            and all(each.i == 1 for each in x.attribute if each.name == "group")
            for x in readers
        )
        if node.input[1] not in constants or not all(dense):
            continue
        value = numpy_helper.to_array(constants[node.input[1]])
        for conv in readers:
            weight = numpy_helper.to_array(stored := constants[conv.input[1]])
            weight = weight * value if node.op_type == "Mul" else weight[:, np.argsort(value)]
            stored.CopyFrom(numpy_helper.from_array(weight, stored.name))
            conv.input[0] = node.input[0]
        graph.initializer.remove(constants[node.input[1]])
        graph.node.remove(node)
    return model


def _reads_pixels(node: onnx.NodeProto, makers: dict[str, onnx.NodeProto]) -> bool:
    """Whether it is one of the two nodes that `dmcep import` puts after the image's Cast."""
    if node.op_type not in ("Gather", "Mul") or not node.name.startswith("wrapper/"):
        return False
    source = makers.get(node.input[0])
    return source is not None and (source.input[0] == "image" or _reads_pixels(source, makers))
