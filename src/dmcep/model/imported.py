"""An imported detector, of which there is only a graph."""

from dataclasses import dataclass, field

import onnx

from dmcep.model.architecture import Calibrations, TaskSpec
from dmcep.model.network import Dmcep


@dataclass(eq=False)
class ImportedModel:
    spec: TaskSpec
    graph: onnx.ModelProto
    """In FP32, with the inputs and outputs of our own graphs."""
    int8: Calibrations = field(default_factory=dict)


type Model = Dmcep | ImportedModel
