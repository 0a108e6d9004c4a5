"""A TensorRT graph with preprocessing in front of it, so that it takes a camera's bytes.

All shapes are static, as a CUDA graph and TensorRT for RTX need them.
"""

import json
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from dmcep.export.builder import GraphBuilder
from dmcep.export.operators import not_suppressed
from dmcep.export.preprocessing import Depth, prepared_depth, prepared_image
from dmcep.runtime.bundle import Camera
from dmcep.runtime.camera import FRAME_DEPTH, FRAME_IMAGE, window
from dmcep.tasks import task_of
from dmcep.vision.spec import InputSpec

MOST_BOXES = 512
"""The pairs of a candidate and a class that NMS sorts through. The weakest are left out."""
_NETWORK = "network/"
_Ports = dict[str, tuple[int, Sequence[int]]]


def camera_graph(network: bytes, spec: InputSpec, camera: Camera) -> bytes:
    """The network's own outputs, and the frame as it saw it."""
    graph = _RawGraph(network, spec, camera)
    outputs: _Ports = {}
    for name, shape in graph.shapes.items():
        outputs[graph.op("Identity", _NETWORK + name, out=(name,))] = TensorProto.FLOAT, shape
    pixels = graph.op("Transpose", graph.image, perm=[0, 2, 3, 1])
    graph.op("Cast", pixels, out=(FRAME_IMAGE,), to=TensorProto.UINT8)
    outputs[FRAME_IMAGE] = TensorProto.UINT8, [1, spec.height, spec.width, spec.channels]
    if graph.depth:
        shape = [1, spec.height, spec.width]
        relief = graph.op("Where", graph.depth.valid, graph.depth.values, np.nan)
        outputs[graph.op("Reshape", relief, shape, out=(FRAME_DEPTH,))] = TensorProto.FLOAT, shape
    return graph.finished(outputs).SerializeToString()


def standalone_graph(
    network: bytes,
    spec: InputSpec,
    camera: Camera,
    names: Sequence[str],
    thresholds: Sequence[float],
) -> bytes:
    """With `postprocess` behind it: final boxes in the camera's pixels, best first.

    The rows after the last box have the score 0 and the class -1.
    """
    graph = _RawGraph(network, spec, camera)
    candidates, (limits, iou) = graph.shapes["boxes"][1], task_of(spec).nms
    count = min(candidates * len(names), MOST_BOXES)
    passed = graph.op("GreaterOrEqual", f"{_NETWORK}scores", np.array(thresholds, float))
    scores, order = _best(graph, graph.op("Where", passed, f"{_NETWORK}scores", 0.0), count)
    rows, classes = (
        graph.op("Gather", table.ravel(), order)
        for table in np.indices((candidates, len(names)), np.int32)
    )
    boxes = graph.op("Gather", graph.op("Reshape", f"{_NETWORK}boxes", [-1, 4]), rows)
    if limits:
        boxes = graph.op("Min", graph.op("Max", boxes, 0.0), np.array(limits * 2, float))
    kept = not_suppressed(graph, boxes, classes, count, iou)
    scores, order = _best(graph, graph.op("Where", kept, scores, 0.0), count)
    boxes, classes = (
        graph.op("Gather", graph.op("Squeeze", each, [0]), order) for each in (boxes, classes)
    )

    corners = np.array(window(spec, camera), float)
    low, high = np.tile(corners[:2], 2), np.tile(corners[2:], 2)
    boxes = graph.op("Sub", graph.op("Min", graph.op("Max", boxes, low), high), low)
    boxes = graph.op("Mul", graph.op("Div", boxes, high - low), np.array(camera.size * 2, float))
    found = graph.op("Greater", scores, 0.0)
    graph.op("Where", graph.op("Unsqueeze", found, [2]), boxes, 0.0, out=("boxes",))
    graph.op("Identity", scores, out=("scores",))
    graph.op("Where", found, classes, np.int32(-1), out=("classes",))
    outputs: _Ports = {
        "boxes": (TensorProto.FLOAT, [1, count, 4]),
        "scores": (TensorProto.FLOAT, [1, count]),
        "classes": (TensorProto.INT32, [1, count]),
    }
    model = graph.finished(outputs)
    facts: dict[str, object] = {"names": names, "thresholds": thresholds}
    if spec.depth:
        facts |= {"depth_holes": camera.depth_holes, "depth_signed": camera.depth_signed}
    helper.set_model_props(model, {k: json.dumps(x, ensure_ascii=False) for k, x in facts.items()})
    return model.SerializeToString()


def _best(graph: GraphBuilder, scores: str, count: int) -> tuple[str, str]:
    """The highest scores and their places among all, each as one row."""
    name, flat = f"{scores}/best", graph.op("Reshape", scores, [1, -1])
    return name, graph.op("TopK", flat, [count], out=(name, f"{scores}/order"))


class _RawGraph(GraphBuilder):
    """Preprocessing and the network, whose tensors are named `network/...`."""

    def __init__(self, network: bytes, spec: InputSpec, camera: Camera) -> None:
        super().__init__("raw")
        self._model = model = onnx.load_from_string(network)
        self.shapes = {
            each.name: [side.dim_value for side in each.type.tensor_type.shape.dim]
            for each in model.graph.output
        }
        self._inputs: _Ports = {"image": (TensorProto.UINT8, [1, *camera.image_shape])}
        self.image = prepared_image(self, spec, camera)
        self.depth: Depth | None = None
        # The network's first step is a cast from uint8, which takes FP32 just as well.
        self.op("Identity", self.image, out=(f"{_NETWORK}image",))
        if spec.depth:
            self._inputs["depth"] = TensorProto.UINT8, [1, camera.height, camera.width, 2]
            self.depth = values, valid = prepared_depth(self, spec, camera)
            planes = self.op("Where", valid, values, 0.0), self.floats(valid)
            self.op("Concat", *planes, out=(f"{_NETWORK}depth",), axis=1)
        inner = onnx.compose.add_prefix_graph(model.graph, _NETWORK)
        self.nodes += inner.node
        self.constants += inner.initializer

    def finished(self, outputs: _Ports) -> onnx.ModelProto:
        sources, results = (
            [helper.make_tensor_value_info(name, *port) for name, port in each.items()]
            for each in (self._inputs, outputs)
        )
        graph = helper.make_graph(
            self.nodes, self._model.graph.name, sources, results, self.constants
        )
        return helper.make_model(
            graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version
        )
