"""Profiles a bundle on this machine."""

from dmcep.core.errors import DmcepError
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import default_backend, device_of, listing, open_backend
from dmcep.runtime.profile import FORMAT, IMPORTED, MODULES, OTHER, Profile
from dmcep.vision.preprocess import to_feed


def profile_bundle(bundle: Bundle, name: str | None = None, variant: str | None = None) -> Profile:
    name = name or default_backend(bundle)
    if not listing(name).timed:
        raise DmcepError(f"{name} says nothing about speed. Profile on the target instead.")
    backend = open_backend(bundle, name, variant=variant)
    key, feed = str(backend.graph_key), to_feed(bundle.selftest_frames()[:1])
    layers, graph = backend.layers(bundle.graph(key), feed), bundle.manifest.graphs[key]
    in_float = [conv for layer in layers for conv in layer.float_convs if graph.precision == "int8"]
    modules = *([IMPORTED] if bundle.manifest.input.conventions else MODULES), OTHER
    return Profile(
        FORMAT,
        device_of(name),
        name,
        graph.precision,
        bundle.manifest.provenance,
        {each: sum(x.ms for x in layers if x.module == each) / graph.batch for each in modules},
        tuple(conv for conv in in_float if conv not in graph.float_layers),
        {layer.name: layer.ms / graph.batch for layer in layers if layer.reformat},
        backend.variant,
    )
