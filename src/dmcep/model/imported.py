"""An imported detector, of which there is only a graph, and the models that can be compressed."""

from dataclasses import dataclass

import onnx

from dmcep.model.architecture import TaskSpec
from dmcep.model.lifted.network import LiftedModel
from dmcep.model.network import Dmcep


@dataclass(eq=False)
class ImportedModel:
    spec: TaskSpec
    graph: onnx.ModelProto
    """In FP32, with the inputs and outputs of our own graphs."""


type Model = Dmcep | LiftedModel
