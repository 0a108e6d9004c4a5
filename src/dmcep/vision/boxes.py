"""Boxes, always as rows of x1, y1, x2, y2."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

MIN_VISIBLE = 0.6
"""An object cut by the frame's edge keeps its label while this much of its box is in view."""
_IN_CROWD = 0.5


@dataclass(frozen=True)
class Labels:
    boxes: np.ndarray
    classes: np.ndarray
    crowd: "Labels | None" = None
    """COCO's crowd regions. They are no objects, and their class is no false alarm in them."""

    def mapped(self, move: Callable[[np.ndarray], np.ndarray]) -> "Labels":
        """With `move` applied to the boxes of the objects and of the crowd regions."""
        return Labels(move(self.boxes), self.classes, self.crowd and self.crowd.mapped(move))

    def scaled(self, x: float, y: float) -> "Labels":
        return self.mapped(lambda boxes: boxes * np.array([x, y, x, y], np.float32))

    def transformed(self, matrix: np.ndarray, shift: tuple[int, int] = (0, 0)) -> "Labels":
        """The boxes around these after an affine 2x3 `matrix`, and then a shift."""

        def move(boxes: np.ndarray) -> np.ndarray:
            corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
            corners = corners @ matrix[:, :2].T + matrix[:, 2] + shift
            return np.concatenate([corners.min(1), corners.max(1)], 1)

        return self.mapped(move)

    def within(
        self,
        x1: float,
        y1: float,
        x2: float,
        y2: float,
        least_visible: float | np.ndarray = MIN_VISIBLE,
    ) -> "Labels":
        """Clipped to a window, without the objects that lie mostly outside it."""
        clipped = np.clip(self.boxes, [x1, y1, x1, y1], [x2, y2, x2, y2]).astype(np.float32)
        keep = area(clipped) >= least_visible * area(self.boxes)
        crowd = self.crowd and self.crowd.within(x1, y1, x2, y2, 1e-6)
        return Labels(clipped[keep], self.classes[keep], crowd)

    def in_crowd(self, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Whether half of each box lies in a crowd region of its class, as COCO has it."""
        if self.crowd is None:
            return np.zeros(len(boxes), bool)
        inside = pairwise_overlap(boxes, self.crowd.boxes) >= _IN_CROWD * area(boxes)[:, None]
        return (inside & (classes[:, None] == self.crowd.classes)).any(1) & (area(boxes) > 0)

    @staticmethod
    def joined(parts: Sequence["Labels"]) -> "Labels":
        boxes, classes = zip(*((each.boxes, each.classes) for each in parts), strict=True)
        crowds = [each.crowd for each in parts if each.crowd]
        crowd = Labels.joined(crowds) if crowds else None
        return Labels(np.concatenate(boxes), np.concatenate(classes), crowd)


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def pairwise_overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return (high - low).clip(0).prod(-1)


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    overlap = pairwise_overlap(first, second)
    return overlap / (area(first)[:, None] + area(second)[None] - overlap + 1e-9)
