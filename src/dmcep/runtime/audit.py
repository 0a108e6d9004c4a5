"""What a runtime made of a graph: each layer's time, its precision, and the conversions between."""

import json
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from dmcep.core.preprocess import Feed
from dmcep.runtime.openvino_backend import OpenVinoBackend
from dmcep.runtime.profile import IMPORTED, MODULES, module_of
from dmcep.runtime.tensorrt_api import tensorrt
from dmcep.runtime.tensorrt_backend import Lane

_RUNS = 30
_CONV_NAME = re.compile(rf"(?:{'|'.join((*MODULES, IMPORTED))})\.[\w.]+")
_CONVERSIONS = (
    *("ReorderInput", "ReorderOutput", "Transpose", "QuantizeLinear", "DequantizeLinear"),
    *("Reorder", "Convert", "FakeQuantize"),
)


@dataclass(frozen=True)
class RunLayer:
    name: str
    module: str
    ms: float
    float_convs: tuple[str, ...]
    """The graph's convolutions that this layer computes in float."""
    reformat: bool


def engine_layers(engine: Any, feed: Feed) -> list[RunLayer]:
    """From TensorRT's inspector and profiler."""
    trt, times_ms = tensorrt(), defaultdict(list)

    class Recorder(trt.IProfiler):  # type: ignore[name-defined]
        def report_layer_time(self, name: str, ms: float) -> None:
            times_ms[name].append(ms)

    lane = Lane(engine)
    lane.run(feed)
    lane.context.profiler = Recorder()
    for _ in range(_RUNS):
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


def onnxruntime_layers(graph: bytes, feed: Feed) -> list[RunLayer]:
    """From ONNX Runtime's profiler."""
    from dmcep.runtime.onnxruntime_backend import open_session

    with tempfile.TemporaryDirectory() as folder:
        session = open_session(graph, diagnostics=Path(folder))
        for _ in range(_RUNS):
            session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    times_ms = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            name = event["name"].removesuffix("_kernel_time")
            times_ms[name, event["args"]["op_name"]].append(event["dur"] / 1000)
    return [
        RunLayer(
            name,
            module_of(name),
            median(times),
            (_conv_of(name),) if operator in ("Conv", "FusedConv") else (),
            operator in _CONVERSIONS,
        )
        for (name, operator), times in times_ms.items()
    ]


def openvino_layers(graph: bytes, feed: Feed) -> list[RunLayer]:
    """From OpenVINO's counters, which average over the runs."""
    backend = OpenVinoBackend(graph, profiled=True)
    for _ in range(_RUNS):
        backend(feed)
    return [
        RunLayer(
            each.node_name,
            module_of(each.node_name),
            1000 * each.real_time.total_seconds(),
            (_conv_of(each.node_name),)
            if "Convolution" in each.node_type and not each.exec_type.lower().endswith("8")
            else (),
            each.node_type in _CONVERSIONS,
        )
        for each in backend.requests[0].profiling_info
        if each.status.name == "EXECUTED"
    ]


def _conv_of(node: str) -> str:
    """Undo a runtime's renaming of a convolution after the tensor that it writes."""
    return node.removesuffix("_nchwc").split("/")[0]
