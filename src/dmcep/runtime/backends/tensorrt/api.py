"""TensorRT or TensorRT for RTX, whichever is installed. Both take the same calls."""

import functools
import importlib
import importlib.util
from collections import deque
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.core.log import log
from dmcep.runtime.backends.tensorrt.cuda import remedy

_PACKAGES = ("tensorrt", "tensorrt_rtx")


def tensorrt() -> Any:
    for package in _PACKAGES:
        if importlib.util.find_spec(package):
            module = importlib.import_module(package)
            version = tuple(map(int, module.__version__.split(".")[:2]))
            if package == "tensorrt" and version < (10, 3):
                raise DmcepError(
                    f"TensorRT {module.__version__} is too old. Install 10.3 or later, which "
                    "JetPack 6.1 brings."
                )
            return module
    raise DmcepError(f"TensorRT is not installed. {remedy('absent')}")


@functools.cache
def logger() -> Any:
    """TensorRT keeps the first logger that it is given, so there is one for the process."""
    trt = tensorrt()
    warn_once = functools.lru_cache(log.warning)  # The builder repeats some for every layer.

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=2)

        def log(self, severity: Any, message: str) -> None:
            # That an engine was built on another device is only a warning to TensorRT.
            if int(severity) <= int(trt.ILogger.WARNING):
                warn_once("TensorRT: %s", message)
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(" ".join(message.split()))

    return Logger()
