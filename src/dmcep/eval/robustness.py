"""A detector's accuracy on degraded copies of a split's frames."""

from collections.abc import Sequence

import numpy as np

from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import Evaluation, evaluate
from dmcep.runtime.pipeline import Pipeline
from dmcep.tasks.base import Degradation


def evaluate_degraded(
    detector: Pipeline, frames: FrameSet, conditions: Sequence[Degradation], count: int
) -> dict[str, Evaluation]:
    """By condition, on up to `count` frames. Every detector meets the very same damage."""
    labelled = [index for index, labels in enumerate(frames.labels) if len(labels.classes)]
    chosen = np.random.default_rng(0).permutation(labelled)[:count].tolist()
    results = {}
    for condition in conditions:
        samples = enumerate(frames.pick(chosen))
        damaged = ((condition(x, np.random.default_rng(n)), labels) for n, (x, labels) in samples)
        results[condition.__name__] = evaluate(detector, damaged)
    return results
