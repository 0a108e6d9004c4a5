"""TensorRT or TensorRT for RTX, whichever is installed. Both take the same calls."""

import functools
import importlib
import importlib.util
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.runtime.cuda import current_gpu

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
    raise DmcepError(
        'TensorRT is not installed. In the dmcep folder, run: pip install ".[tensorrt]". '
        "On a Jetson, make the environment with --system-site-packages to use JetPack's."
    )


@functools.cache
def logger() -> Any:
    """TensorRT keeps the first logger that it is given, so there is one for the process."""
    trt = tensorrt()
    return trt.Logger(trt.Logger.ERROR)


def why_unusable() -> str | None:
    """Why no engine can run on this machine, with the remedy, or None if one can."""
    try:
        current_gpu()
        tensorrt()
    except DmcepError as error:
        return str(error)
    return None
