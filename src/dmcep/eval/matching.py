"""Detections matched to labels by COCO's rules, kept so that any figure can be drawn from them."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dmcep.vision.boxes import Labels
from dmcep.vision.detections import Detections

IOU_LEVELS = 10
_RECALL_POINTS = np.linspace(0, 1, 101)
_MOST_PER_CLASS = 100
_AT_ONCE = 200
"""Frames. pycocotools holds some 30 kB for each."""


@dataclass(frozen=True)
class ClassMatches:
    """One class's detections over a set of frames, best first."""

    scores: np.ndarray
    """0 for a detection in a crowd region, which is so neither a find nor a false alarm."""
    frames: np.ndarray
    """The frame of each detection."""
    hits: np.ndarray
    """IoU levels (0.5 to 0.95) x detections: whether it found an object."""
    objects: np.ndarray
    """How many labelled objects each frame has."""
    ignored: np.ndarray | None = None
    """Like `hits`: whether it lies in a crowd region. None if no detection does."""

    def average_precision(self, repeats: np.ndarray) -> np.ndarray:
        """COCO's 101-point AP at each IoU level, with frame `i` counted `repeats[..., i]` times."""
        return self.precision_curves(repeats).mean(-1)

    def precision_curves(self, repeats: np.ndarray) -> np.ndarray:
        """IoU levels x 101 recalls, for `repeats` or for each of its rows."""
        # False alarms after the last hit change nothing, and are most of the detections.
        end = np.flatnonzero(self.hits.any(0)).max(initial=-1) + 1
        objects, weight = (repeats @ self.objects)[..., None], repeats.take(self.frames[:end], -1)
        counted, curves = weight.cumsum(-1), []
        for level, hits in enumerate(self.hits[:, :end]):
            if self.ignored is not None:
                counted = (weight * ~self.ignored[level, :end]).cumsum(-1)
            found = weight.compress(hits, -1).cumsum(-1)
            curve = _sampled(found / counted.compress(hits, -1).clip(1), found / objects.clip(1))
            curves.append(np.where(objects > 0, curve, np.nan))
        return np.stack(curves, -2)

    def found_per_frame(self, threshold: float) -> np.ndarray:
        """Objects found at IoU 0.5 by detections that reach `threshold`."""
        frames = self.frames[self.hits[0] & (self.scores >= threshold)]
        return np.bincount(frames, minlength=len(self.objects))

    def reported_per_frame(self, threshold: float) -> np.ndarray:
        return np.bincount(self.frames[self.scores >= threshold], minlength=len(self.objects))


def _sampled(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    """The best precision at or beyond each of the 101 recalls, along the last axis."""
    precision = np.concatenate([precision, np.zeros((*recall.shape[:-1], 1))], -1)
    envelope = np.maximum.accumulate(precision[..., ::-1], -1)[..., ::-1]
    reached = np.searchsorted(_RECALL_POINTS, recall, "right")
    # Each hit stands for the recalls that it is the first to reach, and the final 0 for the rest.
    counts = np.diff(reached, prepend=0, append=len(_RECALL_POINTS))
    return envelope.ravel().repeat(counts.ravel()).reshape(*recall.shape[:-1], -1)


def match(
    detections: Sequence[Detections], labels: Sequence[Labels], class_count: int
) -> list[ClassMatches]:
    parts = [
        _matched(detections[at : at + _AT_ONCE], labels[at : at + _AT_ONCE], class_count, at)
        for at in range(0, len(labels), _AT_ONCE)
    ]
    matches = []
    for kind, pieces in enumerate(zip(*parts, strict=True)):
        columns = [np.hstack(each) for each in zip(*pieces, strict=True)]
        order = np.argsort(-columns[0], kind="stable")
        scores, frames, hits, ignored = (column[..., order] for column in columns)
        scores[ignored[0]] = 0
        objects = np.array([(each.classes == kind).sum() for each in labels])
        matches.append(
            ClassMatches(scores, frames, hits, objects, ignored if ignored.any() else None)
        )
    return matches


def _matched(
    detections: Sequence[Detections], labels: Sequence[Labels], class_count: int, first: int
) -> list[tuple[np.ndarray, ...]]:
    """Each class's scores, frames, hits and ignored ones, for frames that count from `first`."""
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes.
        coco = COCOeval(_coco(labels, class_count), _coco(detections, class_count), "bbox")
        coco.params.areaRng, coco.params.maxDets = [[0, np.inf]], [_MOST_PER_CLASS]
        coco.evaluate()
    count, columns = len(labels), list[tuple[np.ndarray, ...]]()
    for kind in range(class_count):
        entries = [e for e in coco.evalImgs[kind * count : (kind + 1) * count] if e]
        scores = np.array([score for e in entries for score in e["dtScores"]], np.float32)
        frames = np.array([e["image_id"] for e in entries for _ in e["dtScores"]], np.int64)
        matched, ignored = (
            np.hstack([np.zeros((IOU_LEVELS, 0)), *(e[key] for e in entries)]) > 0
            for key in ("dtMatches", "dtIgnore")
        )
        columns.append((scores, first + frames, matched & ~ignored, ignored))
    return columns


def _coco(frames: Sequence[Labels | Detections], class_count: int) -> COCO:
    rows: list[dict[str, object]] = []
    parts = [(number, frame, False) for number, frame in enumerate(frames)]
    parts += [(n, x.crowd, True) for n, x in enumerate(frames) if isinstance(x, Labels) and x.crowd]
    for number, frame, is_crowd in parts:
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
                    "iscrowd": int(is_crowd),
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
