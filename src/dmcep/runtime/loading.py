"""Opens a bundle on a backend. One that fails is an error, never a reason to try another."""

import importlib.util
import math
import sys
from functools import partial

from dmcep.core.errors import DmcepError, WrongOutputError
from dmcep.core.machine import cpu_description
from dmcep.core.parallel import MOST_WORKERS, core_count
from dmcep.core.spec import Target
from dmcep.jetson.board import this_board
from dmcep.runtime.backend import Backend
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cuda import current_gpu
from dmcep.runtime.engine_build import BuildSettings
from dmcep.runtime.engine_cache import cached_plan
from dmcep.runtime.engine_variants import open_chosen
from dmcep.runtime.openvino_backend import OpenVinoBackend
from dmcep.runtime.selftest import disagreement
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
        return TensorRtBackend(cached_plan(graph, settings or BuildSettings()))
    if name == "openvino":
        return OpenVinoBackend(graph, threads, lanes, cached=cached)
    # Only now: on an Orin with cores offline, importing ONNX Runtime can abort the process.
    from dmcep.runtime.onnxruntime_backend import OnnxRuntimeBackend
    from dmcep.runtime.simulation import rounding_properly

    graph = rounding_properly(graph) if name == SIMULATED else graph
    backend = OnnxRuntimeBackend(graph, threads, lanes, integer_kernels=name != SIMULATED)
    backend.name = name
    return backend


def open_backend(
    bundle: Bundle,
    name: str,
    threads: int | None = None,
    throughput: bool = False,
    variant: str | None = None,
) -> Backend:
    """One of the bundle's graphs on the backend `name`, once it has passed the self-test.

    The result's `graph_key` says which graph that is.
    """
    graph_key(bundle, name, variant)
    opener = partial(open_variant, bundle, name, threads=threads, throughput=throughput)
    return open_chosen(bundle, variant, opener) if name == "tensorrt" else opener(variant)


def open_variant(
    bundle: Bundle,
    name: str,
    variant: str | None,
    settings: BuildSettings | None = None,
    threads: int | None = None,
    throughput: bool = False,
) -> Backend:
    key = graph_key(bundle, name, variant)
    backend = graph_backend(bundle.graph(key), name, threads, settings, throughput, cached=True)
    entry = bundle.manifest.graphs[key]
    backend.graph_key, backend.variant = key, None if key == "cpu" else entry.variant
    expected = entry.expected_on.get(name, entry.expected)
    if problem := disagreement(backend, bundle.selftest_frames(), expected):
        raise WrongOutputError(
            f"{bundle.folder} fails its self-test on {name} on this machine: {problem}. "
            "Use another --backend, or export the bundle again with --precision fp16."
        )
    return backend


def graph_key(bundle: Bundle, name: str, variant: str | None) -> str:
    """The key of `variant` among the bundle's graphs, or else of the one that `name` prefers."""
    if name not in GRAPH_OF:
        raise DmcepError(f"A bundle does not run on {name!r}. Use one of: {', '.join(GRAPH_OF)}.")
    if variant is None:
        return GRAPH_OF[name]
    if GRAPH_OF[name] == "cpu":
        raise DmcepError(f"Variants are TensorRT graphs, which {name} does not run. Give none.")
    keys = {str(each): key for each, key in bundle.manifest.variants.items()}
    if variant not in keys:
        raise DmcepError(
            f"{bundle.folder} has no variant {variant!r}. Use one of: {', '.join(keys)}."
        )
    return keys[variant]
