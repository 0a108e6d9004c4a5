"""What a detector reports for one frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

NMS_IOU = 0.6
"""Two boxes of a class that overlap by more are duplicates."""


@dataclass(frozen=True)
class Detections:
    """A frame's detections, best first."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    capped: bool = False
    """Every candidate of the network passed its threshold, so there may be more objects."""
    zones: tuple[str, ...] = ()
    """In a B-scan: head, web or base."""
    sides: tuple[str | None, ...] = ()
    """In a B-scan: where a bolt hole's crack lies, if its echoes tell."""

    def __len__(self) -> int:
        return len(self.scores)

    def notes(self, index: int) -> dict[str, str | None]:
        return {"zone": self.zones[index], "side": self.sides[index]} if self.zones else {}

    def mapped(self, move: Callable[[np.ndarray], np.ndarray]) -> "Detections":
        return replace(self, boxes=move(self.boxes))

    def scaled(self, x: float, y: float) -> "Detections":
        return replace(self, boxes=self.boxes * np.array([x, y, x, y], np.float32))
