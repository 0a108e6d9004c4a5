"""Checks that a backend on this machine finds what the graph found when it was exported."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dmcep.runtime.backends.base import Run
from dmcep.runtime.bundle import Box
from dmcep.runtime.postprocess import postprocess
from dmcep.vision.boxes import pairwise_iou
from dmcep.vision.preprocess import Frame, to_feed

_BOXES_KEPT = 20
_SAME_PLACE_IOU = 0.7
_SMALLEST_SIDE_PIXELS = 4
_SCORE_TOLERANCE = 0.15
"""Kernels round differently, and in INT8 that moves a doubtful score by several hundredths."""


def observe(backend: Run, frames: Sequence[Frame]) -> tuple[tuple[Box, ...], ...]:
    """Each frame's best boxes, however weak, to be stored with the graph."""
    return tuple(_best_boxes(*_candidates(backend, frame), frame) for frame in frames)


def disagreement(
    backend: Run, frames: Sequence[Frame], expected: Sequence[Sequence[Box]]
) -> str | None:
    """How `backend` differs from what `observe` stored, or None if it agrees."""
    for number, (frame, stored) in enumerate(zip(frames, expected, strict=True), 1):
        boxes, scores = _candidates(backend, frame)
        if not np.isfinite(boxes.sum() + scores.sum()):
            return f"its output for frame {number} is not finite"
        # Against all candidates: which of two near-equal boxes survives NMS is chance.
        everywhere = boxes.clip(0, frame.image.shape[1::-1] * 2)
        for each in stored:
            near = _overlap([each.box], everywhere) >= _SAME_PLACE_IOU
            if (score := scores[near, each.kind].max(initial=0)) < each.score - _SCORE_TOLERANCE:
                return f"a box in frame {number} scores {score:.2f} instead of {each.score:.2f}"
        weakest = stored[-1].score if len(stored) == _BOXES_KEPT else 0
        for each in _best_boxes(boxes, scores, frame):
            alike = (old for old in stored if old.kind == each.kind)
            known = [old.score for old in alike if _overlap([old.box], [each.box])[0] > 0.3]
            if each.score > max([weakest, *known]) + _SCORE_TOLERANCE:
                return f"frame {number} has a box scoring {each.score:.2f} that should not be there"
    return None


def _candidates(backend: Run, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    boxes, scores = backend(to_feed([frame]))
    return boxes[0], scores[0]


def _best_boxes(boxes: np.ndarray, scores: np.ndarray, frame: Frame) -> tuple[Box, ...]:
    height, width = frame.image.shape[:2]
    found = postprocess(boxes, scores, np.array(0.01), (width, height))
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    return tuple(
        Box((round(x1, 2), round(y1, 2), round(x2, 2), round(y2, 2)), round(score, 4), kind)
        for (x1, y1, x2, y2), score, kind in list(rows)[:_BOXES_KEPT]
    )


def _overlap(one: ArrayLike, others: ArrayLike) -> np.ndarray:
    """IoU, with thin boxes widened: one with no area would not even overlap itself."""
    boxes = np.concatenate([one, others])
    centres, sides = (boxes[:, 2:] + boxes[:, :2]) / 2, np.abs(boxes[:, 2:] - boxes[:, :2])
    reach = sides.clip(_SMALLEST_SIDE_PIXELS) / 2
    boxes = np.hstack([centres - reach, centres + reach])
    return pairwise_iou(boxes[:1], boxes[1:])[0]
