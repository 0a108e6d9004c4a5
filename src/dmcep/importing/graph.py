"""Reads someone else's ONNX detector, and finds which of its inputs is which."""

import graphlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from dmcep.core.errors import DmcepError
from dmcep.core.files import check_size
from dmcep.export.trace import OPSET, tidied
from dmcep.importing.fp32 import FLOATS, graphs_in, in_fp32
from dmcep.importing.spec import ImportSpec
from dmcep.runtime.external_data import has_external_data

LARGEST_MB = 1000
_QUANTIZED = re.compile("QuantizeLinear|DequantizeLinear|QLinear|Integer")
_NMS = re.compile("NonMaxSuppression|NMS|nms")
"""Also TensorRT's plugins, such as EfficientNMS_TRT."""


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """0 where the graph leaves a side open."""
    kind: int

    def __str__(self) -> str:
        return f"{self.name} [{', '.join(str(side or '?') for side in self.shape)}]"


class Planes(NamedTuple):
    """An input that takes pictures."""

    port: Port
    channels: int
    channels_last: bool
    size: tuple[int, ...]


@dataclass(frozen=True)
class ImportedGraph:
    """A simplified FP32 graph with fixed shapes."""

    model: onnx.ModelProto
    image: Planes
    depth: Planes | None

    @property
    def image_channels(self) -> int:
        return self.image.channels - (self.depth == self.image)


def read_graph(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise DmcepError(f"{path} is not a file. Give the .onnx file of a detector.")
    check_size(path, LARGEST_MB)
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        if sum(_bytes(tensor) for tensor in model.graph.initializer) > LARGEST_MB * 1e6:
            raise ValueError(f"its weights have over {LARGEST_MB} MB")
        onnx.load_external_data_for_model(model, str(path.parent))  # Only from that folder.
        if has_external_data(model.SerializeToString()):
            raise ValueError("a sparse or nested tensor lies in another file")
        _check_operators(model, path)
        _sort_nodes(model.graph)
        onnx.checker.check_model(model)
    except (DecodeError, ValueError, KeyError, onnx.checker.ValidationError) as error:
        raise DmcepError(
            f"{path} is not a usable ONNX graph ({_cause(error)}). Export the model with "
            "torch.onnx.export, and keep any .data file beside it."
        ) from error
    return model


def refuse(model: onnx.ModelProto, path: Path, problem: str) -> NoReturn:
    inputs, outputs = (", ".join(map(str, ports)) for ports in _ports(model))
    raise DmcepError(f"{path} has the inputs {inputs} and the outputs {outputs}. {problem}")


def prepare_graph(model: onnx.ModelProto, spec: ImportSpec, path: Path) -> ImportedGraph:
    try:
        image, depth = _inputs(_ports(model)[0], spec)
        fixed = _fixed(in_fp32(model), [image, *filter(None, [depth])])
        if any(node.op_type in ("NonZero", "Compress") for node in fixed.graph.node):
            raise ValueError("Its shapes depend on the picture. Export it without a threshold.")
    except ValueError as error:
        refuse(model, path, str(error))
    return ImportedGraph(fixed, image, depth)


def _check_operators(model: onnx.ModelProto, path: Path) -> None:
    bodies = (*graphs_in(model.graph), *model.functions)
    operators = " ".join({node.op_type for body in bodies for node in body.node})
    if _NMS.search(operators):
        refuse(
            model,
            path,
            "It has NMS inside, with a fixed threshold. Export it without NMS: for Ultralytics, "
            "leave out nms=True; for YOLOv7, give --grid and not --end2end.",
        )
    if _QUANTIZED.search(operators):
        refuse(model, path, "It is quantized. Export FP32 or FP16: `dmcep compress` does INT8.")


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """ONNX Runtime's FP16 converter appends its casts, out of the order that ONNX requires."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needs = [[makers[x] for x in node.input if x in makers] for node in graph.node]
    if any(earlier > index for index, each in enumerate(needs) for earlier in each):
        order = graphlib.TopologicalSorter(dict(enumerate(needs))).static_order()
        nodes = [graph.node[index] for index in order]
        graph.ClearField("node")
        graph.node.extend(nodes)


def _bytes(tensor: TensorProto) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _cause(error: Exception) -> str:
    return (str(error).splitlines() or ["unknown"])[0][:200]


def _ports(model: onnx.ModelProto) -> list[list[Port]]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [
        [
            Port(x.name, tuple(max(d.dim_value, 0) for d in kind.shape.dim), kind.elem_type)
            for x in values
            if x.name not in constants and (kind := x.type.tensor_type)
        ]
        for values in (model.graph.input, model.graph.output)
    ]


def _inputs(ports: list[Port], spec: ImportSpec) -> tuple[Planes, Planes | None]:
    by_name: dict[str | None, Port] = {port.name: port for port in ports}
    by_name |= {None: ports[0]} if len(ports) == 1 else {}
    wanted = [spec.image.input, *([spec.depth.input] if spec.depth else [])]
    if {by_name.get(name) for name in wanted} != set(ports):
        raise ValueError("Name one as `image.input` in --spec, and a second as `depth.input`.")
    image, *others = (_planes(by_name[name], spec.size) for name in wanted)
    depth = others[0] if others else None
    channels = image.channels - (depth == image)
    if channels not in (1, 3) or (depth and depth != image and depth.channels not in (1, 3)):
        raise ValueError("A stream takes 1 or 3 channels. State a further one under `depth`.")
    if depth and (depth.size != image.size or depth.port.kind not in FLOATS):
        raise ValueError("Depth must be a float, and of the image's size. Export it so.")
    scaling = spec.image.scale, set(spec.image.mean), set(spec.image.std)
    if image.port.kind == TensorProto.UINT8 and scaling != (1, {0}, {1}):
        raise ValueError("It takes bytes. State `image.scale: 1`, with no `mean` or `std`.")
    if channels == 3 and not spec.image.order:
        raise ValueError("State `image.order` in --spec: rgb or bgr.")
    if {len(spec.image.mean), len(spec.image.std)} - {1, channels}:
        raise ValueError(f"`image.mean` and `image.std` need {channels} values, or one for all.")
    return image, depth


def _planes(port: Port, stated: tuple[int, int] | None) -> Planes:
    if len(port.shape) != 4 or port.shape[0] > 1:
        raise ValueError("Each input must take one picture. Export it with a batch of 1.")
    last = not 1 <= port.shape[1] <= 4
    channels, size = (port.shape[3], port.shape[1:3]) if last else (port.shape[1], port.shape[2:])
    if not all(size) and not stated:
        raise ValueError("Its size is open. State `size: [height, width]` in --spec.")
    if all(size) and stated and size != stated:
        raise ValueError(f"`size` is {list(stated)}, which is not the graph's. Leave it out.")
    if not all(32 <= side <= 4096 for side in stated or size):
        raise ValueError("Each side must have from 32 to 4096 pixels. Export it at such a size.")
    return Planes(port, channels, last, stated or size)


def _fixed(model: onnx.ModelProto, inputs: list[Planes]) -> onnx.ModelProto:
    shapes = {
        x.port.name: [1, *x.size, x.channels] if x.channels_last else [1, x.channels, *x.size]
        for x in inputs
    }
    version = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    try:
        newer = onnx.version_converter.convert_version(model, max(version, OPSET))
        newer.ir_version = max(newer.ir_version, 9)
        return tidied(newer, shapes)
    except Exception as error:  # Converter and simplifier raise whatever their C++ does.
        raise ValueError(
            f"It cannot be simplified ({_cause(error)}). Export it with opset {OPSET}."
        ) from error
