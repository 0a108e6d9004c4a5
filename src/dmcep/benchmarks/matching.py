"""Detections matched to labels by COCO's rules, kept so that any figure can be drawn from them."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dmcep.core.boxes import Labels
from dmcep.runtime.postprocess import Detections

IOU_LEVELS = 10
_RECALL_POINTS = np.linspace(0, 1, 101)
_MOST_PER_CLASS = 100
_AT_ONCE = 200
"""Frames. pycocotools holds some 30 kB for each."""


@dataclass(frozen=True)
class ClassMatches:
    """One class's detections over a set of frames, best first."""

    scores: np.ndarray
    frames: np.ndarray
    """The frame of each detection."""
    hits: np.ndarray
    """IoU levels (0.5 to 0.95) x detections: whether it found an object."""
    objects: np.ndarray
    """How many labelled objects each frame has."""

    def average_precision(self, repeats: np.ndarray) -> np.ndarray:
        """COCO's 101-point AP at each IoU level, with frame `i` counted `repeats[i]` times."""
        return self.precision_curves(repeats).mean(1)

    def precision_curves(self, repeats: np.ndarray) -> np.ndarray:
        """IoU levels x 101 recalls."""
        objects, weight = self.objects @ repeats, repeats[self.frames]
        if not objects:
            return np.full((IOU_LEVELS, len(_RECALL_POINTS)), np.nan)
        # False alarms after the last hit change nothing, and are most of the detections.
        end = np.flatnonzero(self.hits.any(0)).max(initial=-1) + 1
        found = (self.hits[:, :end] * weight[:end]).cumsum(1)
        precision = np.zeros((IOU_LEVELS, end + 1))
        precision[:, :end] = found / weight[:end].cumsum().clip(1)
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        points = np.array([np.searchsorted(row / objects, _RECALL_POINTS) for row in found])
        return np.take_along_axis(envelope, points, 1)

    def found_per_frame(self, threshold: float) -> np.ndarray:
        """Objects found at IoU 0.5 by detections that reach `threshold`."""
        frames = self.frames[self.hits[0] & (self.scores >= threshold)]
        return np.bincount(frames, minlength=len(self.objects))

    def reported_per_frame(self, threshold: float) -> np.ndarray:
        return np.bincount(self.frames[self.scores >= threshold], minlength=len(self.objects))


def match(
    detections: Sequence[Detections], labels: Sequence[Labels], class_count: int
) -> list[ClassMatches]:
    parts = [
        _matched(detections[at : at + _AT_ONCE], labels[at : at + _AT_ONCE], class_count, at)
        for at in range(0, len(labels), _AT_ONCE)
    ]
    matches = []
    for kind, pieces in enumerate(zip(*parts, strict=True)):
        scores, frames, hits = map(np.hstack, zip(*pieces, strict=True))
        order = np.argsort(-scores, kind="stable")
        objects = np.array([(each.classes == kind).sum() for each in labels])
        matches.append(ClassMatches(scores[order], frames[order], hits[:, order], objects))
    return matches


def _matched(
    detections: Sequence[Detections], labels: Sequence[Labels], class_count: int, first: int
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each class's scores, frames and hits, for frames that count from `first`."""
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes.
        coco = COCOeval(_coco(labels, class_count), _coco(detections, class_count), "bbox")
        coco.params.areaRng, coco.params.maxDets = [[0, np.inf]], [_MOST_PER_CLASS]
        coco.evaluate()
    count, columns = len(labels), []
    for kind in range(class_count):
        entries = [e for e in coco.evalImgs[kind * count : (kind + 1) * count] if e]
        scores = np.array([score for e in entries for score in e["dtScores"]], np.float32)
        frames = np.array([e["image_id"] for e in entries for _ in e["dtScores"]], np.int64)
        hits = np.hstack([np.zeros((IOU_LEVELS, 0)), *(e["dtMatches"] for e in entries)]) > 0
        columns.append((scores, first + frames, hits))
    return columns


def _coco(frames: Sequence[Labels | Detections], class_count: int) -> COCO:
    rows: list[dict[str, object]] = []
    for number, frame in enumerate(frames):
        scores = frame.scores if isinstance(frame, Detections) else np.ones(len(frame.classes))
        for (x1, y1, x2, y2), kind, score in zip(
            frame.boxes.tolist(), frame.classes.tolist(), scores.tolist(), strict=True
        ):
            rows.append(
                {
                    "id": len(rows) + 1,  # 0 would read as "no match".
                    "image_id": number,
                    "category_id": kind,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": max((x2 - x1) * (y2 - y1), 0),
                    "score": score,
                    "iscrowd": 0,
                }
            )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(frames))],
        "categories": [{"id": kind} for kind in range(class_count)],
        "annotations": rows,
    }
    coco.createIndex()
    return coco
