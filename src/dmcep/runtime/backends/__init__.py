"""The table of backends. A new one is a subclass of `Backend` in its own file, and a line here."""

import importlib
import importlib.util
from dataclasses import dataclass

from dmcep.core.errors import require_extra
from dmcep.runtime.backends.base import Backend
from dmcep.vision.spec import Target


@dataclass(frozen=True)
class Listing:
    """What is known of a backend without importing it, which can abort the process on an Orin."""

    location: str
    target: Target | None
    """Whose graphs it runs. None if it runs checkpoints."""
    package: str | None = None
    """What must be installed. With None, the class is asked whether it can run here."""
    extra: str | None = None
    timed: bool = True
    """Whether its speed says anything about its target's."""
    builds_engines: bool = False

    def load(self) -> type[Backend]:
        if self.extra and self.package:
            require_extra(self.extra, self.package)
        module, _, name = self.location.partition(":")
        return getattr(importlib.import_module(module, __name__), name)

    def available(self) -> bool:
        if self.package:
            return importlib.util.find_spec(self.package) is not None
        return self.load().why_unusable() is None


BACKENDS = {
    "tensorrt": Listing(".tensorrt.runner:TensorRtBackend", "tensorrt", builds_engines=True),
    "onnxruntime": Listing(".onnxruntime:OnnxRuntimeBackend", "cpu", "onnxruntime"),
    "openvino": Listing(".openvino:OpenVinoBackend", "cpu", "openvino", "openvino"),
    "tensorrt-simulated": Listing(".onnxruntime:Simulated", "tensorrt", "onnxruntime", timed=False),
    # These two need the network's own code, so they live beside it.
    "torch": Listing("dmcep.model.torch_backend:TorchBackend", None, "torch", "workstation"),
    "torch-tensorrt": Listing(
        "dmcep.model.cuda_backend:TorchTensorRt", None, "torch_tensorrt", "torch-tensorrt"
    ),
}
REFERENCE: dict[Target, str] = {"cpu": "onnxruntime", "tensorrt": "tensorrt-simulated"}
"""The backend that computes a target's graphs on any machine, and vouches for the others."""


def usable_backends(target: Target) -> list[str]:
    """Those that run `target`'s graphs on this machine, at a speed that means something."""
    return [k for k, x in BACKENDS.items() if x.target == target and x.timed and x.available()]
