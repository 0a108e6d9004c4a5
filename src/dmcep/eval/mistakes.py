"""A detector's mistakes at its thresholds, by kind, and the labels that they cast doubt on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dmcep.eval.diagnosis import label_score, paired
from dmcep.eval.evaluate import Evaluation
from dmcep.vision.boxes import area, pairwise_iou, pairwise_overlap

Kind = Literal["missed", "wrong class", "badly placed", "false", "duplicate label"]
_NEAR_IOU, _INSIDE, _DUPLICATE_IOU = 0.1, 0.7, 0.9
_LEAST_CONFIDENT, _NO_TRACE, _RELIABLE_RECALL = 0.5, 0.01, 0.9


@dataclass(frozen=True)
class Box:
    name: str
    corners: np.ndarray
    """In fractions of the frame."""
    score: float
    """For a label, the best score of its class at its place."""


@dataclass(frozen=True, eq=False)
class Mistake:
    kind: Kind
    frame: int
    label: Box | None
    detection: Box | None
    iou: float = 0.0
    doubt: str = ""
    """Why the label may be at fault, and not the model."""

    @property
    def severity(self) -> float:
        """How far the model was from the right answer."""
        if self.kind == "badly placed":
            return 1 - self.iou
        wrong, right = (box.score if box else 0 for box in (self.detection, self.label))
        return wrong - right


def find_mistakes(evaluation: Evaluation, sound: Sequence[str] = ()) -> list[Mistake]:
    """Worst first. Those that concern only `sound` classes come after all that concern a defect."""

    def order(mistake: Mistake) -> tuple[bool, bool, float]:
        label, detection = (not x or x.name in sound for x in (mistake.label, mistake.detection))
        return label and detection, label, -mistake.severity

    confident = {
        name: max(float(np.median(right)), _LEAST_CONFIDENT)
        for name, matches in zip(evaluation.names, evaluation.matches, strict=True)
        if (right := matches.scores[matches.hits[0]]).size
    }
    frames = range(len(evaluation.labels))
    return sorted((x for i in frames for x in _in_frame(evaluation, i, confident)), key=order)


def _in_frame(evaluation: Evaluation, frame: int, confident: dict[str, float]) -> Iterator[Mistake]:
    """`confident` is, by class, a score that half of the model's right answers reach."""
    found, labels, names = evaluation.detections[frame], evaluation.labels[frame], evaluation.names
    partners, unpaired = _paired_loosely(evaluation, frame)
    iou = pairwise_iou(labels.boxes, found.boxes)
    twins = np.triu(pairwise_iou(labels.boxes, labels.boxes) >= _DUPLICATE_IOU, 1)

    def label(index: int) -> Box:
        score = label_score(evaluation, frame, index)
        return Box(names[labels.classes[index]], labels.boxes[index] / 1000, score)

    def detection(index: int) -> Box:
        score = float(found.scores[index])
        return Box(names[found.classes[index]], found.boxes[index] / 1000, score)

    def is_confident(box: Box) -> bool:
        return box.score >= confident.get(box.name, np.inf)

    for first, second in np.argwhere(twins).tolist():
        doubt = f"The same box is also labelled {names[labels.classes[second]]}."
        yield Mistake("duplicate label", frame, label(first), None, doubt=doubt)
    for index, partner in enumerate(partners.tolist()):
        own = label(index)
        if partner < 0:
            seen = found.scores[iou[index] >= _NEAR_IOU].max(initial=0) >= _NO_TRACE
            unseen = not seen and evaluation.classes[own.name].recall >= _RELIABLE_RECALL
            doubt = "The model seldom misses this class, and sees nothing at all here." * unseen
            yield Mistake("missed", frame, own, None, doubt=doubt)
            continue
        other, overlap = detection(partner), float(iou[index, partner])
        if other.name != own.name:
            doubt = "The model is confident of another class." * is_confident(other)
            yield Mistake("wrong class", frame, own, other, overlap, doubt)
        elif overlap < 0.5:
            doubt = "The model is confident of another box." * is_confident(other)
            yield Mistake("badly placed", frame, own, other, overlap, doubt)
    for index in unpaired:
        other = detection(index)
        # Objects that the frame's edge cuts are often left without a label on purpose.
        whole = bool(other.corners.min() > 0.005 and other.corners.max() < 0.995)
        bare = bool(iou[:, index].max(initial=0) < _NEAR_IOU)
        doubt = "The model is confident, and there is no label." * (
            whole and bare and is_confident(other)
        )
        yield Mistake("false", frame, None, other, doubt=doubt)


def _paired_loosely(evaluation: Evaluation, frame: int) -> tuple[np.ndarray, list[int]]:
    """As `paired`, and then what is left over of one object is joined, so it counts only once."""
    found, labels = evaluation.detections[frame], evaluation.labels[frame]
    partners, rest = paired(evaluation, frame)
    iou, unpaired = pairwise_iou(labels.boxes, found.boxes), rest.tolist()
    shifted = (iou >= _NEAR_IOU) & (labels.classes[:, None] == found.classes)
    # A defect's box is around one part, and a sound fastener's around the whole.
    smaller = np.minimum(area(labels.boxes)[:, None], area(found.boxes))
    nested = pairwise_overlap(labels.boxes, found.boxes) > _INSIDE * smaller
    for allowed in shifted, nested:
        for index in unpaired.copy():
            near = iou[:, index] * allowed[:, index] * (partners < 0)
            if near.any():
                partners[near.argmax()] = index
                unpaired.remove(index)
    return partners, unpaired
