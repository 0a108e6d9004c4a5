"""Engines are a cache, keyed by the graph, TensorRT's version, the GPU and the build settings."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from dmcep.core.config import parse
from dmcep.core.files import sha256, write_json
from dmcep.runtime.cache import cache_root, store, stored
from dmcep.runtime.engine_build import BuildSettings, build_plan
from dmcep.runtime.tensorrt_api import tensorrt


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
        if stored(path) is None:
            store(path, build_plan(self.graph, settings, self.folder.parent / "timing.cache"))
        return path
