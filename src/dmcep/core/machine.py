"""The processor and the versions that a figure was measured with."""

import ctypes
import platform
from importlib.metadata import distributions
from pathlib import Path

import cv2

from dmcep.core.parallel import core_count

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_STATED = ("dmcep", "numpy", "onnxruntime", "openvino", "tensorrt", "tensorrt_rtx", "torch")


def cpu_description() -> str:
    """VNNI decides how much INT8 can gain."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = facts.get("flags", "")
    features = [name for name in ("avx2", "avx512f", "vnni", "amx") if name in flags]
    name = facts.get("model name") or platform.machine()
    return ", ".join([name, f"{core_count()} cores", *features])


def keep_freed_memory() -> None:
    """glibc would return each frame's buffers to the kernel, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD:
            ctypes.CDLL(None).mallopt(option, 2**30)


def versions() -> dict[str, str]:
    installed = {name: each.version for name in _STATED for each in distributions(name=name)}
    return {"python": platform.python_version(), "opencv": cv2.__version__, **installed}
