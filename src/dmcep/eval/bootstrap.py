"""Measures what one model loses against another, by a paired bootstrap over frames."""

from collections.abc import Sequence

import numpy as np

from dmcep.eval.evaluate import Evaluation
from dmcep.eval.losses import ClassDrop, Comparison, Drop, Losses
from dmcep.vision.boxes import pairwise_iou

OVERALL = ("map50_95", "map50", "precision", "recall")
_RESAMPLES = 200
_CONFIDENT = 0.5
_LEAST_WORKLOAD = 20
"""False alarms count against at least so many objects, or one would be a flood in a rare class."""


def compare(original: Evaluation, result: Evaluation) -> Comparison:
    confident, lost = _confident_lost(original, result)
    return Comparison(**vars(losses(original, result)), confident=confident, confident_lost=lost)


def losses(original: Evaluation, result: Evaluation) -> Losses:
    """This needs only the two models' matches and thresholds."""
    repeats = _resampled(len(original.matches[0].objects), np.random.default_rng(0))
    present = np.flatnonzero(objects := _objects(original)).tolist()
    tables = 100 * np.array([_table(each, present, repeats) for each in (original, result)])
    ap, ap50, _, recall = tables.swapaxes(0, 1)
    alarms = np.array([_false_alarms(each) for each in (original, result)]) @ repeats.T
    added = [_added(alarms[:, index], count) for index, count in enumerate(objects)]
    classes = {}
    for row, index in enumerate(present):
        count = objects[index]
        lost = _drop(ap[:, row], count), _drop(recall[:, row], count)
        classes[original.names[index]] = ClassDrop(count, *lost, added[index])
    return Losses(
        _drop(_over_classes(ap), sum(objects)),
        _drop(_over_classes(ap50), sum(objects)),
        _drop(_over_classes(recall), sum(objects)),
        _added(alarms.sum(1), sum(objects)),
        classes,
        {name: x for name, x in zip(original.names, added, strict=True) if name not in classes},
    )


def compare_runs(first: Sequence[Evaluation], second: Sequence[Evaluation]) -> dict[str, Drop]:
    """What one recipe loses against another, with both the frames and the runs resampled."""
    rng, objects = np.random.default_rng(0), _objects(first[0])
    repeats, present = _resampled(len(first[0].detections), rng), np.flatnonzero(objects).tolist()

    def mean(runs: Sequence[Evaluation]) -> np.ndarray:
        tables = np.array([_over_classes(_table(each, present, repeats)) for each in runs])
        return (tables * _resampled(len(runs), rng).T[:, None]).mean(0)

    both = 100 * np.stack([mean(first), mean(second)], 1)
    return {name: _drop(each, sum(objects)) for name, each in zip(OVERALL, both, strict=True)}


def _resampled(count: int, rng: np.random.Generator) -> np.ndarray:
    """How often each item counts in each resample. Row 0 is the set as it is."""
    return np.vstack(
        [np.ones(count), rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)]
    )


def _objects(evaluation: Evaluation) -> list[int]:
    return [int(each.objects.sum()) for each in evaluation.matches]


def _false_alarms(evaluation: Evaluation) -> list[np.ndarray]:
    """Classes x frames."""
    pairs = zip(evaluation.matches, evaluation.thresholds, strict=True)
    return [each.reported_per_frame(at) - each.found_per_frame(at) for each, at in pairs]


def _over_classes(table: np.ndarray) -> np.ndarray:
    return np.nansum(table, -2) / np.isfinite(table).sum(-2).clip(1)


def _table(evaluation: Evaluation, classes: list[int], repeats: np.ndarray) -> np.ndarray:
    """`OVERALL` x classes x resamples. NaN where a resample holds none of the class."""
    table = np.empty((4, len(classes), len(repeats)))
    for row, index in enumerate(classes):
        matches, threshold = evaluation.matches[index], evaluation.thresholds[index]
        ap = matches.average_precision(repeats)
        found, objects = repeats @ matches.found_per_frame(threshold), repeats @ matches.objects
        precision = found / (repeats @ matches.reported_per_frame(threshold)).clip(1)
        figures = ap.mean(1), ap[:, 0], precision, found / objects.clip(1)
        table[:, row] = np.where(objects > 0, figures, np.nan)
    return table


def _added(counts: np.ndarray, objects: int) -> Drop:
    """False alarms, as a share of all that the crew had to look at before."""
    workload = max(objects + counts[0, 0], _LEAST_WORKLOAD)
    return _drop(counts, workload, -100 / workload)


def _drop(figures: np.ndarray, objects: int, points_each: float = 1) -> Drop:
    """From the two models' figures in each resample."""
    lost = (figures[0] - figures[1]) * points_each + 0.0  # The sum turns -0.0 into 0.0.
    low, high = np.nanpercentile(lost[1:], (2.5, 97.5))
    # Frames that all agree give the bootstrap no spread. This is Agresti and Min's interval for
    # paired proportions in that case, and no interval is narrower.
    least = 196 / (objects + 2)
    interval = float(min(low, lost[0] - least)), float(max(high, lost[0] + least))
    return Drop(float(lost[0]), float(np.nanstd(lost[1:])), interval, *figures[:, 0].tolist())


def _confident_lost(original: Evaluation, result: Evaluation) -> tuple[int, int]:
    total = lost = 0
    for before, after in zip(original.detections, result.detections, strict=True):
        sure = before.scores >= _CONFIDENT
        reported = after.scores >= result.thresholds[after.classes]
        same = pairwise_iou(before.boxes[sure], after.boxes[reported]) >= 0.5
        same &= before.classes[sure, None] == after.classes[reported]
        total, lost = total + int(sure.sum()), lost + int((~same.any(1)).sum())
    return total, lost
