"""Runs a graph on OpenVINO's CPU kernels."""

import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from dmcep.core.errors import require_extra
from dmcep.core.files import sha256
from dmcep.core.machine import cpu_description
from dmcep.core.parallel import core_count
from dmcep.runtime.backends.base import Lanes, Options, Run
from dmcep.runtime.cache import cache_root, keep_newest, store, stored
from dmcep.runtime.profile import PROFILED_RUNS, RunLayer
from dmcep.vision.preprocess import Feed

INSIDE_SILU = "/inside-silu"
"""Marks the Q/DQ pairs that a graph has only so that ONNX Runtime can run SiLU on integers."""
_CACHED_GRAPHS = 8
_CONVERSIONS = ("Reorder", "Convert", "FakeQuantize", "Transpose")


def import_openvino() -> ModuleType:
    """OpenVINO, without the usage event that importing it sends."""
    require_extra("openvino", "openvino")
    # When this import fails, OpenVINO takes its own silent stand-in.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


class OpenVinoBackend(Lanes):
    name = "openvino"

    def __init__(self, graph: object, options: Options = Options(), profiled: bool = False) -> None:  # noqa: B008
        """`graph` is the content of an ONNX file, or an OpenVINO model. Lanes share threads."""
        core = import_openvino().Core()
        settings = {
            "NUM_STREAMS": options.cpu_lanes,
            "INFERENCE_NUM_THREADS": options.threads or core_count(),
            # Left alone it takes bfloat16 where it can, and boxes would differ between machines.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
            "PERF_COUNT": profiled,
        }
        self._compiled = (_cached if options.cached else _compiled)(core, graph, settings)
        self.requests: list[Any] = []
        super().__init__(self._runner, options.cpu_lanes)

    @staticmethod
    def version() -> str:
        return str(import_openvino().__version__)

    def layers(self, graph: bytes, feed: Feed) -> list[RunLayer]:
        """From OpenVINO's counters, which average over the runs."""
        profiled = OpenVinoBackend(graph, profiled=True)
        for _ in range(PROFILED_RUNS):
            profiled(feed)
        return [
            RunLayer.named(
                each.node_name,
                1000 * each.real_time.total_seconds(),
                "Convolution" in each.node_type and not each.exec_type.lower().endswith("8"),
                each.node_type in _CONVERSIONS,
            )
            for each in profiled.requests[0].profiling_info
            if each.status.name == "EXECUTED"
        ]

    def _runner(self) -> Run:
        # Not `any_name`: an input also bears the names of the no-ops that were folded into it.
        names = [port.get_node().get_friendly_name() for port in self._compiled.inputs]
        self.requests.append(request := self._compiled.create_infer_request())

        def run(feed: Feed) -> tuple[np.ndarray, np.ndarray]:
            outputs = request.infer([feed[name] for name in names], share_inputs=True)
            return outputs[0], outputs[1]

        return run


def _compiled(core: Any, graph: Any, settings: dict[str, object]) -> Any:
    model = _with_whole_silu(core.read_model(graph)) if isinstance(graph, bytes) else graph
    return core.compile_model(model, "CPU", settings)


def _cached(core: Any, graph: Any, settings: dict[str, object]) -> Any:
    """Compiling an INT8 graph takes half a second. An account with no cache pays that each time."""
    key = f"{sha256(graph)} {import_openvino().__version__} {cpu_description()}"
    name = f"openvino/{sha256(key.encode())[:20]}.blob"
    with suppress(OSError, RuntimeError):  # The second: there is no home folder.
        if content := stored(cache_root() / name):
            return core.import_model(content, "CPU", settings)
    compiled = _compiled(core, graph, settings)
    with suppress(OSError, RuntimeError):
        store(path := cache_root() / name, compiled.export_model().getvalue())
        keep_newest(path.parent, "*.blob", _CACHED_GRAPHS)
    return compiled


def _with_whole_silu(model: Any) -> Any:
    """Without those pairs OpenVINO fuses SiLU into the convolution, which is faster and finer."""
    tensors = {name: x for op in model.get_ops() for x in op.outputs() for name in x.get_names()}
    for name, rounded in tensors.items():
        if name.endswith(marked := f"{INSIDE_SILU}/dq"):
            for reader in rounded.get_target_inputs():
                reader.replace_source_output(tensors[name.removesuffix(marked)])
    return model
