"""The choices that make one DMCEP differ from another."""

from dataclasses import dataclass
from typing import Literal

from dmcep.core.config import check_range
from dmcep.vision.spec import STRIDES, InputSpec, Stream, Target


@dataclass(frozen=True)
class Architecture:
    width: float = 1.0
    """Multiplies every layer's channels; 1 is the paper's."""
    streams: tuple[Stream, ...] = ("image", "depth")
    fusion: Literal["dwmff", "concat", "early"] = "dwmff"
    """`early` gives both streams to one backbone of twice the width."""
    smcfa: tuple[int, ...] = (3, 5, 7)
    """SMCFA's three kernel sizes, or none for a network without it."""
    levels: Literal[1, 2, 3] = 3
    """How many of P3, P4 and P5 the backbones compute. Compression may remove the deeper ones."""
    heads: Literal[1, 2, 3] = 3
    """At how many of those levels objects are detected. It is never fewer than `levels`."""
    family: Literal["dmcep", "c2f"] = "dmcep"
    """`c2f` is the B-scan paper's YOLOv8-style network: one stream, all levels and no SMCFA."""

    def __post_init__(self) -> None:
        check_range(self, 1 / 32, 2, "width")
        if self.streams not in (("image",), ("depth",), ("image", "depth")):
            raise ValueError("`streams` must be [image], [depth] or [image, depth].")
        if len(self.smcfa) not in (0, 3) or any(k < 1 or k % 2 == 0 for k in self.smcfa):
            raise ValueError("`smcfa` must be three odd kernel sizes, or [] for none.")
        if self.heads < self.levels:
            raise ValueError("`heads` must be at least `levels`.")
        if self.family == "c2f" and (self.streams != ("image",) or self.smcfa or self.levels < 3):
            raise ValueError("`family: c2f` needs `streams: [image]`, `smcfa: []` and all levels.")

    @property
    def strides(self) -> tuple[int, ...]:
        return STRIDES[: self.heads]

    def channels(self, at_full_width: int) -> int:
        return max(round(at_full_width * self.width / 8), 1) * 8


@dataclass(frozen=True)
class TaskSpec:
    names: tuple[str, ...]
    input: InputSpec


@dataclass(frozen=True)
class ModelSpec(TaskSpec):
    architecture: Architecture


@dataclass(frozen=True)
class Int8Ranges:
    """A network's calibration for one target."""

    activations: dict[str, float]
    """The largest magnitude that each tensor keeps, by the name of the layer that makes it."""
    float_layers: tuple[str, ...]
    """Convolutions that compute in floating point."""


Calibrations = dict[Target, Int8Ranges]
"""A target is absent if the model was not calibrated for it, or if INT8 cost too much there."""
