"""Profiles a bundle on this machine."""

from dmcep.benchmarks.timing import cpu_description
from dmcep.core.errors import DmcepError
from dmcep.core.preprocess import to_feed
from dmcep.runtime.audit import engine_layers, onnxruntime_layers
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cuda import current_gpu
from dmcep.runtime.loading import GRAPH_OF, default_backend, open_backend
from dmcep.runtime.profile import FORMAT, MODULES, OTHER, Profile
from dmcep.runtime.tensorrt_backend import TensorRtBackend


def profile_bundle(bundle: Bundle, name: str | None = None) -> Profile:
    name = name or ("tensorrt" if default_backend(bundle) == "tensorrt" else "onnxruntime")
    if name not in ("tensorrt", "onnxruntime"):
        raise DmcepError(f"{name} cannot be profiled. Use --backend tensorrt or onnxruntime.")
    backend, feed = open_backend(bundle, name), to_feed(bundle.selftest_frames()[:1])
    if isinstance(backend, TensorRtBackend):
        device, layers = current_gpu().name, engine_layers(backend.engine, feed)
    else:
        device, layers = cpu_description(), onnxruntime_layers(bundle.graph("cpu"), feed)
    graph = bundle.manifest.graphs[GRAPH_OF[name]]
    in_float = [conv for layer in layers for conv in layer.float_convs if graph.precision == "int8"]
    return Profile(
        FORMAT,
        device,
        name,
        graph.precision,
        bundle.manifest.provenance,
        {
            module: sum(layer.ms for layer in layers if layer.module == module) / graph.batch
            for module in (*MODULES, OTHER)
        },
        tuple(conv for conv in in_float if conv not in graph.float_layers),
        {layer.name: layer.ms / graph.batch for layer in layers if layer.reformat},
    )
