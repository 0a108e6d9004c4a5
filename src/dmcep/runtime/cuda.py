"""The few CUDA calls that the TensorRT backend makes, with failures turned into remedies."""

from dataclasses import dataclass
from typing import Any

from dmcep.core.errors import DmcepError, require_extra

_NO_GPU = "Use a machine with an NVIDIA GPU, or a CPU backend such as --backend onnxruntime."
_OLD_DRIVER = (
    "The NVIDIA driver is absent, or older than cuda-bindings. Install a newer driver, or the "
    'cuda-bindings of its CUDA version (on JetPack 6: pip install "cuda-bindings<13").'
)
_REMEDIES = {
    "cudaErrorNoDevice": f"No GPU is visible. {_NO_GPU}",
    "cudaErrorInsufficientDriver": _OLD_DRIVER,
    "cudaErrorSystemDriverMismatch": "The driver was updated under a running system. Reboot.",
    "cudaErrorMemoryAllocation": (
        "The GPU has too little free memory. Stop other programs that use it, or export with a "
        "smaller --batch."
    ),
}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int
    """87 for an Orin, 89 for an RTX 40."""


def runtime() -> Any:
    require_extra("tensorrt", "cuda", "cuda.bindings")
    from cuda.bindings import runtime

    return runtime


def call(function: str, *arguments: object) -> Any:
    """Call the CUDA runtime, and return the function's one result, if it has one."""
    try:
        status, *results = getattr(runtime(), function)(*arguments)
    except RuntimeError as error:  # Some versions raise when they cannot load the driver.
        raise DmcepError(f"CUDA did not load ({error}). {_OLD_DRIVER}") from error
    if status.name != "cudaSuccess":
        remedy = _REMEDIES.get(status.name, "Run `dmcep doctor`, and check `nvidia-smi`.")
        raise DmcepError(f"CUDA failed in {function} with {status.name}. {remedy}")
    return results[0] if results else None


def current_gpu() -> Gpu:
    device = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    return Gpu(device.name.split(b"\0")[0].decode(), 10 * device.major + device.minor)
