"""Writes a calibration into a graph as Q/DQ pairs, in the form that each runtime can fuse."""

import copy
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dmcep.export.layers import Layer, LayerGraph, rebuilt
from dmcep.model.architecture import Int8Ranges
from dmcep.runtime.backends.openvino import INSIDE_SILU

_SILU_FLAT_BELOW = -6.0
"""SiLU is within 0.015 of zero below this, so its input can be clipped there."""
_SMALLEST_SCALE = 1e-6


class Grid(NamedTuple):
    scale: np.ndarray
    zero_point: np.ndarray


def cpu_int8(graph: onnx.ModelProto, ranges: Int8Ranges) -> onnx.ModelProto:
    """Unsigned activations on both sides of each convolution, and integer weights and biases."""
    editor = _Editor(graph, ranges)
    spans = editor.spans({tensor for layer in editor.layers for tensor in layer.ports.values()})
    grids = {tensor: _unsigned(*span) for tensor, span in spans.items()}
    inner: list[str] = []
    first = editor.view.first_layers()
    for layer in editor.layers:
        if layer.sigmoid:
            inner += layer.node.output[0], layer.sigmoid
            # SiLU reaches `limit` a little later than the identity does.
            grids[layer.node.output[0]] = _unsigned(_SILU_FLAT_BELOW, spans[layer.output][1] + 0.3)
            grids[layer.sigmoid] = _unsigned(0, 1)
        # Without VNNI, pairs of products are summed in 16 bits, and bright pixels would overflow.
        headroom = 2 if layer.node.name in first else 1
        editor.store_integer_weights(layer, grids[layer.node.input[0]].scale, headroom)
    return editor.finish(grids, inner)


def tensorrt_int8(graph: onnx.ModelProto, ranges: Int8Ranges) -> onnx.ModelProto:
    """Signed, symmetric inputs and per-channel weights. TensorRT fuses bias and activation."""
    editor = _Editor(graph, ranges)
    spans = editor.spans({layer.node.input[0] for layer in editor.layers})
    for layer in editor.layers:
        editor.round_weights(layer)
    return editor.finish({tensor: _signed(limit) for tensor, (_, limit) in spans.items()})


def _signed(limit: float | np.ndarray) -> Grid:
    scale = np.maximum(np.asarray(limit, np.float32) / 127, _SMALLEST_SCALE).astype(np.float32)
    return Grid(scale, np.zeros_like(scale, np.int8))


def _unsigned(floor: float, limit: float) -> Grid:
    scale = (limit - floor) / 255
    return Grid(np.array(scale, np.float32), np.array(round(-floor / scale), np.uint8))


class _Editor:
    def __init__(self, graph: onnx.ModelProto, ranges: Int8Ranges) -> None:
        self.model, self.ranges = copy.deepcopy(graph), ranges
        self.view = LayerGraph(self.model)
        self.layers = [v for k, v in self.view.layers.items() if k not in ranges.float_layers]
        self.constants = {tensor.name: tensor for tensor in self.model.graph.initializer}
        self.nodes: list[onnx.NodeProto] = []

    def spans(self, tensors: set[str]) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of `tensors`, and of all that share a scale with them."""
        spans: dict[str, tuple[float, float]] = {}
        for group in self.view.scale_groups():
            if tensors.intersection(group.tensors):
                limit = max(self.ranges.activations[port] for port in group.ports)
                spans |= dict.fromkeys(group.tensors, (max(group.floor, -limit), limit))
        return spans

    def round_weights(self, layer: Layer) -> None:
        conv = layer.node
        limit = np.abs(self._value(conv.input[1])).max((1, 2, 3))
        conv.input[1] = self._pair(conv.input[1], f"{conv.name}/weight", _signed(limit))

    def store_integer_weights(self, layer: Layer, input_scale: np.ndarray, headroom: int) -> None:
        conv = layer.node
        weight = self._value(conv.input[1])
        bias = self._value(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weight))
        # A channel with next to no weights must still fit its bias into 32 bits.
        fitting = np.abs(bias) / input_scale / 2**30 * 127
        grid = _signed(np.maximum(headroom * np.abs(weight).max((1, 2, 3)), fitting))
        bias_grid = Grid(grid.scale * input_scale, grid.zero_point.astype(np.int32))
        del conv.input[1:]
        for part, values, (scale, zero) in ("weight", weight, grid), ("bias", bias, bias_grid):
            name = f"{conv.name}/{part}"
            stored = self._constant(f"{name}/q", (values.T / scale).T.round().astype(zero.dtype))
            conv.input.append(self._dequantize(stored, name, Grid(scale, zero)))

    def finish(self, grids: dict[str, Grid], inner: Collection[str] = ()) -> onnx.ModelProto:
        """The graph, with one Q/DQ pair after each tensor in `grids`."""
        rounded: dict[str, str] = {}
        for node in self.view.nodes:
            for index, tensor in enumerate(node.input):
                if tensor in grids:
                    if tensor not in rounded:
                        name = tensor + INSIDE_SILU * (tensor in inner)
                        rounded[tensor] = self._pair(tensor, name, grids[tensor])
                    node.input[index] = rounded[tensor]
            self.nodes.append(node)
        return rebuilt(self.model, self.nodes, self.constants)

    def _value(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])

    def _constant(self, name: str, value: np.ndarray) -> str:
        self.constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def _pair(self, source: str, name: str, grid: Grid) -> str:
        return self._dequantize(self._node("QuantizeLinear", source, name, "q", grid), name, grid)

    def _dequantize(self, source: str, name: str, grid: Grid) -> str:
        return self._node("DequantizeLinear", source, name, "dq", grid)

    def _node(self, operator: str, source: str, name: str, suffix: str, grid: Grid) -> str:
        scale = self._constant(f"{name}/scale", grid.scale)
        zero = self._constant(f"{name}/zero_point", grid.zero_point)
        output, axis = f"{name}/{suffix}", 0 if grid.scale.ndim else None
        node = helper.make_node(operator, [source, scale, zero], [output], output, axis=axis)
        self.nodes.append(node)
        return output
