"""Runs a graph on OpenVINO's CPU kernels."""

import sys
import threading
from types import ModuleType
from typing import Any

import numpy as np

from dmcep.core.errors import require_extra
from dmcep.core.parallel import core_count
from dmcep.core.preprocess import Feed

INSIDE_SILU = "/inside-silu"
"""Marks the Q/DQ pairs that a graph has only so that ONNX Runtime can run SiLU on integers."""


def import_openvino() -> ModuleType:
    """OpenVINO, without the usage event that importing it sends."""
    require_extra("openvino", "openvino")
    # When this import fails, OpenVINO takes its own silent stand-in.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


class OpenVinoBackend:
    name = "openvino"
    batch = lanes = 1

    def __init__(self, graph: object, threads: int | None = None, profiled: bool = False) -> None:
        """`graph` is the content of an ONNX file, or an OpenVINO model."""
        core = import_openvino().Core()
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads or core_count(),
            # Left alone it takes bfloat16 where it can, and boxes would differ between machines.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
            "PERF_COUNT": profiled,
        }
        model = _with_whole_silu(core.read_model(graph)) if isinstance(graph, bytes) else graph
        compiled = core.compile_model(model, "CPU", settings)
        self._inputs = [port.any_name for port in compiled.inputs]
        self.request = compiled.create_infer_request()
        self._in_use = threading.Lock()

    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        with self._in_use:
            outputs = self.request.infer([feed[name] for name in self._inputs], share_inputs=True)
        return outputs[0], outputs[1]


def _with_whole_silu(model: Any) -> Any:
    """Without those pairs OpenVINO fuses SiLU into the convolution, which is faster and finer."""
    tensors = {name: x for op in model.get_ops() for x in op.outputs() for name in x.get_names()}
    for name, rounded in tensors.items():
        if name.endswith(marked := f"{INSIDE_SILU}/dq"):
            for reader in rounded.get_target_inputs():
                reader.replace_source_output(tensors[name.removesuffix(marked)])
    return model
