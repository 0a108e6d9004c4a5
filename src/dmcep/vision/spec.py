"""What a model expects as input. It travels with the weights, in checkpoints and bundles."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from dmcep.core.config import check_range
from dmcep.vision.instrument import Instrument

Stream = Literal["image", "depth"]
Target = Literal["cpu", "tensorrt"]
Precision = Literal["fp32", "fp16", "int8"]
Interpolation = Literal["linear", "area", "nearest", "cubic"]
Resize = Literal["stretch", "letterbox", "letterbox-corner"]
TARGETS: tuple[Target, ...] = ("cpu", "tensorrt")
STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class UsualDepth:
    """The bounds of two figures over the training frames. Another unit moves both at once."""

    level: tuple[float, float]
    """A frame's median."""
    spread: tuple[float, float]
    """How far from it the frame's higher parts lie."""


@dataclass(frozen=True)
class DepthSpec:
    kind: Literal["uint16", "float"]
    """Whether the training files held integers or floats."""
    range: float
    """The distance from the track bed, in the files' unit, that the network sees as 1."""
    usual: UsualDepth | None = None

    def __post_init__(self) -> None:
        check_range(self, 1e-12, 1e12, "range")


@dataclass(frozen=True)
class Sensor:
    """What a camera's raw values mean, which no file states. None is "not known"."""

    image_bits: int | None = None
    """How many bits of a 16-bit image are used."""
    depth_holes: tuple[float, ...] | None = None
    """The values that mean "no reading". NaN always does, and 0 does unless this is known."""
    depth_signed: bool | None = None
    """Whether readings may be negative. Unsigned 16-bit files then hold two's complement."""

    def __post_init__(self) -> None:
        if self.image_bits is not None:
            check_range(self, 8, 16, "image_bits")

    def overridden(self, other: "Sensor") -> "Sensor":
        """With all that `other` knows in place of its own."""
        return replace(self, **{key: x for key, x in asdict(other).items() if x is not None})


@dataclass(frozen=True)
class DepthScaling:
    """An imported detector's depth: resized, normalised, clipped, scaled and offset, in turn."""

    interpolation: Interpolation = "nearest"
    normalise: Literal["none", "minmax", "median"] = "none"
    """`minmax` spreads each frame over 0 to 1, and `median` subtracts the frame's median."""
    clip: tuple[float, float] | None = None
    scale: float = 1.0
    offset: float = 0.0
    hole: float | None = None
    """What the network gets in a hole. None treats a hole as a reading of 0."""
    pad: float = 0.0
    """What it gets in a letterbox's border."""


@dataclass(frozen=True)
class PreprocessingConfig:
    """An imported detector's preprocessing and NMS."""

    resize: Resize
    interpolation: Interpolation = "linear"
    pad: int = 114
    nms_iou: float = 0.6
    depth: DepthScaling | None = None


@dataclass(frozen=True)
class InputSpec:
    height: int
    width: int
    channels: int = 1
    """Gray, colour in OpenCV's BGR order, or a B-scan's planes."""
    depth: DepthSpec | None = None
    instrument: Instrument | None = None
    """Only a model of B-scans has one."""
    conventions: PreprocessingConfig | None = None
    """Only an imported model has them."""
    sensor: Sensor | None = None
    """That of the training frames. Models of formats 1 and 2 have none."""
    aspect: float | None = None
    """Width over height of the frames or tiles that it was trained on, if that is known."""
    tile: tuple[int, int] | None = None
    """The width and height of those tiles, in the camera's pixels. None for whole frames."""

    def __post_init__(self) -> None:
        if self.aspect is not None:
            check_range(self, 1e-6, 1e6, "aspect")
        if self.tile and min(self.tile) < 1:
            raise ValueError(f"`tile` is {list(self.tile)}. Give a width and height in pixels.")
        check_range(self, STRIDES[-1], 4096, "height", "width")
        check_range(self, 1, 16, "channels")
        if not self.conventions and (self.height % STRIDES[-1] or self.width % STRIDES[-1]):
            raise ValueError(f"the input size must be a multiple of {STRIDES[-1]}.")

    def with_sensor(self, stated: Sensor | None) -> "InputSpec":
        """For frames of another sensor than the model was trained on, as far as it is `stated`."""
        if stated is None:
            return self
        own = self.sensor or Sensor()
        if stated.depth_signed and not own.depth_signed:
            own = replace(own, depth_holes=())  # Its holes' 0 and 65535 are now heights.
        return replace(self, sensor=own.overridden(stated))


def input_size(shape: Sequence[float], long_side: int) -> tuple[int, int]:
    """The height and width nearest to the aspect of `shape` that a network can take."""
    height, width = (max(round(x / max(shape) * long_side / STRIDES[-1]), 1) for x in shape)
    return height * STRIDES[-1], width * STRIDES[-1]
