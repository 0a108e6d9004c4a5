"""Engines are a cache, keyed by the graph, TensorRT's version, the GPU and the build settings."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from dmcep.core.config import parse
from dmcep.core.errors import DmcepError
from dmcep.core.files import sha256, write_json
from dmcep.runtime.backends.tensorrt.api import tensorrt
from dmcep.runtime.backends.tensorrt.build import BuildSettings, build_plan
from dmcep.runtime.backends.tensorrt.cuda import current_gpu
from dmcep.runtime.bundle import Bundle, graph_file
from dmcep.runtime.cache import cache_root, store, stored


@dataclass(frozen=True)
class Choice:
    """The variant of a bundle that later starts use, and how its engine is built."""

    variant: str | None = None
    settings: BuildSettings = BuildSettings()
    by: Literal["start", "timing", "user"] = "start"
    platform: str = ""
    """Where it passed its self-test."""


def cached_plan(graph: bytes, settings: BuildSettings) -> Path:
    """The plan's file, built first if it is absent or is not the one that was written."""
    folder = cache_root() / "engines" / platform_key(settings)
    path = folder / sha256(graph)[:20] / f"{sha256(repr(settings).encode())[:12]}.plan"
    if stored(path) is None:
        store(path, build_plan(graph, settings, folder / "timing.cache"))
    return path


def platform_key(settings: BuildSettings) -> str:
    """Every Orin is named "Orin", and its power mode decides how many SMs are on."""
    trt, target = tensorrt(), " ".join(f"sm{each}" for each in settings.capabilities)
    return _file_name(f"{trt.__name__} {trt.__version__} {target or current_gpu()}")


def read_choice(bundle: Bundle) -> Choice:
    path = _choice_file(bundle)
    try:
        return parse(Choice, json.loads(path.read_bytes()), path)
    except (OSError, ValueError, DmcepError):
        return Choice()


def write_choice(bundle: Bundle, choice: Choice) -> None:
    write_json(_choice_file(bundle), asdict(choice))


def _choice_file(bundle: Bundle) -> Path:
    """It outlasts a new TensorRT or power mode, and a copy of the bundle with other thresholds."""
    hashes = [bundle.manifest.files.get(graph_file(x)) for x in bundle.manifest.variants.values()]
    name = _file_name(f"{current_gpu().name} {sha256(repr(hashes).encode())[:20]}.json")
    return cache_root() / "engines" / "choices" / name


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text)
