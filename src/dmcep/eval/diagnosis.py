"""Where a detector goes wrong: its PR curves, its confusions, and the objects that it lost."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from dmcep.data.sample import Sample
from dmcep.eval.evaluate import Evaluation
from dmcep.runtime.pipeline import Pipeline
from dmcep.vision.boxes import pairwise_iou
from dmcep.vision.pictures import close_ups

MOST_PICTURED = 100
_SAME_OBJECT_IOU = 0.5


def diagnose(evaluation: Evaluation) -> dict[str, Any]:
    """Each class's precision at 101 recalls and IoU 0.5, and the confusion matrix."""
    once = np.ones(len(evaluation.detections))
    curves = {
        name: matches.precision_curves(once)[0].round(3).tolist()
        for name, matches in zip(evaluation.names, evaluation.matches, strict=True)
        if matches.objects.any()
    }
    return {"pr_curves": curves, "confusion": confusion(evaluation).tolist()}


def confusion(evaluation: Evaluation) -> np.ndarray:
    """Labelled class x reported class, at the thresholds. The last row and column are "none"."""
    matrix = np.zeros((len(evaluation.names) + 1,) * 2, int)
    for frame, labels in enumerate(evaluation.labels):
        answers, false_alarms = _answers(evaluation, frame)
        np.add.at(matrix, (labels.classes, answers), 1)
        np.add.at(matrix[-1], false_alarms, 1)
    return matrix


def missed_objects(
    original: Evaluation, result: Evaluation, samples: Sequence[Sample], detector: Pipeline
) -> list[dict[str, Any]]:
    """Every labelled object that `original` reports and `result` does not. The first have JPEGs."""
    missed: list[dict[str, Any]] = []
    for frame, (sample, labels) in enumerate(zip(samples, result.labels, strict=True)):
        before, after = (_answers(each, frame)[0] for each in (original, result))
        for index in np.flatnonzero(
            (before == labels.classes) & (after != labels.classes)
        ).tolist():
            box, pictures = sample.labels(result.names).boxes[index], []
            if len(missed) < MOST_PICTURED:
                pair = sample.read(detector.spec.depth is not None)
                pictures = close_ups(*detector.task.decode(*pair), box)
            missed.append(
                {
                    "image": sample.image.name,
                    "name": result.names[labels.classes[index]],
                    "box": box.astype(float).round(4).tolist(),
                    "original_score": label_score(original, frame, index),
                    "score": label_score(result, frame, index),
                    "threshold": float(result.thresholds[labels.classes[index]]),
                    "reported_as": (*result.names, None)[after[index]],
                    "pictures": [base64.b64encode(each).decode() for each in pictures],
                }
            )
    return missed


def paired(evaluation: Evaluation, frame: int) -> tuple[np.ndarray, np.ndarray]:
    """The index of the detection reported for each label (-1 for none), and of those for none."""
    found, labels = evaluation.detections[frame], evaluation.labels[frame]
    overlap = pairwise_iou(labels.boxes, found.boxes)
    partners = np.full(len(labels.classes), -1)
    free = found.scores >= evaluation.thresholds[found.classes]
    # The right class has the first claim on an object, as it has when recall is counted.
    for allowed in labels.classes[:, None] == found.classes, np.ones(overlap.shape, bool):
        for index in np.flatnonzero(free):
            near = overlap[:, index] * allowed[:, index] * (partners < 0)
            if near.max(initial=0) >= _SAME_OBJECT_IOU:
                partners[near.argmax()], free[index] = index, False
    return partners, np.flatnonzero(free & ~labels.in_crowd(found.boxes, found.classes))


def _answers(evaluation: Evaluation, frame: int) -> tuple[np.ndarray, np.ndarray]:
    """The class reported for each labelled object (-1 for none), and those reported for nothing."""
    partners, unpaired = paired(evaluation, frame)
    classes = evaluation.detections[frame].classes
    return np.append(classes, -1)[partners], classes[unpaired]


def label_score(evaluation: Evaluation, frame: int, index: int) -> float:
    """The best score of a label's own class at its place, also if it is below the threshold."""
    found, labels = evaluation.detections[frame], evaluation.labels[frame]
    near = pairwise_iou(labels.boxes[index, None], found.boxes)[0] >= _SAME_OBJECT_IOU
    return float(found.scores[near & (found.classes == labels.classes[index])].max(initial=0))
