"""What this machine has, which backends work on it, and the remedy for each that does not."""

import importlib
import importlib.util
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import cv2

from dmcep.core.errors import DmcepError, require_extra, require_workstation
from dmcep.core.machine import cpu_description
from dmcep.jetson.board import this_board
from dmcep.runtime import cuda
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import default_backend, open_backend
from dmcep.runtime.openvino_backend import import_openvino
from dmcep.runtime.tensorrt_api import tensorrt

_OLDEST_OPENCV = (4, 8)


@dataclass(frozen=True)
class Check:
    name: str
    works: bool
    detail: str
    """Versions, or the cause and the remedy."""
    required: bool
    """The service cannot run here without it."""


def examine(bundle_path: Path | None = None) -> list[Check]:
    """With a bundle, each backend must also pass its self-test."""
    bundle, board = Bundle(bundle_path) if bundle_path else None, this_board()
    probes: dict[str, Callable[[], str]] = {
        "dmcep": lambda: f"{version('dmcep')}, Python {platform.python_version()}",
        "CPU": cpu_description,
        "board": lambda: str(board or "not a Jetson"),
        "OpenCV": _opencv,
        "GPU": _gpu,
        "tensorrt": lambda: _tensorrt() + _self_test(bundle, "tensorrt"),
        "openvino": partial(_in_child, "openvino", bundle_path),
        "onnxruntime": partial(_in_child, "onnxruntime", bundle_path),
        "torch": _torch,
        "torch-tensorrt": _torch_tensorrt,
    }
    required = {"OpenCV", *(["GPU", "tensorrt"] if board else [])}
    if bundle:
        required.add(default_backend(bundle))
    # A Jetson needs none of these, and the advice to install them would replace JetPack's NumPy.
    for name in ("openvino", "torch", "torch-tensorrt") if board else ():
        if not importlib.util.find_spec(name.replace("-", "_")):
            del probes[name]
    return [Check(name, *_outcome(probe), name in required) for name, probe in probes.items()]


def _outcome(probe: Callable[[], str]) -> tuple[bool, str]:
    try:
        return True, probe()
    except DmcepError as error:
        return False, str(error)
    except PermissionError as error:
        return False, f"This user may not use {error.filename}. Change its owner or permissions."
    except Exception as error:  # Whatever one library raises, the other checks go on.
        return False, f"It is installed, but broken ({error}). Reinstall it."


def _self_test(bundle: Bundle | None, name: str) -> str:
    if bundle is None:
        return ""
    variant = open_backend(bundle, name).variant
    return f"; self-test passed with the variant {variant}" if variant else "; self-test passed"


def _in_child(name: str, bundle: Path | None) -> str:
    """A CPU runtime can abort its process: ONNX Runtime does on an Orin with cores offline."""
    if name == "openvino":
        require_extra(name, name)
    command = [sys.executable, "-m", __name__, name, *([str(bundle)] if bundle else [])]
    child = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if child.returncode < 0:
        raise DmcepError(
            f"It crashes ({signal.strsignal(-child.returncode)}). It may need all CPU cores "
            "online, or another version. The other backends do not use it."
        )
    detail = (child.stdout.splitlines() or child.stderr.splitlines() or ["It stopped."])[-1]
    if child.returncode:
        raise DmcepError(detail)
    return detail


def _cpu_runtime(name: str, bundle: str | None = None) -> str:
    module = import_openvino() if name == "openvino" else importlib.import_module(name)
    return str(module.__version__) + _self_test(Bundle(Path(bundle)) if bundle else None, name)


def _opencv() -> str:
    if tuple(map(int, re.findall(r"\d+", cv2.__version__))) < _OLDEST_OPENCV:
        remedy = cuda.remedy("absent") if this_board() else "Upgrade opencv-python-headless."
        raise DmcepError(f"{cv2.__version__} is too old: dmcep needs 4.8 or later. {remedy}")
    return cv2.__version__


def _gpu() -> str:
    gpu, driver = cuda.current_gpu(), cuda.call("cudaDriverGetVersion")
    return f"{gpu}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}"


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


if __name__ == "__main__":
    works, detail = _outcome(partial(_cpu_runtime, *sys.argv[1:]))
    print(" ".join(detail.split()))
    sys.exit(not works)
