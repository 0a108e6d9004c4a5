"""FP16 written into the graph, as a strongly typed TensorRT network needs it."""

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dmcep.export.layers import LayerGraph, rebuilt


def to_half(graph: onnx.ModelProto) -> onnx.ModelProto:
    """The network in FP16. Inputs keep their types, and decoding stays in FP32.

    FP16 cannot hold a coordinate above 512 to half a pixel.
    """
    model = copy.deepcopy(graph)
    view = LayerGraph(model)
    inside = {tensor for node in view.body for tensor in node.output}
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    typed = onnx.shape_inference.infer_shapes(model).graph
    floats = {
        each.name
        for each in (*typed.input, *typed.value_info)
        if each.type.tensor_type.elem_type == TensorProto.FLOAT
    } - constants.keys()
    nodes: list[onnx.NodeProto] = []
    casts: set[str] = set()

    def cast(tensor: str, kind: int) -> str:
        if (name := f"{tensor}/cast") not in casts:
            casts.add(name)
            nodes.append(helper.make_node("Cast", [tensor], [name], name, to=kind))
        return name

    for node in view.nodes:
        halved = node.output[0] in inside
        for index, tensor in enumerate(node.input):
            is_float = tensor in constants and constants[tensor].data_type == TensorProto.FLOAT
            if not halved and tensor in inside and tensor in floats:
                node.input[index] = cast(tensor, TensorProto.FLOAT)
            elif halved and tensor in floats and tensor not in inside:
                node.input[index] = cast(tensor, TensorProto.FLOAT16)
            elif halved and is_float and node.op_type != "Resize":  # Its scales are always FP32.
                node.input[index] = name = f"{tensor}/fp16"
                value = numpy_helper.to_array(constants[tensor]).astype(np.float16)
                constants[name] = numpy_helper.from_array(value, name)
        nodes.append(node)
        if halved and node.op_type == "Cast" and node.output[0] in floats:
            next(each for each in node.attribute if each.name == "to").i = TensorProto.FLOAT16
    return rebuilt(model, nodes, constants)
