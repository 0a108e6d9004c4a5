"""Each layer of an engine, from TensorRT's inspector and profiler."""

import json
import re
from collections import defaultdict
from statistics import median
from typing import Any

from dmcep.runtime.backends.tensorrt.api import tensorrt
from dmcep.runtime.profile import IMPORTED, MODULES, PROFILED_RUNS, RunLayer, module_of

_CONV_NAME = re.compile(rf"(?:{'|'.join((*MODULES, IMPORTED))})\.[\w.]+")


def engine_layers(engine: Any, lane: Any) -> list[RunLayer]:
    trt, times_ms = tensorrt(), defaultdict(list)

    class Recorder(trt.IProfiler):  # type: ignore[name-defined]
        def report_layer_time(self, name: str, ms: float) -> None:
            times_ms[name].append(ms)

    lane.context.profiler = Recorder()
    for _ in range(PROFILED_RUNS):
        lane.run_uncaptured()
    inspector = engine.create_engine_inspector()
    layers = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    return [_engine_layer(layer, median(times_ms[layer["Name"]] or [0])) for layer in layers]


def _engine_layer(layer: dict[str, Any], ms: float) -> RunLayer:
    nodes = re.findall(r"\[ONNX Layer: ([^\]]+)\]", layer.get("Metadata", ""))
    convs = tuple(node for node in nodes if _CONV_NAME.fullmatch(node))
    # TensorRT 11 splits the key "Format/Datatype" in two.
    kinds = [x.get("Datatype") or x.get("Format/Datatype", "") for x in layer.get("Inputs", [])]
    integer = any(re.search(r"\bint8", kind, re.IGNORECASE) for kind in kinds)
    module = module_of(" ".join([*convs, *nodes, layer["Name"]]))
    reformat = layer.get("LayerType") == "Reformat"
    return RunLayer(layer["Name"], module, ms, () if integer or reformat else convs, reformat)
