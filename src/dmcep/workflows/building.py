"""Builds a bundle's engine, and proves it on this machine where there is a GPU to prove it on."""

from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cuda import current_gpu
from dmcep.runtime.engine_build import BuildSettings
from dmcep.runtime.engine_cache import EngineCache
from dmcep.runtime.loading import open_backend
from dmcep.runtime.tensorrt_api import tensorrt, why_unusable


def build_engine(bundle: Bundle, settings: BuildSettings) -> tuple[Path, bool]:
    """The plan's file, and whether it was run and passed the self-test."""
    graph, trt = bundle.graph("tensorrt"), tensorrt()
    if problem := why_unusable():
        if settings.capabilities:
            gpus = "-".join(f"sm{capability}" for capability in settings.capabilities)
            return EngineCache(graph, gpus).plan(settings), False
        ahead = " To build for RTX cards without one, add --config export/rtx-ahead.yaml."
        raise DmcepError(
            f"There is no GPU to build for. {problem}{ahead * ('rtx' in trt.__name__)}"
        )
    cache = EngineCache(graph, current_gpu().name)
    plan = cache.plan(settings)
    try:
        open_backend(bundle, "tensorrt", settings=settings)
    except DmcepError:
        plan.unlink()
        raise
    cache.choose(settings)
    return plan, True
