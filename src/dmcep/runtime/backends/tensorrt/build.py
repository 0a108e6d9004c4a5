"""Builds a plain TensorRT plan. Precision comes from the graph, so every version takes one path."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmcep.core.config import check_range
from dmcep.core.errors import DmcepError
from dmcep.core.files import write_atomic
from dmcep.core.log import log
from dmcep.runtime.backends.tensorrt.api import logger, tensorrt


@dataclass(frozen=True)
class BuildSettings:
    workspace_mb: int = 2048
    optimization_level: int = 3
    """From 0 to 5. Higher levels build for longer, and may find faster kernels."""
    capabilities: tuple[int, ...] = ()
    """TensorRT for RTX only: the GPUs to build for, such as 86 and 89. This needs no GPU."""

    def __post_init__(self) -> None:
        check_range(self, 16, math.inf, "workspace_mb")
        check_range(self, 0, 5, "optimization_level")


def build_plan(graph: bytes, settings: BuildSettings, timing_cache: Path | None = None) -> bytes:
    trt = tensorrt()
    builder = trt.Builder(logger())
    # TensorRT 11 is always strongly typed, and numbers this flag differently.
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, logger())
    if not parser.parse(graph):
        cause = " ".join(str(parser.get_error(0)).split())
        raise DmcepError(f"TensorRT cannot read the graph ({cause}). Export the bundle again.")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace_mb << 20)
    config.builder_optimization_level = settings.optimization_level
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.progress_monitor = monitor = _progress_monitor(trt)
    _set_capabilities(trt, config, settings.capabilities)
    if trt.__name__ == "tensorrt_rtx":  # It times no kernels while it builds.
        timing_cache = None
    if timing_cache:
        known = timing_cache.read_bytes() if timing_cache.exists() else b""
        timings = config.create_timing_cache(known)
        # TensorRT refuses a corrupt cache, and one from another device.
        if timings is None or not config.set_timing_cache(timings, False):
            timings = config.create_timing_cache(b"")
            config.set_timing_cache(timings, False)

    logger().errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        reason = " ".join(logger().errors) or "it gave no reason"
        raise DmcepError(
            f"TensorRT could not build the engine, during {monitor.phase!r} ({reason}). "
            "If that is memory, stop other GPU programs or change `workspace_mb`."
        )
    if timing_cache:
        write_atomic(timing_cache, bytes(timings.serialize()))
    return bytes(plan)


def _set_capabilities(trt: Any, config: Any, capabilities: tuple[int, ...]) -> None:
    if not capabilities:
        return
    known = trt.ComputeCapability.__members__ if trt.__name__ == "tensorrt_rtx" else {}
    if any(f"SM{capability}" not in known for capability in capabilities):
        offered = ", ".join(name[2:] for name in known if name.startswith("SM")) or "none"
        raise DmcepError(
            f"{trt.__name__} cannot build for `capabilities` {list(capabilities)} (it offers: "
            f"{offered}). Remove that key to build for this machine's GPU."
        )
    config.num_compute_capabilities = len(capabilities)
    for index, capability in enumerate(capabilities):
        config.set_compute_capability(known[f"SM{capability}"], index)


def _progress_monitor(trt: Any) -> Any:
    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            super().__init__()
            self.phase = "start"
            self._steps: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.phase, self._steps[phase] = phase, steps
            if parent is None:
                log.info("TensorRT: %s", phase)

        def step_complete(self, phase: str, step: int) -> bool:
            steps = self._steps.get(phase, 0)
            if steps >= 100 and step % (steps // 10) == 0:
                log.info("TensorRT: %s, step %d of %d", phase, step + 1, steps)
            return True

        def phase_finish(self, phase: str) -> None:
            self._steps.pop(phase, None)

    return Monitor()
