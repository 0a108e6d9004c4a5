"""Engines are a cache, keyed by the graph, TensorRT's version, the GPU and the build settings."""

import json
import os
import re
from dataclasses import asdict
from pathlib import Path

from dmcep.core.config import parse
from dmcep.core.files import sha256, write_atomic, write_json
from dmcep.core.progress import log
from dmcep.runtime.engine_build import BuildSettings, build_plan
from dmcep.runtime.tensorrt_api import tensorrt


def cache_root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DMCEP_CACHE") or base / "dmcep")


class EngineCache:
    """The plans of one graph, for one GPU model and one TensorRT."""

    def __init__(self, graph: bytes, gpu_name: str) -> None:
        trt = tensorrt()
        platform = re.sub(r"[^\w.]+", "-", f"{trt.__name__} {trt.__version__} {gpu_name}")
        self.graph = graph
        self.folder = cache_root() / "engines" / platform / sha256(graph)[:20]
        self._choice = self.folder / "settings.json"

    def chosen_settings(self) -> BuildSettings:
        """Those of the last engine that passed its self-test, which later starts use too."""
        try:
            return parse(BuildSettings, json.loads(self._choice.read_bytes()), self._choice)
        except (OSError, ValueError):
            return BuildSettings()

    def choose(self, settings: BuildSettings) -> None:
        if settings != self.chosen_settings():
            write_json(self._choice, asdict(settings))

    def plan(self, settings: BuildSettings) -> Path:
        """The plan's file, built first if it is absent or is not the one that was written."""
        path = self.folder / f"{sha256(repr(settings).encode())[:12]}.plan"
        digest = path.with_suffix(".sha256")
        if path.exists():
            if digest.exists() and digest.read_bytes() == sha256(path.read_bytes()).encode():
                return path
            log.warning("%s is torn or was built elsewhere. Building it again.", path)
        plan = build_plan(self.graph, settings, self.folder.parent / "timing.cache")
        write_atomic(path, plan)
        write_atomic(digest, sha256(plan).encode())
        return path
