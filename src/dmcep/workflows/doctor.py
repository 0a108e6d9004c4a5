"""What this machine has, which backends work on it, and the remedy for each that does not."""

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

from dmcep.core.errors import DmcepError
from dmcep.core.machine import cpu_description
from dmcep.jetson.board import this_board
from dmcep.runtime.backends import BACKENDS
from dmcep.runtime.backends.tensorrt import cuda
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import default_backend, open_backend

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
    }
    for name, each in BACKENDS.items():
        # A Jetson needs no extra, and the advice to install one would replace JetPack's NumPy.
        if each.timed and not (board and each.extra and not each.available()):
            probe = _in_child if each.target == "cpu" and each.available() else _backend
            probes[name] = partial(probe, name, bundle_path)
    required = {"OpenCV", *(["GPU", "tensorrt"] if board else [])}
    if bundle:
        required.add(default_backend(bundle))
    return [Check(name, *_outcome(probe), name in required) for name, probe in probes.items()]


def _outcome(probe: Callable[[], str]) -> tuple[bool, str]:
    try:
        return True, probe()
    except DmcepError as error:
        return False, str(error)
    except PermissionError as error:
        return False, f"This user may not use {error.filename}. Change its owner or permissions."
    except Exception as error:  # Whatever one library raises, the other checks go on.
        return False, f"It is absent or broken ({error}). Reinstall it."


def _backend(name: str, bundle: Path | str | None = None) -> str:
    installed = BACKENDS[name].load().version()
    if not bundle or not BACKENDS[name].target:
        return installed
    variant = open_backend(Bundle(Path(bundle)), name).variant
    return f"{installed}; self-test passed{f' with the variant {variant}' if variant else ''}"


def _in_child(name: str, bundle: Path | None) -> str:
    """A CPU runtime can abort its process: ONNX Runtime does on an Orin with cores offline."""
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


def _opencv() -> str:
    if tuple(map(int, re.findall(r"\d+", cv2.__version__))) < _OLDEST_OPENCV:
        remedy = cuda.remedy("absent") if this_board() else "Upgrade opencv-python-headless."
        raise DmcepError(f"{cv2.__version__} is too old: dmcep needs 4.8 or later. {remedy}")
    return cv2.__version__


def _gpu() -> str:
    gpu, driver = cuda.current_gpu(), cuda.call("cudaDriverGetVersion")
    return f"{gpu}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}"


if __name__ == "__main__":
    works, detail = _outcome(partial(_backend, *sys.argv[1:]))
    print(" ".join(detail.split()))
    sys.exit(not works)
