"""Gives someone else's graph the inputs and outputs of our own."""

import math
import re
from dataclasses import fields

import numpy as np
import onnx
from onnx import TensorProto, helper

from dmcep.export.builder import GraphBuilder
from dmcep.export.trace import OUTPUTS
from dmcep.importing.fp32 import REPLACED
from dmcep.importing.graph import ImportedGraph, Planes
from dmcep.importing.layouts import Layout, Table, grid_strides
from dmcep.importing.spec import ImageInput, ImportSpec
from dmcep.model.architecture import TaskSpec
from dmcep.model.imported import ImportedModel
from dmcep.model.network import CANDIDATES
from dmcep.runtime.profile import IMPORTED
from dmcep.vision.letterbox import hole_value
from dmcep.vision.spec import DepthScaling, DepthSpec, InputSpec, PreprocessingConfig, Sensor

PREFIX = f"{IMPORTED}/"


def wrapped(
    imported: ImportedGraph,
    spec: ImportSpec,
    layout: Layout | None,
    depth_files: DepthSpec | None,
    sensor: Sensor | None,
) -> ImportedModel:
    """Without a `layout`, the graph keeps its own outputs, in their order."""
    inner, size = onnx.compose.add_prefix(imported.model, PREFIX), imported.image.size
    convs = (node for node in inner.graph.node if node.op_type == "Conv")
    for number, node in enumerate(convs):
        node.name = f"{IMPORTED}.{number}.{'_'.join(re.findall('[a-zA-Z0-9]+', node.name)[1:])}"
    graph = GraphBuilder("wrapper")
    inputs = {"image": (TensorProto.UINT8, [1, imported.image_channels, *size])}
    image, scaling = _image(graph, spec.image, imported.image_channels), None
    if spec.depth and imported.depth:
        scaling = DepthScaling(*(getattr(spec.depth, each.name) for each in fields(DepthScaling)))
        inputs["depth"], depth = (TensorProto.FLOAT, [1, 2, *size]), _depth(graph, scaling)
        if imported.depth == imported.image:
            image = graph.op("Concat", image, depth, axis=1)
        else:
            repeated = graph.op("Concat", *[depth] * imported.depth.channels, axis=1)
            _feed(graph, repeated, imported.depth)
    _feed(graph, image, imported.image)
    graph.nodes += inner.graph.node
    outputs = _decode(graph, layout, spec, size) if layout else list(inner.graph.output)
    whole = helper.make_graph(
        graph.nodes,
        IMPORTED,
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        outputs,
        [*graph.constants, *inner.graph.initializer],
    )
    model = helper.make_model(whole, opset_imports=inner.opset_import, ir_version=inner.ir_version)
    way = PreprocessingConfig(spec.resize, spec.interpolation, spec.pad, spec.nms_iou, scaling)
    frames = InputSpec(
        size[0], size[1], imported.image_channels, depth_files, conventions=way, sensor=sensor
    )
    return ImportedModel(TaskSpec(spec.names, frames), model)


def _image(graph: GraphBuilder, stated: ImageInput, channels: int) -> str:
    pixels = graph.op("Cast", "image", to=TensorProto.FLOAT)
    if channels == 3 and stated.order == "rgb":
        pixels = graph.op("Gather", pixels, [2, 1, 0], axis=1)
    mean, std = (np.reshape(each, (1, -1, 1, 1)) for each in (stated.mean, stated.std))
    pixels = graph.op("Mul", pixels, stated.scale / std)
    return graph.op("Sub", pixels, mean / std) if mean.any() else pixels


def _depth(graph: GraphBuilder, scaling: DepthScaling) -> str:
    values = graph.part("depth", 0, 1, axis=1)
    if not (hole := hole_value(scaling)):
        return values
    holes = graph.op("Sub", 1.0, graph.part("depth", 1, 2, axis=1))
    return graph.op("Add", values, graph.op("Mul", holes, hole))


def _feed(graph: GraphBuilder, tensor: str, planes: Planes) -> None:
    if planes.channels_last:
        tensor = graph.op("Transpose", tensor, perm=[0, 2, 3, 1])
    if planes.port.kind not in (TensorProto.FLOAT, *REPLACED):
        tensor = graph.op("Cast", tensor, to=planes.port.kind)
    graph.op("Identity", tensor, out=(PREFIX + planes.port.name,))


def _decode(
    graph: GraphBuilder, layout: Layout, spec: ImportSpec, size: tuple[int, ...]
) -> list[onnx.ValueInfoProto]:
    """The likeliest candidates as corners in pixels and a score for each class, best first."""
    tables = [_rows(graph, table) for table in layout.tables]
    rows, classes = graph.op("Concat", *tables, axis=1 if layout.stacked else 2), len(spec.names)
    end = {"scores": 4 + classes, "objectness": 5 + classes, "class": 5}[layout.after_box]
    boxes, scores = graph.part(rows, 0, 4), graph.part(rows, 4, end)
    if spec.scores == "logits":
        scores = graph.op("Sigmoid", scores)
    if layout.after_box == "objectness":
        scores = graph.op("Mul", graph.part(scores, 0, 1), graph.part(scores, 1, end))
    best, count = graph.op("ReduceMax", scores, [0, 2], keepdims=0), min(CANDIDATES, layout.rows)
    order = graph.op("TopK", best, [count], out=("wrapper/best", "wrapper/order"))
    boxes, scores = (graph.op("Gather", x, order, axis=1) for x in (boxes, scores))
    if layout.after_box == "class":
        number = graph.op("Round", graph.op("Gather", graph.part(rows, 5, 6), order, axis=1))
        wins = graph.op("Equal", number, np.arange(classes, dtype=float))
        scores = graph.op("Where", wins, scores, 0.0)
    elif spec.best_class_only:
        wins = graph.op("Equal", scores, graph.op("ReduceMax", scores, [2]))
        scores = graph.op("Where", wins, scores, 0.0)
    if spec.boxes in ("yolox", "yolov5"):
        boxes = _from_cells(
            graph, boxes, graph.op("Gather", _cells(layout, spec, size), order), spec
        )
    elif spec.box_unit == "fractions":
        boxes = graph.op("Mul", boxes, np.array(size[::-1] * 2, float))
    if spec.boxes != "xyxy":
        point, sides = graph.part(boxes, 0, 2), graph.part(boxes, 2, 4)
        if spec.boxes != "xywh":
            point = graph.op("Sub", point, graph.op("Mul", sides, 0.5))
        boxes = graph.op("Concat", point, graph.op("Add", point, sides), axis=2)
    return [
        helper.make_tensor_value_info(
            graph.op("Identity", tensor, out=(name,)), TensorProto.FLOAT, [1, count, columns]
        )
        for tensor, name, columns in zip((boxes, scores), OUTPUTS, (4, classes), strict=True)
    ]


def _rows(graph: GraphBuilder, table: Table) -> str:
    values = graph.op("Cast", PREFIX + table.name, to=TensorProto.FLOAT)
    values = graph.op("Transpose", graph.op("Reshape", values, table.shape), perm=table.axes)
    return graph.op("Reshape", values, [1, table.rows, table.columns])


def _cells(layout: Layout, spec: ImportSpec, size: tuple[int, ...]) -> np.ndarray:
    """For each row, in pixels: its cell's x and y, the stride twice, and its anchor's sides."""
    if layout.stacked:
        grids = [[x.shape[axis] for axis in x.axes[1:3]] for x in layout.tables]
        strides = [2 ** round(math.log2(size[0] / height)) for height, _ in grids]
        anchors = [np.reshape(each, (-1, 2)).tolist() for each in spec.anchors]
    else:
        strides = list(grid_strides(layout.rows, size))
        grids = [[math.ceil(side / stride) for side in size] for stride in strides]
        anchors = [[(stride, stride)] for stride in strides]
    cells = [
        (x * stride, y * stride, stride, stride, *anchor)
        for grid, stride, level in zip(grids, strides, anchors, strict=True)
        for anchor in level
        for y, x in np.ndindex(*grid)
    ]
    return np.array(cells, float)


def _from_cells(graph: GraphBuilder, boxes: str, cells: str, spec: ImportSpec) -> str:
    """Centres and sides in pixels, by the equations of YOLOX or of YOLOv5."""
    if spec.boxes == "yolox":
        offset, growth = graph.part(boxes, 0, 2), graph.op("Exp", graph.part(boxes, 2, 4))
    else:
        boxes = graph.op(
            "Mul", graph.op("Sigmoid", boxes) if spec.scores == "logits" else boxes, 2.0
        )
        offset, root = graph.op("Sub", graph.part(boxes, 0, 2), 0.5), graph.part(boxes, 2, 4)
        growth = graph.op("Mul", root, root)
    centre = graph.op(
        "Add", graph.part(cells, 0, 2), graph.op("Mul", offset, graph.part(cells, 2, 4))
    )
    return graph.op("Concat", centre, graph.op("Mul", growth, graph.part(cells, 4, 6)), axis=2)
