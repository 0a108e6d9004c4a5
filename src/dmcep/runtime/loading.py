"""Opens a bundle on a backend. One that fails is an error, never a reason to try another."""

import importlib.util
import math
import sys

from dmcep.core.errors import DmcepError, WrongOutputError
from dmcep.core.machine import cpu_description
from dmcep.core.parallel import MOST_WORKERS, core_count
from dmcep.core.spec import Target
from dmcep.jetson.board import this_board
from dmcep.runtime.backend import Backend
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cuda import current_gpu
from dmcep.runtime.engine_build import BuildSettings
from dmcep.runtime.engine_cache import EngineCache
from dmcep.runtime.onnxruntime_backend import OnnxRuntimeBackend
from dmcep.runtime.openvino_backend import OpenVinoBackend
from dmcep.runtime.selftest import disagreement
from dmcep.runtime.simulation import rounding_properly
from dmcep.runtime.tensorrt_api import why_unusable
from dmcep.runtime.tensorrt_backend import TensorRtBackend

SIMULATED = "tensorrt-simulated"
"""The TensorRT graph, computed as written by ONNX Runtime: its accuracy, and not its speed."""
GRAPH_OF: dict[str, Target] = {
    "tensorrt": "tensorrt",
    "openvino": "cpu",
    "onnxruntime": "cpu",
    SIMULATED: "tensorrt",
}


def cpu_backends() -> list[str]:
    """The CPU backends that are installed."""
    return [name for name in ("onnxruntime", "openvino") if importlib.util.find_spec(name)]


def device_of(backend: str) -> str:
    """What a backend computes on here, for stating beside a figure."""
    if board := this_board():
        return str(board)
    on_gpu = "tensorrt" in backend and backend != SIMULATED
    if on_gpu or (backend == "torch" and sys.modules["torch"].cuda.is_available()):
        return f"{current_gpu().name} with {cpu_description()}"
    return cpu_description()


def default_backend(bundle: Bundle) -> str:
    # A Jetson that quietly ran on its CPU would leave most of the track uninspected.
    if this_board() or why_unusable() is None:
        return "tensorrt"
    measured = bundle.manifest.graphs["cpu"].measured
    usable = [name for name in cpu_backends() if name in measured]
    return min(
        usable, key=lambda name: measured[name].latency_ms or math.inf, default="onnxruntime"
    )


def graph_backend(
    graph: bytes,
    name: str,
    threads: int | None = None,
    settings: BuildSettings | None = None,
    throughput: bool = False,
    cached: bool = False,
) -> Backend:
    """`graph` on the backend `name`, with no self-test.

    For `throughput`, a CPU takes one frame on each core. Cores that share a frame wait for each
    other, which is quicker for that frame and slower for many.
    """
    lanes = min(threads or core_count(), MOST_WORKERS) if throughput else 1
    if name == "tensorrt":
        cache = EngineCache(graph, current_gpu().name)
        return TensorRtBackend(cache.plan(settings or cache.chosen_settings()))
    if name == "openvino":
        return OpenVinoBackend(graph, threads, lanes, cached=cached)
    graph = rounding_properly(graph) if name == SIMULATED else graph
    backend = OnnxRuntimeBackend(graph, threads, lanes, integer_kernels=name != SIMULATED)
    backend.name = name
    return backend


def open_backend(
    bundle: Bundle,
    name: str,
    threads: int | None = None,
    settings: BuildSettings | None = None,
    throughput: bool = False,
) -> Backend:
    """The bundle's graph on the backend `name`, once it has passed the self-test."""
    if name not in GRAPH_OF:
        raise DmcepError(f"A bundle does not run on {name!r}. Use one of: {', '.join(GRAPH_OF)}.")
    target = GRAPH_OF[name]
    backend = graph_backend(bundle.graph(target), name, threads, settings, throughput, cached=True)
    entry = bundle.manifest.graphs[target]
    expected = entry.expected_on.get(name, entry.expected)
    if problem := disagreement(backend, bundle.selftest_frames(), expected):
        raise WrongOutputError(
            f"{bundle.folder} fails its self-test on {name} on this machine: {problem}. "
            "Use another --backend, or export the bundle again with --precision fp16."
        )
    return backend
