"""Builds a bundle's TensorRT variants, and keeps the fastest that passes its self-test here."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.log import log
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.backends.base import Options
from dmcep.runtime.backends.tensorrt.api import tensorrt
from dmcep.runtime.backends.tensorrt.build import BuildSettings
from dmcep.runtime.backends.tensorrt.cache import (
    Choice,
    cached_plan,
    platform_key,
    read_choice,
    write_choice,
)
from dmcep.runtime.backends.tensorrt.runner import TensorRtBackend
from dmcep.runtime.backends.tensorrt.variants import no_variant_works
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cache import discard
from dmcep.runtime.loading import graph_key, open_variant
from dmcep.vision.preprocess import to_feed

_TIMING_S = 1.0


@dataclass(frozen=True)
class Build:
    variant: str
    plan: Path
    latencies_ms: dict[str, float]
    """Per call, of each variant that passed its self-test. Empty where there is no GPU."""
    failures: dict[str, DmcepError]


def build_engine(bundle: Bundle, settings: BuildSettings, pinned: str | None = None) -> Build:
    """Without a GPU nothing can be tested or timed, and the first variant that builds is taken."""
    names = [pinned] if pinned else bundle.manifest.variants
    keys = {name: graph_key(bundle, "tensorrt", name) for name in names}
    graphs = {name: (bundle.graph(key), bundle.camera_graph(key)) for name, key in keys.items()}
    trt, no_gpu = tensorrt(), TensorRtBackend.why_unusable()
    if no_gpu and not settings.capabilities:
        ahead = " To build for RTX cards without one, add --config rtx-ahead."
        raise DmcepError(f"There is no GPU to build for. {no_gpu}{ahead * ('rtx' in trt.__name__)}")
    plans, passed, failures = dict[str, list[Path]](), {}, dict[str, DmcepError]()
    for name, twins in graphs.items():
        log.info("Building the variant %s", name)
        plans[name] = []
        try:
            for graph in filter(None, twins):
                plans[name].append(cached_plan(graph, settings))
            if no_gpu:
                return Build(name, plans[name][0], {}, failures)
            passed[name] = open_variant(bundle, "tensorrt", name, Options(settings=settings))
        except DmcepError as error:
            failures[name] = error
            for plan in plans[name]:
                discard(plan)
    if not passed:
        raise no_variant_works(bundle, failures)
    feed = to_feed(bundle.selftest_frames()[:1])
    timed = time_interleaved({name: partial(passed[name], feed) for name in passed}, _TIMING_S)
    fastest = min(timed, key=lambda name: timed[name].p50_ms)
    choice = Choice(fastest, settings, "user" if pinned else "timing", platform_key(settings))
    write_choice(bundle, choice)
    latencies_ms = {name: timed[name].p50_ms for name in timed}
    return Build(fastest, plans[fastest][0], latencies_ms, failures)


def ensure_built(bundle: Bundle, settings: BuildSettings | None) -> None:
    """Build, unless an earlier build stands and there are no new `settings`. A pin is kept."""
    choice = read_choice(bundle)
    if settings or choice.by == "start":
        pinned = choice.variant if choice.by == "user" else None
        build = build_engine(bundle, settings or choice.settings, pinned)
        for name, failure in build.failures.items():
            log.warning("The variant %s failed: %s", name, failure)
