"""Lets each stream's first convolution write two neighbouring pixels at once, with the same result.

It runs at full size with a handful of channels, which leave half of a CPU's vector idle. Paired,
the map has half the width and twice the channels, and the stride-2 layer after it reads the pairs.
"""

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dmcep.export.layers import LayerGraph, rebuilt

_VECTOR_CHANNELS = 16


def with_paired_pixels(graph: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(graph)
    view, constants = LayerGraph(model), {each.name: each for each in model.graph.initializer}
    inferred = onnx.shape_inference.infer_shapes(graph).graph.value_info
    shapes = {x.name: [side.dim_value for side in x.type.tensor_type.shape.dim] for x in inferred}

    def value(name: str) -> np.ndarray:
        return numpy_helper.to_array(constants[name])

    def rewrite(conv: onnx.NodeProto, values: list[np.ndarray], **attributes: list[int]) -> None:
        for index, each in enumerate(values, 1):
            conv.input[index] = name = f"{conv.name}/paired/{index}"
            constants[name] = numpy_helper.from_array(each, name)
        del conv.attribute[:]
        conv.attribute.extend(helper.make_attribute(*each) for each in attributes.items())

    for layer in (view.layers[name] for name in view.first_layers()):
        first, (second, *others) = layer.node, view.readers[layer.output]
        if others or second.name not in view.layers or not _is_3x3(first, 1) & _is_3x3(second, 2):
            continue
        _, channels, _, width = shapes[layer.output]
        if channels >= _VECTOR_CHANNELS or width % 2:
            continue
        weight, *bias = map(value, first.input[1:])
        pair = np.concatenate([_widened(weight, 0, 1), _widened(weight, 1, 0)])
        values = [pair, *(np.tile(each, 2) for each in bias)]
        rewrite(first, values, kernel_shape=[3, 4], strides=[1, 2], pads=[1, 1, 1, 1])
        weight = _widened(value(second.input[1]), 1, 0)
        pair = np.concatenate([weight[..., 0::2], weight[..., 1::2]], axis=1)
        rewrite(second, [pair], kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0])
    return rebuilt(model, view.nodes, constants)


def _is_3x3(conv: onnx.NodeProto, stride: int) -> bool:
    plain = {"group": 1, "dilations": [1, 1], "auto_pad": b"NOTSET", "strides": [1, 1]}
    given = {each.name: helper.get_attribute_value(each) for each in conv.attribute}
    wanted = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [stride, stride]}
    return plain | given == plain | wanted


def _widened(weight: np.ndarray, left: int, right: int) -> np.ndarray:
    return np.pad(weight, ((0, 0), (0, 0), (0, 0), (left, right)))
