"""What this machine has, which backends work on it, and the remedy for each that does not."""

import importlib
import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import cv2

from dmcep.core.errors import DmcepError, require_extra, require_workstation
from dmcep.core.machine import cpu_description
from dmcep.jetson.board import this_board
from dmcep.runtime import cuda
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import GRAPH_OF, open_backend
from dmcep.runtime.openvino_backend import import_openvino
from dmcep.runtime.tensorrt_api import tensorrt


@dataclass(frozen=True)
class Check:
    name: str
    works: bool
    detail: str
    """Versions, or the cause and the remedy."""


def examine(bundle_path: Path | None = None) -> list[Check]:
    """With a bundle, each backend must also pass its self-test."""
    bundle = Bundle(bundle_path) if bundle_path else None
    probes: dict[str, Callable[[], str]] = {
        "dmcep": lambda: f"{version('dmcep')}, Python {platform.python_version()}",
        "CPU": cpu_description,
        "board": lambda: str(this_board() or "not a Jetson"),
        "OpenCV": lambda: cv2.__version__,
        "GPU": _gpu,
        "tensorrt": _tensorrt,
        "openvino": lambda: str(import_openvino().__version__),
        "onnxruntime": lambda: str(importlib.import_module("onnxruntime").__version__),
        "torch": _torch,
        "torch-tensorrt": _torch_tensorrt,
    }
    checks = []
    for name, probe in probes.items():
        try:
            detail = probe()
            if bundle and name in GRAPH_OF:
                open_backend(bundle, name)
                detail += "; self-test passed"
            checks.append(Check(name, True, detail))
        except DmcepError as error:
            checks.append(Check(name, False, str(error)))
        except (ImportError, OSError) as error:
            checks.append(
                Check(name, False, f"It is installed, but broken ({error}). Reinstall it.")
            )
    return checks


def _gpu() -> str:
    gpu, driver = cuda.current_gpu(), cuda.call("cudaDriverGetVersion")
    return (
        f"{gpu.name}, SM {gpu.capability}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
    )


def _tensorrt() -> str:
    trt = tensorrt()
    installed = f"{trt.__name__} {trt.__version__}"
    try:
        cuda.current_gpu()
    except DmcepError as error:
        raise DmcepError(
            f"{installed} is installed, but no engine can run. See GPU above."
        ) from error
    return installed


def _torch() -> str:
    require_workstation()
    torch = importlib.import_module("torch")
    return f"{torch.__version__}, on the {'GPU' if torch.cuda.is_available() else 'CPU'}"


def _torch_tensorrt() -> str:
    require_extra("torch-tensorrt", "torch_tensorrt")
    if not importlib.import_module("torch").cuda.is_available():
        raise DmcepError("PyTorch sees no GPU. See GPU above, and install a CUDA build of torch.")
    return str(importlib.import_module("torch_tensorrt").__version__)
