"""Where the original's inputs and outputs are in an imported graph, and a graph with only those."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from dmcep.core.config import parse
from dmcep.core.log import log
from dmcep.export.graphs import lower
from dmcep.export.layers import LayerGraph
from dmcep.export.trace import tidied
from dmcep.importing.wrapping import PREFIX
from dmcep.model.lifted.network import LiftedModel
from dmcep.vision.spec import Target

PLAIN_FILES = ("model.onnx", "model-fp32.onnx")
_KEY = "dmcep.original"


@dataclass(frozen=True)
class Port:
    name: str
    kind: int
    shape: tuple[int, ...]

    @property
    def tensor(self) -> str:
        return PREFIX + self.name


@dataclass(frozen=True)
class Original:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    metadata: dict[str, str]
    """Such as the class names, which Ultralytics reads from the file."""

    @property
    def tensors(self) -> list[str]:
        return [port.tensor for port in (*self.inputs, *self.outputs)]


def tidied_around(wrapped: onnx.ModelProto, original: onnx.ModelProto) -> onnx.ModelProto:
    """`wrapped`, simplified on each side of the original's inputs and outputs, which it records."""
    inferred = onnx.shape_inference.infer_shapes(wrapped).graph
    known = {each.name: each for each in inferred.value_info}
    needed, ends = {each.name for each in inferred.output}, len(inferred.output)
    for node in reversed(inferred.node):
        if needed.intersection(node.output):
            needed.update(node.input)
    needed -= {each.name for each in inferred.initializer}

    def ports(values: list[onnx.ValueInfoProto]) -> tuple[Port, ...]:
        return tuple(
            Port(x.name, x.type.tensor_type.elem_type, _shape(known.get(PREFIX + x.name, x)))
            for x in values
            if PREFIX + x.name in needed
        )

    metadata = {each.key: each.value for each in original.metadata_props}
    record = Original(ports([*original.graph.input]), ports([*original.graph.output]), metadata)
    marked = onnx.ModelProto()
    marked.CopyFrom(wrapped)
    marked.graph.output.extend(known[name] for name in record.tensors)
    result = tidied(marked)
    del result.graph.output[ends:]
    helper.set_model_props(result, {_KEY: json.dumps(asdict(record))})
    return result


def original_of(graph: onnx.ModelProto) -> Original | None:
    """None for a graph that was imported before version 0.4."""
    stored = {each.key: each.value for each in graph.metadata_props}.get(_KEY)
    return parse(Original, json.loads(stored), Path("The bundle's graph")) if stored else None


def plain_graphs(model: LiftedModel, target: Target) -> dict[str, onnx.ModelProto]:
    """By file name, `model` with the original's inputs and outputs: as shipped, and in FP32."""
    if not (original := original_of(model.shell)):
        log.warning("To get %s too, import the model again with this version.", PLAIN_FILES[0])
        return {}
    graphs = [graph := model.to_onnx()]
    if ranges := model.int8.get(target):
        # The first layers were calibrated on pixels, and here they read the original's input.
        floats = (*ranges.float_layers, *LayerGraph(graph).first_layers())
        int8 = lower(graph, target, "int8", replace(ranges, float_layers=floats), fp32_scales=True)
        graphs.insert(0, onnx.load_from_string(int8.content))
    return {name: _unwrapped(x, original) for name, x in zip(PLAIN_FILES, graphs, strict=False)}


def _unwrapped(graph: onnx.ModelProto, original: Original) -> onnx.ModelProto:
    """The part of `graph` between the original's inputs and outputs, with their names and types."""
    inputs = {port.tensor for port in original.inputs}
    wanted, nodes = {port.tensor for port in original.outputs}, []
    for node in reversed(graph.graph.node):
        if (wanted - inputs).intersection(node.output):
            wanted.update(node.input)
            nodes.append(node)
    types = onnx.shape_inference.infer_shapes(graph).graph.value_info
    inner = {x.name: x.type.tensor_type.elem_type for x in types}
    nodes = [
        *(_cast(x.name, x.tensor, inner.get(x.tensor, TensorProto.FLOAT)) for x in original.inputs),
        *reversed(nodes),
        *(_cast(x.tensor, x.name, x.kind) for x in original.outputs),
    ]
    ports = (
        [helper.make_tensor_value_info(x.name, x.kind, x.shape) for x in each]
        for each in (original.inputs, original.outputs)
    )
    constants = [each for each in graph.graph.initializer if each.name in wanted]
    plain = helper.make_graph(nodes, graph.graph.name, next(ports), next(ports), constants)
    model = helper.make_model(plain, opset_imports=graph.opset_import, ir_version=graph.ir_version)
    helper.set_model_props(model, original.metadata)
    return model


def _cast(source: str, result: str, kind: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], f"{result}/Cast", to=kind)


def _shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(side.dim_value for side in value.type.tensor_type.shape.dim)
