"""Prune, quantize and deploy DMCEP."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reports usage to its maker unless this is set before it loads. dmcep sends nothing.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from dmcep.core.errors import DmcepError
    from dmcep.service.frames import Shot
    from dmcep.vision.detections import Detections
    from dmcep.vision.spec import Sensor
    from dmcep.workflows.detector import Detector

__all__ = ["Detections", "Detector", "DmcepError", "Sensor", "Shot"]
_HOMES = {
    "Detections": "vision.detections",
    "Detector": "workflows.detector",
    "DmcepError": "core.errors",
    "Sensor": "vision.spec",
    "Shot": "service.frames",
}


def __getattr__(name: str) -> Any:
    """Load NumPy and OpenCV on first use, so that `dmcep --help` does not wait for them."""
    if name == "api":
        return importlib.import_module("dmcep.api")
    if name not in _HOMES:
        raise AttributeError(f"module 'dmcep' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dmcep.{_HOMES[name]}"), name)
