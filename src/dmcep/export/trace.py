"""A network as a simplified FP32 ONNX graph, with its decoding inside."""

import io
import warnings

import numpy as np
import onnx
import onnxsim
import torch

from dmcep.export.layers import rebuilt
from dmcep.model.fold import folded
from dmcep.model.imported import Model
from dmcep.model.lifted.network import LiftedModel
from dmcep.model.network import Decoded
from dmcep.vision.preprocess import Frame, to_feed

OPSET = 19
"""The first in which Q/DQ take FP16 scales. TensorRT 10.3 parses it."""
OUTPUTS = ("boxes", "scores")


def trace(model: Model, batch: int = 1) -> onnx.ModelProto:
    """The graph for `batch` frames. Each convolution's node bears the name of its layer."""
    if isinstance(model, LiftedModel):
        return model.graph
    network, size = folded(model).cpu(), model.spec.input
    image = np.zeros((size.height, size.width, size.channels), np.uint8)
    blank = Frame(image, np.zeros(image.shape[:2], np.float32) if size.depth else None)
    inputs = network.tensors(to_feed([blank] * batch))
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # This exporter is deprecated, and several times faster.
        torch.onnx.export(
            Decoded(network).eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(OUTPUTS),
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(file.getvalue())
    for node in graph.graph.node:
        if node.op_type == "Conv":
            node.name = node.input[1].removeprefix("network.").removesuffix(".conv.weight")
    return tidied(graph)


def tidied(graph: onnx.ModelProto, shapes: dict[str, list[int]] | None = None) -> onnx.ModelProto:
    """Simplified, with `shapes` for the inputs that it leaves open."""
    simplified, _ = onnxsim.simplify(graph, overwrite_input_shapes=shapes)
    # The passes that follow look for every constant among the initializers.
    constants = {tensor.name: tensor for tensor in simplified.graph.initializer}
    for node in simplified.graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
            node.attribute[0].t.name = node.output[0]
    nodes = [node for node in simplified.graph.node if node.op_type != "Constant"]
    if shapes is None:
        _name_tensors_after_layers(nodes, {each.name for each in graph.graph.output})
    return rebuilt(simplified, nodes, constants)


def _name_tensors_after_layers(nodes: list[onnx.NodeProto], outputs: set[str]) -> None:
    """Runtimes name a fused node after its output, and a profile must lead back to the layer."""
    names: dict[str, str] = {}
    for node in nodes:
        if node.output[0] in outputs:
            pass
        elif node.op_type == "Conv":
            names[node.output[0]] = f"{node.name}/sum"
        elif node.op_type == "Relu" and node.input[0] in names:
            names[node.output[0]] = f"{names[node.input[0]]}/relu"
        for tensors in node.input, node.output:
            tensors[:] = [names.get(tensor, tensor) for tensor in tensors]
