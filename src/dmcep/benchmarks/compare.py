"""What one model loses against another on the same frames, and how sure that is."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from dmcep.benchmarks.evaluate import Evaluation
from dmcep.core.boxes import pairwise_iou

_RESAMPLES = 200
_CONFIDENT = 0.5


@dataclass(frozen=True)
class Drop:
    """A loss in points, with its standard error by a paired bootstrap over frames."""

    points: float
    error: float
    interval95: tuple[float, float]

    def exceeds(self, bound: float, among: int = 1) -> bool:
        """Over `bound`, and too large to be chance at 5%, when it is one of `among` tests."""
        return self.points > max(bound, NormalDist().inv_cdf(1 - 0.05 / among) * self.error)


@dataclass(frozen=True)
class ClassDrop:
    objects: int
    ap: Drop
    recall: Drop


@dataclass(frozen=True)
class Comparison:
    map50_95: Drop
    classes: dict[str, ClassDrop]
    confident: int
    """The original's detections that score at least 0.5."""
    confident_lost: int
    """Those that the other model does not report. This needs no labels."""


def compare(original: Evaluation, result: Evaluation) -> Comparison:
    count = len(original.detections)
    resampled = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    repeats = np.vstack([np.ones(count), resampled])  # Row 0 is the set as it is.
    present = [index for index, each in enumerate(original.matches) if each.objects.any()]
    ap, recall = 100 * (_table(original, present, repeats) - _table(result, present, repeats))
    classes = {
        original.names[index]: ClassDrop(
            int(original.matches[index].objects.sum()), _drop(ap[row]), _drop(recall[row])
        )
        for row, index in enumerate(present)
    }
    mean = np.nansum(ap, 0) / np.isfinite(ap).sum(0).clip(1)
    return Comparison(_drop(mean), classes, *_confident_lost(original, result))


def _table(evaluation: Evaluation, classes: list[int], repeats: np.ndarray) -> np.ndarray:
    """AP and recall x classes x resamples. NaN where a resample holds none of the class."""
    table = np.full((2, len(classes), len(repeats)), np.nan)
    for row, index in enumerate(classes):
        matches = evaluation.matches[index]
        table[0, row] = [matches.average_precision(each).mean() for each in repeats]
        found, objects = matches.found_per_frame(evaluation.thresholds[index]), matches.objects
        np.divide(repeats @ found, repeats @ objects, table[1, row], where=repeats @ objects > 0)
    return table


def _drop(samples: np.ndarray) -> Drop:
    low, high = np.nanpercentile(samples[1:], (2.5, 97.5)).tolist()
    return Drop(float(samples[0]), float(np.nanstd(samples[1:])), (low, high))


def _confident_lost(original: Evaluation, result: Evaluation) -> tuple[int, int]:
    total = lost = 0
    for before, after in zip(original.detections, result.detections, strict=True):
        sure = before.scores >= _CONFIDENT
        reported = after.scores >= result.thresholds[after.classes]
        same = pairwise_iou(before.boxes[sure], after.boxes[reported]) >= 0.5
        same &= before.classes[sure, None] == after.classes[reported]
        total, lost = total + int(sure.sum()), lost + int((~same.any(1)).sum())
    return total, lost
