"""The few CUDA calls that the TensorRT backend makes, with failures turned into remedies."""

import importlib
from dataclasses import dataclass
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.jetson.board import this_board

_OLD_DRIVER = (
    "The NVIDIA driver is absent, or older than cuda-bindings. Install a newer driver, or the "
    'cuda-bindings of its CUDA version (for CUDA 12: pip install "cuda-bindings<13").'
)
_REMEDIES = {
    "absent": 'In the dmcep folder, run: pip install ".[tensorrt]"',
    "cudaErrorNoDevice": (
        "No GPU is visible. Use a machine with an NVIDIA GPU, or a CPU backend such as "
        "--backend onnxruntime."
    ),
    "cudaErrorInsufficientDriver": _OLD_DRIVER,
    "cudaErrorSystemDriverMismatch": "The driver was updated under a running system. Reboot.",
    "cudaErrorMemoryAllocation": (
        "The GPU has too little free memory. Stop other programs that use it, or export with a "
        "smaller --batch."
    ),
}
# There pip would bring a CUDA, a NumPy and an OpenCV that do not fit JetPack's.
_REINSTALL = "Run `sudo apt install nvidia-jetpack`, and then `sudo jetson/install.sh`."
_JETSON_REMEDIES = {
    "absent": _REINSTALL,
    "cudaErrorInsufficientDriver": f"The driver is absent or too old. {_REINSTALL}",
    "cudaErrorNoDevice": "No GPU is visible. Put this user in the groups `video` and `render`.",
}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int
    """87 for an Orin, 89 for an RTX 40."""
    multiprocessors: int

    def __str__(self) -> str:
        return f"{self.name}, SM {self.capability}, {self.multiprocessors} multiprocessors"


def remedy(problem: str) -> str:
    """For the name of a CUDA error, or for a package that is `absent`."""
    remedies = _REMEDIES | (_JETSON_REMEDIES if this_board() else {})
    return remedies.get(problem, "Run `dmcep doctor`, and check `nvidia-smi`.")


def runtime() -> Any:
    try:
        return importlib.import_module("cuda.bindings.runtime")
    except ImportError as error:
        raise DmcepError(f"cuda-bindings did not load ({error}). {remedy('absent')}") from error


def call(function: str, *arguments: object) -> Any:
    """Call the CUDA runtime, and return the function's one result, if it has one."""
    try:
        status, *results = getattr(runtime(), function)(*arguments)
    except RuntimeError as error:  # Some versions raise when they cannot load the driver.
        advice = remedy("cudaErrorInsufficientDriver")
        raise DmcepError(f"CUDA did not load ({error}). {advice}") from error
    if status.name != "cudaSuccess":
        raise DmcepError(f"CUDA failed in {function} with {status.name}. {remedy(status.name)}")
    return results[0] if results else None


def current_gpu() -> Gpu:
    device = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    name = device.name.split(b"\0")[0].decode()
    return Gpu(name, 10 * device.major + device.minor, device.multiProcessorCount)
