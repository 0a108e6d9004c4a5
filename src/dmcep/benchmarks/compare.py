"""What one model loses against another on the same frames, and how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from dmcep.benchmarks.evaluate import Evaluation
from dmcep.core.boxes import pairwise_iou

OVERALL = ("map50_95", "map50", "precision", "recall")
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
    repeats = _resampled(len(original.detections), np.random.default_rng(0))
    present = _present(original)
    lost = 100 * (_table(original, present, repeats) - _table(result, present, repeats))
    ap, _, _, recall = lost
    classes = {
        original.names[index]: ClassDrop(
            int(original.matches[index].objects.sum()), _drop(ap[row]), _drop(recall[row])
        )
        for row, index in enumerate(present)
    }
    return Comparison(_drop(_over_classes(ap)), classes, *_confident_lost(original, result))


def compare_runs(first: Sequence[Evaluation], second: Sequence[Evaluation]) -> dict[str, Drop]:
    """What one recipe loses against another, with both the frames and the runs resampled."""
    rng = np.random.default_rng(0)
    repeats, present = _resampled(len(first[0].detections), rng), _present(first[0])

    def mean(runs: Sequence[Evaluation]) -> np.ndarray:
        tables = np.array([_over_classes(_table(each, present, repeats)) for each in runs])
        return (tables * _resampled(len(runs), rng).T[:, None]).mean(0)

    return dict(zip(OVERALL, map(_drop, 100 * (mean(first) - mean(second))), strict=True))


def _resampled(count: int, rng: np.random.Generator) -> np.ndarray:
    """How often each item counts in each resample. Row 0 is the set as it is."""
    return np.vstack(
        [np.ones(count), rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)]
    )


def _present(evaluation: Evaluation) -> list[int]:
    return [index for index, each in enumerate(evaluation.matches) if each.objects.any()]


def _over_classes(table: np.ndarray) -> np.ndarray:
    return np.nansum(table, -2) / np.isfinite(table).sum(-2).clip(1)


def _table(evaluation: Evaluation, classes: list[int], repeats: np.ndarray) -> np.ndarray:
    """`OVERALL` x classes x resamples. NaN where a resample holds none of the class."""
    table = np.empty((4, len(classes), len(repeats)))
    for row, index in enumerate(classes):
        matches, threshold = evaluation.matches[index], evaluation.thresholds[index]
        ap = np.array([matches.average_precision(each) for each in repeats])
        found, objects = repeats @ matches.found_per_frame(threshold), repeats @ matches.objects
        precision = found / (repeats @ matches.reported_per_frame(threshold)).clip(1)
        figures = ap.mean(1), ap[:, 0], precision, found / objects.clip(1)
        table[:, row] = np.where(objects > 0, figures, np.nan)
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
