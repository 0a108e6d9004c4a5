"""Runs a graph on OpenVINO's CPU kernels."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from dmcep.core.errors import require_extra
from dmcep.core.parallel import core_count
from dmcep.core.preprocess import Feed
from dmcep.runtime.lanes import Lanes, Run

INSIDE_SILU = "/inside-silu"
"""Marks the Q/DQ pairs that a graph has only so that ONNX Runtime can run SiLU on integers."""


def import_openvino() -> ModuleType:
    """OpenVINO, without the usage event that importing it sends."""
    require_extra("openvino", "openvino")
    # When this import fails, OpenVINO takes its own silent stand-in.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


class OpenVinoBackend(Lanes):
    name = "openvino"
    batch = 1

    def __init__(
        self, graph: object, threads: int | None = None, lanes: int = 1, profiled: bool = False
    ) -> None:
        """`graph` is the content of an ONNX file, or an OpenVINO model. Lanes share `threads`."""
        core = import_openvino().Core()
        settings = {
            "NUM_STREAMS": lanes,
            "INFERENCE_NUM_THREADS": threads or core_count(),
            # Left alone it takes bfloat16 where it can, and boxes would differ between machines.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
            "PERF_COUNT": profiled,
        }
        model = _with_whole_silu(core.read_model(graph)) if isinstance(graph, bytes) else graph
        self._compiled = core.compile_model(model, "CPU", settings)
        self.requests: list[Any] = []
        super().__init__(self._runner, lanes)

    def _runner(self) -> Run:
        names = [port.any_name for port in self._compiled.inputs]
        self.requests.append(request := self._compiled.create_infer_request())

        def run(feed: Feed) -> tuple[np.ndarray, np.ndarray]:
            outputs = request.infer([feed[name] for name in names], share_inputs=True)
            return outputs[0], outputs[1]

        return run


def _with_whole_silu(model: Any) -> Any:
    """Without those pairs OpenVINO fuses SiLU into the convolution, which is faster and finer."""
    tensors = {name: x for op in model.get_ops() for x in op.outputs() for name in x.get_names()}
    for name, rounded in tensors.items():
        if name.endswith(marked := f"{INSIDE_SILU}/dq"):
            for reader in rounded.get_target_inputs():
                reader.replace_source_output(tensors[name.removesuffix(marked)])
    return model
