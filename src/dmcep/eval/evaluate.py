"""The one evaluator. It takes any detector."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.eval.matching import ClassMatches, match
from dmcep.runtime.pipeline import Pipeline
from dmcep.tasks.tiles import Tiled, detect_each
from dmcep.vision.boxes import Labels
from dmcep.vision.detections import Detections
from dmcep.vision.preprocess import Frame

SCORE_FLOOR = 0.001
"""AP is drawn from all detections down to this score."""


@dataclass(frozen=True)
class Scores:
    """Precision, recall and F1 are at IoU 0.5 and at the thresholds in use."""

    map50: float
    map50_95: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Evaluation:
    names: tuple[str, ...]
    thresholds: np.ndarray
    matches: list[ClassMatches]
    detections: list[Detections]
    labels: list[Labels]

    @cached_property
    def classes(self) -> dict[str, Scores]:
        """The scores of each class that has labelled objects."""
        rows = zip(self.names, self.matches, self.thresholds, strict=True)
        return {name: _scores(matches, at) for name, matches, at in rows if matches.objects.any()}

    @cached_property
    def overall(self) -> Scores:
        return Scores(*np.mean([astuple(each) for each in self.classes.values()], 0).tolist())

    def to_json(self) -> dict[str, Any]:
        unmeasured = dict.fromkeys(asdict(self.overall))
        classes = {
            name: {
                **(asdict(self.classes[name]) if name in self.classes else unmeasured),
                "images": int((matches.objects > 0).sum()),
                "objects": int(matches.objects.sum()),
                "threshold": round(float(threshold), 6),
            }
            for name, matches, threshold in zip(
                self.names, self.matches, self.thresholds, strict=True
            )
        }
        return {**asdict(self.overall), "images": len(self.detections), "classes": classes}

    @property
    def crowd_regions(self) -> int:
        return _crowd_regions(self.labels)


def evaluate(detector: Pipeline, frames: Iterable[tuple[Frame | Tiled, Labels]]) -> Evaluation:
    """Score `detector` on prepared frames, whose labels are in the network's pixels."""
    return scored(detector, list(answers(detector, frames)))


def answers(
    detector: Pipeline, frames: Iterable[tuple[Frame | Tiled, Labels]]
) -> Iterator[tuple[Detections, Labels]]:
    def answer(batch: list[tuple[Frame | Tiled, Labels]]) -> list[tuple[Detections, Labels]]:
        found = detect_each(detector, [frame for frame, _ in batch], SCORE_FLOOR)
        return [_in_thousandths(each, *sample) for each, sample in zip(found, batch, strict=True)]

    return detector.in_lanes(answer, frames)


def check_scorable(labels: list[Labels], split: str) -> None:
    if not any(len(truth.classes) for truth in labels):
        crowd = _crowd_regions(labels)
        remedy = f"All {crowd} boxes have `iscrowd`. Set it to 0 on single objects."
        raise DmcepError(
            f"{split} has no labelled object, so it gives no score. "
            + (remedy if crowd else "Add labels.")
        )


def scored(detector: Pipeline, given: list[tuple[Detections, Labels]]) -> Evaluation:
    detections, labels = [found for found, _ in given], [truth for _, truth in given]
    check_scorable(labels, "The split")
    matches = match(detections, labels, len(detector.names))
    return Evaluation(detector.names, detector.thresholds, matches, detections, labels)


def _crowd_regions(labels: list[Labels]) -> int:
    return sum(len(truth.crowd.classes) for truth in labels if truth.crowd)


def _in_thousandths(
    found: Detections, frame: Frame | Tiled, truth: Labels
) -> tuple[Detections, Labels]:
    """Of the frame, so that models of any input size and border compare."""
    truth = truth.mapped(lambda boxes: 1000 * frame.to_fractions(boxes))
    return replace(found, boxes=1000 * frame.to_fractions(found.boxes)), truth


def _scores(matches: ClassMatches, threshold: float) -> Scores:
    ap = matches.average_precision(np.ones(len(matches.objects)))
    found, objects = int(matches.found_per_frame(threshold).sum()), int(matches.objects.sum())
    reported = int((matches.scores >= threshold).sum())
    precision, f1 = found / max(reported, 1), 2 * found / (reported + objects)
    return Scores(float(ap[0]), float(ap.mean()), precision, found / objects, f1)
