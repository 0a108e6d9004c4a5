"""Gives someone else's graph the inputs and outputs of our own."""

import re
from dataclasses import fields
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dmcep.core.conventions import hole_value
from dmcep.core.spec import Conventions, DepthScaling, DepthSpec, InputSpec
from dmcep.export.foreign import Foreign, Planes
from dmcep.export.import_spec import ImageInput, ImportSpec
from dmcep.export.trace import OUTPUTS
from dmcep.model.architecture import TaskSpec
from dmcep.model.bare import BareGraph
from dmcep.model.network import CANDIDATES
from dmcep.runtime.profile import IMPORTED

_PREFIX = f"{IMPORTED}/"


def wrapped(foreign: Foreign, spec: ImportSpec, depth_files: DepthSpec | None) -> BareGraph:
    inner, size = onnx.compose.add_prefix(foreign.model, _PREFIX), foreign.image.size
    convs = (node for node in inner.graph.node if node.op_type == "Conv")
    for number, node in enumerate(convs):
        node.name = f"{IMPORTED}.{number}.{'_'.join(re.findall('[a-zA-Z0-9]+', node.name)[1:])}"
    graph = _Builder()
    inputs = {"image": (TensorProto.UINT8, [1, foreign.image_channels, *size])}
    image, scaling = _image(graph, spec.image, foreign.image_channels), None
    if spec.depth and foreign.depth:
        scaling = DepthScaling(*(getattr(spec.depth, each.name) for each in fields(DepthScaling)))
        inputs["depth"], depth = (TensorProto.FLOAT, [1, 2, *size]), _depth(graph, scaling)
        if foreign.depth == foreign.image:
            image = graph.op("Concat", image, depth, axis=1)
        else:
            _feed(
                graph, graph.op("Concat", *[depth] * foreign.depth.channels, axis=1), foreign.depth
            )
    _feed(graph, image, foreign.image)
    graph.nodes += inner.graph.node
    count = _decode(graph, foreign, spec)
    shapes = [1, count, 4], [1, count, len(spec.names)]
    whole = helper.make_graph(
        graph.nodes,
        IMPORTED,
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [
            helper.make_tensor_value_info(x, TensorProto.FLOAT, y)
            for x, y in zip(OUTPUTS, shapes, strict=True)
        ],
        [*graph.constants, *inner.graph.initializer],
    )
    model = helper.make_model(whole, opset_imports=inner.opset_import, ir_version=inner.ir_version)
    way = Conventions(spec.resize, spec.interpolation, spec.pad, spec.nms_iou, scaling)
    frames = InputSpec(size[0], size[1], foreign.image_channels, depth_files, conventions=way)
    return BareGraph(TaskSpec(spec.names, frames), model)


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: Any, out: tuple[str, ...] = (), **attributes: Any) -> str:
        """Add a node, and return its last output. An input that is no name is a constant."""
        name, sources = f"wrapper/{len(self.nodes)}", []
        for number, value in enumerate(inputs):
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                self.constants.append(numpy_helper.from_array(array, value := f"{name}/{number}"))
            sources.append(value)
        self.nodes.append(helper.make_node(kind, sources, out or [name], name, **attributes))
        return (out or [name])[-1]

    def part(self, tensor: str, start: int, end: int, axis: int = -1) -> str:
        return self.op("Slice", tensor, [start], [end], [axis])


def _image(graph: _Builder, stated: ImageInput, channels: int) -> str:
    pixels = graph.op("Cast", "image", to=TensorProto.FLOAT)
    if channels == 3 and stated.order == "rgb":
        pixels = graph.op("Gather", pixels, [2, 1, 0], axis=1)
    mean, std = (np.reshape(each, (1, -1, 1, 1)) for each in (stated.mean, stated.std))
    pixels = graph.op("Mul", pixels, stated.scale / std)
    return graph.op("Sub", pixels, mean / std) if mean.any() else pixels


def _depth(graph: _Builder, scaling: DepthScaling) -> str:
    values = graph.part("depth", 0, 1, axis=1)
    if not (hole := hole_value(scaling)):
        return values
    holes = graph.op("Sub", 1.0, graph.part("depth", 1, 2, axis=1))
    return graph.op("Add", values, graph.op("Mul", holes, hole))


def _feed(graph: _Builder, tensor: str, planes: Planes) -> None:
    if planes.channels_last:
        tensor = graph.op("Transpose", tensor, perm=[0, 2, 3, 1])
    if planes.port.kind != TensorProto.FLOAT:
        tensor = graph.op("Cast", tensor, to=planes.port.kind)
    graph.op("Identity", tensor, out=(_PREFIX + planes.port.name,))


def _decode(graph: _Builder, foreign: Foreign, spec: ImportSpec) -> int:
    """The likeliest candidates as corners in pixels and scores, best first. Returns how many."""
    parts = [
        graph.op(
            "Transpose", _PREFIX + x.port.name, perm=[0, 2, 1] if x.columns_first else [0, 1, 2]
        )
        for x in foreign.outputs
    ]
    rows, columns = graph.op("Concat", *parts, axis=2), sum(x.columns for x in foreign.outputs)
    scores, count = graph.part(rows, 4, columns), min(CANDIDATES, foreign.outputs[0].candidates)
    if spec.scores == "logits":
        scores = graph.op("Sigmoid", scores)
    if columns > 4 + len(spec.names):
        scores = graph.op("Mul", graph.part(scores, 0, 1), graph.part(scores, 1, columns))
    best = graph.op("ReduceMax", scores, [0, 2], keepdims=0)
    order = graph.op("TopK", best, [count], out=("wrapper/best", "wrapper/order"))
    boxes, scores = (graph.op("Gather", x, order, axis=1) for x in (graph.part(rows, 0, 4), scores))
    if spec.best_class_only:
        wins = graph.op("Equal", scores, graph.op("ReduceMax", scores, [2]))
        scores = graph.op("Where", wins, scores, 0.0)
    if spec.boxes != "xyxy":
        point, sides = graph.part(boxes, 0, 2), graph.part(boxes, 2, 4)
        if spec.boxes == "cxcywh":
            point = graph.op("Sub", point, graph.op("Mul", sides, 0.5))
        boxes = graph.op("Concat", point, graph.op("Add", point, sides), axis=2)
    if spec.box_unit == "fractions":
        boxes = graph.op("Mul", boxes, np.array(foreign.image.size[::-1] * 2, float))
    for tensor, name in zip((boxes, scores), OUTPUTS, strict=True):
        graph.op("Identity", tensor, out=(name,))
    return count
