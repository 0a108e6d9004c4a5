"""What each SMCFA unit costs on the target, in milliseconds."""

from functools import partial

import numpy as np
import onnx

from dmcep.benchmarks.timing import time_interleaved
from dmcep.compress.branches import smcfa_units
from dmcep.compress.costs import CostModel
from dmcep.export.layers import LayerGraph
from dmcep.model.network import Dmcep
from dmcep.runtime.onnxruntime_backend import open_session

_TIMING_S = 0.03


def timed_unit_ms(model: Dmcep, graph: onnx.ModelProto) -> dict[str, float]:
    """Each unit cut out of the FP32 graph, and timed in ONNX Runtime."""
    layers = LayerGraph(graph).layers
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(graph))
    jobs = {}
    for unit in smcfa_units(model):
        source, sink = layers[f"{unit}.0"].node.input[0], layers[f"{unit}.1"].output
        session = open_session(extractor.extract_model([source], [sink]).SerializeToString())
        features = np.ones(session.get_inputs()[0].shape, np.float32)
        jobs[unit] = partial(session.run, None, {source: features})
    return {unit: timed.p50_ms for unit, timed in time_interleaved(jobs, _TIMING_S).items()}


def estimated_unit_ms(model: Dmcep, costs: CostModel) -> dict[str, float]:
    layer_ms = costs.layer_ms(model)
    return {unit: layer_ms[f"{unit}.0"] + layer_ms[f"{unit}.1"] for unit in smcfa_units(model)}
