"""Boxes, always as rows of x1, y1, x2, y2."""

from dataclasses import dataclass

import numpy as np

MIN_VISIBLE = 0.6
"""An object cut by the frame's edge keeps its label while this much of its box is in view."""


@dataclass(frozen=True)
class Labels:
    boxes: np.ndarray
    classes: np.ndarray

    def scaled(self, x: float, y: float) -> "Labels":
        return Labels(self.boxes * np.array([x, y, x, y], np.float32), self.classes)

    def within(self, x1: float, y1: float, x2: float, y2: float) -> "Labels":
        """Clipped to a window, without those that lie mostly outside it."""
        clipped = np.clip(self.boxes, [x1, y1, x1, y1], [x2, y2, x2, y2]).astype(np.float32)
        keep = area(clipped) >= MIN_VISIBLE * area(self.boxes)
        return Labels(clipped[keep], self.classes[keep])


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    overlap = (high - low).clip(0).prod(-1)
    return overlap / (area(first)[:, None] + area(second)[None] - overlap + 1e-9)
