"""What a model expects as input. It travels with the weights, in checkpoints and bundles."""

from dataclasses import dataclass
from typing import Literal

from dmcep.core.config import check_range

Stream = Literal["image", "depth"]
Target = Literal["cpu", "tensorrt"]
Precision = Literal["fp32", "fp16", "int8"]
TARGETS: tuple[Target, ...] = ("cpu", "tensorrt")
STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class DepthSpec:
    kind: Literal["uint16", "float"]
    """How the training files stored depth. Another kind would be in another unit."""
    range: float
    """The distance from the track bed, in the files' unit, that the network sees as 1."""

    def __post_init__(self) -> None:
        check_range(self, 1e-12, 1e12, "range")


@dataclass(frozen=True)
class InputSpec:
    height: int
    width: int
    channels: Literal[1, 3] = 1
    """Gray, or colour in OpenCV's BGR order."""
    depth: DepthSpec | None = None

    def __post_init__(self) -> None:
        check_range(self, STRIDES[-1], 4096, "height", "width")
        if self.height % STRIDES[-1] or self.width % STRIDES[-1]:
            raise ValueError(f"the input size must be a multiple of {STRIDES[-1]}.")
