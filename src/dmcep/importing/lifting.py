"""Lifts an imported graph to PyTorch, node by node, and freezes what cannot be lifted."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from dmcep.export.layers import Layer, LayerGraph
from dmcep.export.trace import OUTPUTS
from dmcep.importing.fp32 import graphs_in
from dmcep.importing.original import original_of
from dmcep.model.architecture import TaskSpec
from dmcep.model.blocks import Activation, Conv
from dmcep.model.lifted.network import LiftedModel, Node, PaddedConv, Values, blank_inputs, unit_key
from dmcep.model.lifted.operators import ELEMENTWISE, SPATIAL, window

_BATCHED = {*ELEMENTWISE, *SPATIAL, "BatchNormalization", "Concat", "Split"}
"""If all their tensors have a first axis of 1, they take a batch as they are."""
_TOLERANCE = 1e-3
"""Of a node's largest output. It is far above rounding, and far below any misreading."""


@torch.no_grad()
def lift(spec: TaskSpec, graph: onnx.ModelProto) -> LiftedModel:
    """`graph` has the inputs and outputs of our own, and fixed shapes."""
    ports = helper.make_graph([], graph.graph.name, graph.graph.input, graph.graph.output)
    shell = helper.make_model(ports, opset_imports=graph.opset_import, ir_version=graph.ir_version)
    shell.metadata_props.extend(graph.metadata_props)
    original = original_of(graph)
    model = LiftedModel(spec, shell, [*OUTPUTS, *(original.tensors if original else ())])
    view, stored = LayerGraph(graph), {each.name: each for each in graph.graph.initializer}
    if _has_control_flow(graph):
        model.constants = {name: numpy_helper.to_array(each) for name, each in stored.items()}
        model.nodes = [Node(x, (*x.input,), (*x.output,), "frozen") for x in view.nodes]
        return model

    generator = torch.Generator().manual_seed(0)
    blanks = zip(graph.graph.input, blank_inputs(graph, torch.device("cpu")), strict=True)
    values = {
        port.name: x.random_(generator=generator)
        if port.name == "image"
        else x.uniform_(generator=generator)
        for port, x in blanks
    }
    model.single, body = set(values), {node.output[0] for node in view.body}
    activations: set[str] = set()
    for source in view.nodes:
        if source.output[0] in activations:
            continue
        layer = view.layers.get(source.name)
        if layer and source.input[0] in model.single and stored.keys() >= {*source.input[1:]}:
            node = _lift_layer(model, layer, stored, values)
            activations |= {layer.output, layer.sigmoid or ""}
        else:
            node = _lift_operator(model, source, stored, values)
        model.nodes.append(replace(node, precise=source.output[0] not in body))
    read = {name for node in view.body for name in node.input}
    last = [x for x in model.nodes if x.runs == "layer" and x.outputs[0] not in read]
    model.maps = tuple(node.outputs[0] for node in last)
    model.nodes = [replace(x, precise=True) if x in last else x for x in model.nodes]
    _freeze_layers_without_gradient(model)
    return model.eval()


def frozen_note(model: LiftedModel) -> str | None:
    """What the user should know of the operators that could not be lifted."""
    if not (kinds := Counter(node.kind for node in model.nodes if node.runs == "frozen")):
        return None
    if not (trained := sum(unit.conv.weight.requires_grad for _, unit in model.convs())):
        return "No convolution of this graph can be trained in PyTorch, so it is only quantized."
    return (
        f"{', '.join(f'{kind} ({count})' for kind, count in kinds.items())} cannot be lifted to "
        f"PyTorch. The {len(model.units) - trained} convolutions that lead only there stay as they "
        f"are, and the other {trained} are pruned and trained."
    )


def _has_control_flow(graph: onnx.ModelProto) -> bool:
    """Loops and sequences are no single tensors, and have no place in a batch."""
    kinds = " ".join({node.op_type for node in graph.graph.node})
    return len(list(graphs_in(graph.graph))) > 1 or "Sequence" in kinds or "Optional" in kinds


def _lift_layer(
    model: LiftedModel, layer: Layer, stored: dict[str, onnx.TensorProto], values: Values
) -> Node:
    source, given = layer.node, _attributes(layer.node)
    x, groups = values[source.input[0]], given.get("group", 1)
    weight, *bias = (torch.tensor(numpy_helper.to_array(stored[name])) for name in source.input[1:])
    strides, dilations, pads = window([*x.shape[2:]], [*weight.shape[2:]], given)
    plain: Activation = "none" if layer.output == source.output[0] else "relu"
    even = pads[:2] == pads[2:]
    unit = (Conv if even else PaddedConv)(
        1, 1, norm=False, activation="silu" if layer.sigmoid else plain
    )
    if isinstance(unit, PaddedConv):
        unit.pads = pads[1], pads[3], pads[0], pads[2]
    shape = x.shape[1], len(weight), weight.shape[2:], strides, pads[:2] if even else 0, dilations
    unit.conv = nn.Conv2d(*shape, groups, device="meta")  # type: ignore[arg-type]
    unit.conv.weight = nn.Parameter(weight)
    unit.conv.bias = nn.Parameter(bias[0] if bias else torch.zeros(len(weight)))
    unit.depthwise = 1 < groups == len(weight) == x.shape[1]
    model.units[unit_key(source.name)] = unit
    values[layer.output] = unit(x)
    model.single.add(layer.output)
    return Node(source, (source.input[0],), (layer.output,), "layer", given)


def _lift_operator(
    model: LiftedModel, source: onnx.NodeProto, stored: dict[str, onnx.TensorProto], values: Values
) -> Node:
    """`values` holds each tensor so far as the graph has it, for one frame of noise."""
    names = [f"{source.output[0]}/{i}" if x in stored else x for i, x in enumerate(source.input)]
    for own, shared in zip(names, source.input, strict=True):
        if shared in stored:
            model.constants[own] = numpy_helper.to_array(stored[shared]).copy()
    inputs = [values[name] for name in names if name in values]
    if source.op_type == "Split" and len(names) == 1:  # Pruned, its parts are no longer equal.
        axis = _attributes(source).get("axis", 0)
        sizes = [part.shape[axis] for part in inputs[0].chunk(len(source.output), axis)]
        source = helper.make_node("Split", [], source.output, source.name, axis=axis)
        names.append(f"{source.output[0]}/1")
        model.constants[names[1]] = np.array(sizes)
    node = Node(source, (*names,), (*source.output,), "frozen", _attributes(source))
    wanted = model.compute_frozen(node, *inputs)
    values.update(zip(node.outputs, wanted, strict=True))
    model.single |= {name for name in node.outputs if values[name].shape[:1] == (1,)}
    if source.domain or not _computes(model, node, inputs, wanted):
        return node
    alike = all(x.ndim == wanted[0].ndim and x.shape[:1] == (1,) for x in (*inputs, *wanted))
    with_constant = node.kind == "Concat" and len(inputs) < len(names)
    batched = node.kind in _BATCHED and alike and not with_constant
    return replace(node, runs="batched" if batched else "mapped")


def _computes(
    model: LiftedModel, node: Node, inputs: list[Tensor], wanted: tuple[Tensor, ...]
) -> bool:
    try:
        pairs = list(zip(model.compute(node, *inputs), wanted, strict=True))
    except (KeyError, IndexError, RuntimeError, TypeError, ValueError):
        return False
    # Of equal scores either may come first, so TopK is judged by its values.
    return all(_close(*pair) for pair in pairs[: 1 if node.kind == "TopK" else None])


def _close(ours: Tensor, wanted: Tensor) -> bool:
    if (ours.shape, ours.dtype) != (wanted.shape, wanted.dtype):
        return False
    limit = _TOLERANCE * wanted.nan_to_num(0, 0, 0).abs().max() if ours.is_floating_point() else 0
    return torch.allclose(ours, wanted, 0, float(limit), equal_nan=True)


def _attributes(node: onnx.NodeProto) -> dict:
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {k: v.decode() if isinstance(v, bytes) else v for k, v in given.items()}


def _freeze_layers_without_gradient(model: LiftedModel) -> None:
    reached = set(model.maps)
    for node in reversed(model.nodes):
        if node.runs != "frozen" and reached.intersection(node.outputs):
            reached.update(node.inputs)
        elif node.runs == "layer":
            model.unit(node).requires_grad_(False)
