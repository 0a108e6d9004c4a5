"""Opens a bundle on a backend. One that fails is an error, never a reason to try another."""

import math
from functools import partial

from dmcep.core.errors import DmcepError, WrongOutputError
from dmcep.jetson.board import this_board
from dmcep.runtime.backends import BACKENDS, REFERENCE, Listing, usable_backends
from dmcep.runtime.backends.base import Backend, Options
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.camera import CameraGraph
from dmcep.runtime.selftest import disagreement


def listing(name: str, checkpoint: bool = False) -> Listing:
    """The backend `name`, which must be one that runs a bundle, or else a `checkpoint`."""
    names = [each for each in BACKENDS if (BACKENDS[each].target is None) == checkpoint]
    if name not in names:
        kind = "checkpoint" if checkpoint else "bundle"
        export = " Choose one of those, or make a bundle with `dmcep export`." * checkpoint
        raise DmcepError(f"A {kind} runs on {' or '.join(names)}, not on {name!r}.{export}")
    return BACKENDS[name]


def cpu_backends() -> list[str]:
    return usable_backends("cpu")


def device_of(backend: str) -> str:
    """What a backend computes on here, for stating beside a figure."""
    return str(this_board() or BACKENDS[backend].load().device())


def default_backend(bundle: Bundle) -> str:
    # A Jetson that quietly ran on its CPU would leave most of the track uninspected.
    if this_board() or BACKENDS["tensorrt"].available():
        return "tensorrt"
    measured = bundle.manifest.graphs["cpu"].measured
    usable = [name for name in cpu_backends() if name in measured]
    return min(
        usable, key=lambda name: measured[name].latency_ms or math.inf, default=REFERENCE["cpu"]
    )


def graph_backend(
    graph: bytes, name: str, threads: int | None = None, throughput: bool = False
) -> Backend:
    """`graph` on the backend `name`, with no self-test."""
    return listing(name).load().open(graph, Options(threads, throughput))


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
    options, opener = Options(threads, throughput, cached=True), partial(open_variant, bundle, name)
    return listing(name).load().choose(bundle, variant, options, opener)


def open_variant(bundle: Bundle, name: str, variant: str | None, options: Options) -> Backend:
    key = graph_key(bundle, name, variant)
    backend = listing(name).load().open(bundle.graph(key), options)
    entry = bundle.manifest.graphs[key]
    backend.graph_key, backend.variant = key, None if key == "cpu" else entry.variant
    expected = entry.expected_on.get(name, entry.expected)
    frames = bundle.selftest_frames()
    if problem := disagreement(backend, frames, expected):
        raise WrongOutputError(
            f"{bundle.folder} fails its self-test on {name} on this machine: {problem}. "
            "Use another --backend, or export the bundle again with --precision fp16."
        )
    if (camera := bundle.manifest.camera) and (graph := bundle.camera_graph(key)):
        twin = type(backend).open(graph, options)
        backend.camera = CameraGraph(twin, bundle.manifest.input, camera)
        if problem := backend.camera.disagreement(backend, frames[0]):
            raise WrongOutputError(
                f"The camera graph of {bundle.folder} fails its self-test on {name} on this "
                f"machine: {problem}. Use a bundle that was exported without --camera."
            )
    return backend


def graph_key(bundle: Bundle, name: str, variant: str | None) -> str:
    """The key of `variant` among the bundle's graphs, or else of the one that `name` prefers."""
    target = str(listing(name).target)
    if variant is None:
        return target
    if target == "cpu":
        raise DmcepError(f"Variants are TensorRT graphs, which {name} does not run. Give none.")
    keys = {str(each): key for each, key in bundle.manifest.variants.items()}
    if variant not in keys:
        raise DmcepError(
            f"{bundle.folder} has no variant {variant!r}. Use one of: {', '.join(keys)}."
        )
    return keys[variant]
