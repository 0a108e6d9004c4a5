"""The page of `eval --html`."""

import base64
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from dmcep.core.log import progress
from dmcep.core.parallel import ordered_map
from dmcep.core.table import Table
from dmcep.data.dataset import Dataset
from dmcep.data.sample import Sample
from dmcep.data.synth.track import NAMES
from dmcep.eval.diagnosis import MOST_PICTURED
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.mistakes import Mistake, find_mistakes
from dmcep.reports.page import render
from dmcep.tasks import task_of
from dmcep.vision.pictures import close_ups
from dmcep.vision.spec import InputSpec

_LABEL_BGR, _DETECTION_BGR = (255, 255, 255), (255, 0, 255)
"""Neither is among the colours of depth."""
_KINDS = {
    "missed": "Labelled objects with no detection. The lowest scores come first.",
    "wrong class": "The model found the object, and gave it another class.",
    "badly placed": "The class is right, but the boxes overlap by less than IoU 0.5.",
    "false": "Detections that belong to no label. The highest scores come first.",
}
_DOUBTED = "labels that look wrong"
_SECTIONS = _KINDS | {
    _DOUBTED: "Here the label may be at fault. Look at each one before you change it: the model "
    "can be confident and wrong. They still count as mistakes."
}


def mistakes_html(
    evaluation: Evaluation, dataset: Dataset, split: str, spec: InputSpec, scores: Table
) -> str:
    samples, mistakes = dataset.samples(split), find_mistakes(evaluation, NAMES[:1])
    groups = {kind: [x for x in mistakes if x.kind == kind] for kind in _KINDS}
    groups[_DOUBTED] = [x for x in mistakes if x.doubt]
    shown = {title: group[:MOST_PICTURED] for title, group in groups.items()}
    pictures = _pictures((x for group in shown.values() for x in group), samples, dataset, spec)
    sections = [
        {
            "title": title,
            "text": text,
            "count": len(groups[title]),
            "cards": [(x, _file(samples[x.frame], dataset), pictures[x]) for x in shown[title]],
        }
        for title, text in _SECTIONS.items()
    ]
    return render("mistakes.html", sections=sections, by_class=_by_class(mistakes), scores=scores)


def _by_class(mistakes: list[Mistake]) -> Table:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for each in mistakes:
        if each.kind in _KINDS and (box := each.label or each.detection):
            counts[box.name][each.kind] += 1
    names = sorted(counts, key=lambda name: -counts[name].total())
    rows = [(name, *(str(counts[name][kind]) for kind in _KINDS)) for name in names]
    return Table("Mistakes by class", ("class", *_KINDS), rows)


def _file(sample: Sample, dataset: Dataset) -> str:
    home = dataset.source if dataset.source.is_dir() else dataset.source.parent
    return str(sample.image.relative_to(home) if home in sample.image.parents else sample.image)


def _pictures(
    mistakes: Iterable[Mistake], samples: list[Sample], dataset: Dataset, spec: InputSpec
) -> dict[Mistake, list[str]]:
    """Each one's close-ups, as JPEGs in base64. Each frame is read once."""
    task, by_frame = task_of(dataset.reading(spec)), defaultdict(set)
    for each in mistakes:
        by_frame[each.frame].add(each)

    def of_frame(frame: int) -> dict[Mistake, list[str]]:
        sample = samples[frame]
        image, depth = task.decode(*sample.read(spec.depth is not None))
        if sample.rail:  # Its boxes refer to a part of the file.
            image = task.picture(sample.frame(task.spec).image)
        return {each: _drawn(each, image, depth) for each in by_frame[frame]}

    done = progress(ordered_map(of_frame, by_frame), "Drawing the mistakes", len(by_frame))
    return {mistake: pictures for frame in done for mistake, pictures in frame.items()}


def _drawn(mistake: Mistake, image: np.ndarray, depth: np.ndarray | None) -> list[str]:
    boxes = (mistake.label, _LABEL_BGR), (mistake.detection, _DETECTION_BGR)
    outlines = [(box.corners, colour) for box, colour in boxes if box]
    corners = np.reshape([corners for corners, _ in outlines], (-1, 2))
    around = np.concatenate([corners.min(0), corners.max(0)])
    return [base64.b64encode(x).decode() for x in close_ups(image, depth, around, outlines)]
