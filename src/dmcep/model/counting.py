"""The work of each convolution on one frame."""

import copy
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import onnx
import torch
from torch import Tensor, nn

from dmcep.model.imported import ImportedModel, Model
from dmcep.model.network import Dmcep


@dataclass(frozen=True)
class Work:
    multiplications: int
    outputs: int
    values: int
    """Activations read and written, and weights read."""
    depthwise: bool


def count_work(model: Model | ImportedModel) -> dict[str, Work]:
    """By layer name."""
    if not isinstance(model, Dmcep):
        return _graph_work(model.graph)
    probed, size = copy.deepcopy(model).eval() if model.training else model, model.spec.input
    names = {unit.conv: name for name, unit in probed.convs()}
    work = {}

    def count(conv: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        source, result = ((1, *each.shape[1:]) for each in (inputs[0], output))
        work[names[conv]] = _work(source, conv.weight.shape, result)

    # A batch of no frames gives every other dimension, and nothing is computed.
    shapes = [(0, planes, size.height, size.width) for planes in (size.channels, 2)]
    with torch.no_grad(), ExitStack() as hooks:
        for conv in names:
            hooks.enter_context(conv.register_forward_hook(count))
        probed(*(torch.zeros(shape, device=model.device) for shape in shapes))
    return work


def gflops(model: Model | ImportedModel) -> float:
    """Two operations for each multiplication in a convolution or in attention."""
    return 2e-9 * sum(work.multiplications for work in count_work(model).values())


def _graph_work(model: onnx.ModelProto) -> dict[str, Work]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {each.name: list(each.dims) for each in graph.initializer}
    for each in *graph.input, *graph.value_info:
        shapes[each.name] = [dim.dim_value for dim in each.type.tensor_type.shape.dim]
    convs = {x.name: (*x.input[:2], x.output[0]) for x in graph.node if x.op_type == "Conv"}
    work = {name: _work(*(shapes[each] for each in tensors)) for name, tensors in convs.items()}
    for node in graph.node:
        if node.op_type == "MatMul" and shapes.keys() >= {*node.input, *node.output}:
            left, right, result = (math.prod(shapes[x]) for x in (*node.input, *node.output))
            summed = shapes[node.input[0]][-1]
            work[node.name] = Work(result * summed, result, left + right + result, False)
    return work


def _work(source: Sequence[int], weight: Sequence[int], result: Sequence[int]) -> Work:
    outputs = math.prod(result)
    values = math.prod(source) + math.prod(weight) + outputs
    return Work(outputs * math.prod(weight[1:]), outputs, values, weight[1] < source[1])
