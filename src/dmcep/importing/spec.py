"""What `dmcep import --spec` states: all that another detector's graph cannot say of itself."""

import ast
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from dmcep.core.config import check_range
from dmcep.core.errors import DmcepError
from dmcep.vision.detections import NMS_IOU
from dmcep.vision.spec import DepthScaling, Interpolation, Resize


@dataclass(frozen=True)
class ImageInput:
    """The network gets (pixel * scale - mean) / std."""

    scale: float
    input: str | None = None
    """The graph's name for it. A graph with one input needs none."""
    order: Literal["rgb", "bgr"] | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        check_range(self, 1e-9, 1e9, "scale")
        if not all(self.std):
            raise ValueError("`std` holds a 0. Give the deviation of each channel.")


@dataclass(frozen=True)
class DepthInput(DepthScaling):
    input: str | None = None
    """The image's own input makes depth its last channel."""
    files: Literal["integers", "floats"] = "integers"
    """With --data, its files decide instead."""


@dataclass(frozen=True)
class ImportSpec:
    names: tuple[str, ...]
    image: ImageInput
    resize: Resize
    boxes: Literal["xyxy", "cxcywh", "xywh", "yolox", "yolov5"]
    """The last two are undecoded: offsets from a cell, and for `yolov5` from `anchors`."""
    depth: DepthInput | None = None
    size: tuple[int, int] | None = None
    """Height and width, if the graph leaves them open."""
    interpolation: Interpolation = "linear"
    pad: int = 114
    box_unit: Literal["pixels", "fractions"] = "pixels"
    scores: Literal["probabilities", "logits"] = "probabilities"
    best_class_only: bool = False
    nms_iou: float = NMS_IOU
    anchors: tuple[tuple[float, ...], ...] = ()
    """Each level's widths and heights in pixels, alternating. The finest level comes first."""
    outputs: tuple[str, ...] = ()
    """The outputs to read, if the graph has several that could be meant."""

    def __post_init__(self) -> None:
        check_range(self, 0, 255, "pad")
        check_range(self, 0, 1, "nms_iou")
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError("`names` needs each class once, in the order of the graph's scores.")
        if self.depth and not math.isfinite(self.depth.scale + self.depth.offset + self.depth.pad):
            raise ValueError("`depth` holds a number that is not finite. Correct it.")
        if self.anchors and self.boxes != "yolov5":
            raise ValueError("`anchors` are only used with `boxes: yolov5`. State that.")
        for level in self.anchors:
            paired = level and len(level) == len(self.anchors[0]) and len(level) % 2 == 0
            if not paired or not all(0 < side < math.inf for side in level):
                raise ValueError("`anchors` needs as many widths and heights above 0 in each list.")


def ultralytics_spec(metadata: dict[str, str], path: Path) -> ImportSpec | None:
    """What an Ultralytics export says of itself, with the defaults of its own `predict`."""
    if metadata.get("author") != "Ultralytics":
        return None
    if (task := metadata.get("task", "detect")) != "detect":
        raise DmcepError(f"{path} is a {task} model. Export one that was trained to detect.")
    try:
        names, (height, width) = (ast.literal_eval(metadata[key]) for key in ("names", "imgsz"))
        return ImportSpec(
            tuple(str(names[index]) for index in range(len(names))),
            ImageInput(1 / 255, order="rgb"),
            "letterbox",
            "cxcywh",
            size=(int(height), int(width)),
            best_class_only=True,
            nms_iou=0.7,
        )
    except (KeyError, ValueError, TypeError, SyntaxError, RecursionError):
        return None


def for_ultralytics_head(spec: ImportSpec, rtdetr: bool, end_to_end: bool) -> ImportSpec:
    """`spec`, with what `predict` does differently for the heads that need no NMS."""
    if rtdetr:
        return replace(spec, resize="stretch", box_unit="fractions", nms_iou=1)
    return replace(spec, boxes="xyxy", nms_iou=1) if end_to_end else spec
