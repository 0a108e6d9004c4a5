"""Writes ONNX nodes by hand."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class GraphBuilder:
    def __init__(self, scope: str) -> None:
        self.scope = scope
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: Any, out: tuple[str, ...] = (), **attributes: Any) -> str:
        """Add a node, and return its last output. An input that is no name is a constant."""
        name, sources = f"{self.scope}/{len(self.nodes)}", []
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

    def floats(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=onnx.TensorProto.FLOAT)
