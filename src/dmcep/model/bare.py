"""An imported detector, of which there is only a graph."""

from dataclasses import dataclass
from typing import TypeAlias

import onnx

from dmcep.model.architecture import Int8Ranges, TaskSpec
from dmcep.model.network import Dmcep


@dataclass(eq=False)
class BareGraph:
    spec: TaskSpec
    graph: onnx.ModelProto
    """In FP32, with the inputs and outputs of our own graphs."""
    int8: Int8Ranges | None = None


Model: TypeAlias = Dmcep | BareGraph
