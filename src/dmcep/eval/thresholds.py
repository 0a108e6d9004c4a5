"""Chooses each class's confidence threshold."""

from dataclasses import replace

import numpy as np

from dmcep.eval.evaluate import Evaluation
from dmcep.eval.matching import ClassMatches
from dmcep.runtime.pipeline import DEFAULT_THRESHOLD

_CANDIDATES = np.arange(5, 51) / 100
_LEAST_OBJECTS = 20
_AS_GOOD = 0.02


def with_chosen_thresholds(evaluation: Evaluation) -> Evaluation:
    """The same detections, judged at thresholds that weigh a miss four times a false alarm (F2).

    A class with too few objects to choose on takes the threshold of all classes together.
    """
    matches = evaluation.matches
    chosen = [_threshold([each] if _enough([each]) else matches) for each in matches]
    return replace(evaluation, thresholds=np.array(chosen, np.float32))


def _enough(classes: list[ClassMatches]) -> bool:
    return sum(each.objects.sum() for each in classes) >= _LEAST_OBJECTS


def _threshold(classes: list[ClassMatches]) -> float:
    if not _enough(classes):
        return DEFAULT_THRESHOLD
    passing = np.concatenate([each.scores for each in classes]) >= _CANDIDATES[:, None]
    found = (passing & np.concatenate([each.hits[0] for each in classes])).sum(1)
    f2 = 5 * found / (4 * sum(each.objects.sum() for each in classes) + passing.sum(1))
    # The very best value sits just under some object's score, and would miss the next such one.
    good = _CANDIDATES[f2 >= f2.max() - _AS_GOOD]
    return float(good[len(good) // 3])
