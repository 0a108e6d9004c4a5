"""An ONNX graph read as convolution layers, and as sets of tensors that share one INT8 scale."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

MOVES_VALUES = ("Concat", "MaxPool", "Resize", "Split")
"""Operators that stay in INT8 with no arithmetic, if their inputs and output share a scale."""
_SILU_FLOOR = -0.2785


@dataclass(frozen=True)
class Layer:
    node: onnx.NodeProto
    output: str
    """The tensor after the activation."""
    sigmoid: str | None
    """The tensor inside a SiLU, if the layer has one."""

    @property
    def ports(self) -> dict[str, str]:
        """The layer's two tensors, by the names under which a checkpoint stores their ranges."""
        return {f"{self.node.name}:in": self.node.input[0], f"{self.node.name}:out": self.output}


@dataclass(frozen=True)
class ScaleGroup:
    tensors: tuple[str, ...]
    ports: tuple[str, ...]
    floor: float
    """No value is lower than this."""


class LayerGraph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = list(model.graph.node)
        self.makers = {tensor: node for node in self.nodes for tensor in node.output}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.input:
                self.readers[tensor].append(node)
        self._weights = {x.name for x in model.graph.initializer if len(x.dims) == 4}
        self._weights |= {x.output[0] for x in self.nodes if x.op_type == "DequantizeLinear"}
        convs = [node for node in self.nodes if self._is_layer(node)]
        self.layers = {node.name: self._layer(node) for node in convs}
        self.body = self._leading_to(node.output[0] for node in convs)
        """The nodes up to the last convolutions. What follows them is the decoding."""

    def first_layers(self) -> tuple[str, ...]:
        """The convolutions that read the frame."""
        after_a_conv: set[str] = set()
        for node in self.body:
            if node.op_type == "Conv" or after_a_conv.intersection(node.input):
                after_a_conv.update(node.output)
        return tuple(k for k, v in self.layers.items() if v.node.input[0] not in after_a_conv)

    def edge_layers(self) -> tuple[str, ...]:
        """The first convolutions, and those that write logits or fusion weights."""
        fed, first = {tensor for node in self.body for tensor in node.input}, self.first_layers()
        return tuple(
            name
            for name, layer in self.layers.items()
            if name in first
            or layer.output not in fed
            or all(reader.op_type == "Slice" for reader in self.readers[layer.output])
        )

    def scale_groups(self) -> list[ScaleGroup]:
        """Every layer's input and output, joined across Concat, MaxPool, Resize and Add."""
        ports = {k: v for layer in self.layers.values() for k, v in layer.ports.items()}
        joined = {tensor: [tensor] for tensor in ports.values()}
        for node in self.body:
            computed = all(tensor in self.makers for tensor in _operands(node))
            if node.op_type in (*MOVES_VALUES, "Add") and computed:
                tensors = [*_operands(node), *node.output]
                members = list(dict.fromkeys(m for t in tensors for m in joined.get(t, [t])))
                joined |= dict.fromkeys(members, members)
        floors = self._floors()
        return [
            ScaleGroup(
                members,
                tuple(port for port, tensor in ports.items() if tensor in members),
                min(floors.get(tensor, -math.inf) for tensor in members),
            )
            for members in dict.fromkeys(tuple(joined[tensor]) for tensor in ports.values())
        ]

    def _is_layer(self, node: onnx.NodeProto) -> bool:
        """Some exporters take each side's expected distance with a convolution. That decodes."""
        if node.op_type != "Conv" or node.input[1] not in self._weights:
            return False
        source = self.makers.get(node.input[0])
        while source is not None and source.op_type in ("Transpose", "Reshape"):
            source = self.makers.get(source.input[0])
        return source is None or source.op_type != "Softmax"

    def _layer(self, conv: onnx.NodeProto) -> Layer:
        readers = {node.op_type: node.output[0] for node in self.readers[conv.output[0]]}
        gated = [set(x.input) for x in self.readers[conv.output[0]] if x.op_type == "Mul"]
        if readers.keys() == {"Sigmoid", "Mul"} and gated == [{conv.output[0], readers["Sigmoid"]}]:
            return Layer(conv, readers["Mul"], readers["Sigmoid"])
        return Layer(conv, readers["Relu"] if readers.keys() == {"Relu"} else conv.output[0], None)

    def _leading_to(self, tensors: Iterable[str]) -> list[onnx.NodeProto]:
        wanted, nodes = set(tensors), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.output):
                wanted.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def _floors(self) -> dict[str, float]:
        floors = {layer.output: _SILU_FLOOR for layer in self.layers.values() if layer.sigmoid}
        for node in self.body:
            operands = [floors.get(tensor, -math.inf) for tensor in _operands(node)]
            if node.op_type == "Relu" or (node.op_type == "Mul" and min(operands) >= 0):
                floors[node.output[0]] = 0
            elif node.op_type == "Add":
                floors[node.output[0]] = sum(operands)
            elif node.op_type in (*MOVES_VALUES, "Slice", "ReduceMean", "GlobalAveragePool"):
                floors |= dict.fromkeys(node.output, min(operands))
        return floors


def rebuilt(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], constants: dict[str, onnx.TensorProto]
) -> onnx.ModelProto:
    """A model with `model`'s inputs and outputs, these nodes, and the constants that they use."""
    used = {tensor for node in nodes for tensor in node.input}
    kept = [tensor for name, tensor in constants.items() if name in used]
    old = model.graph
    graph = onnx.helper.make_graph(nodes, old.name, old.input, old.output, kept)
    return onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )


def _operands(node: onnx.NodeProto) -> list[str]:
    """The inputs that carry values, as opposed to axes and sizes."""
    return list(node.input if node.op_type in ("Concat", "Add", "Mul") else node.input[:1])
