"""Labels frames with another detector, whatever its architecture and its preprocessing."""

from dataclasses import replace

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.log import log, progress
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import Dataset
from dmcep.data.labels import NamedBoxes
from dmcep.data.sample import Sample
from dmcep.runtime.pipeline import Pipeline
from dmcep.tasks.tiles import detect_each
from dmcep.vision.boxes import pairwise_iou

_MIN_SCORE = 0.3
"""Thresholds ship low, since a miss costs more than a false alarm. A wrong label costs as much."""
_SAME_OBJECT_IOU = 0.7


def taught_samples(dataset: Dataset, teacher: Pipeline) -> list[Sample]:
    """The training frames and the unlabelled ones. Each without a label file gets the teacher's."""
    if "train" not in dataset.splits:
        raise DmcepError(f"{dataset.source} has no `train` split. Add one, with or without labels.")
    held_out = {
        x.image for name in dataset.splits.keys() - {"train"} for x in dataset.splits[name]()
    }
    train = dataset.splits["train"]()
    known = held_out | {sample.image for sample in train}
    samples = [*train, *(sample for sample in dataset.unlabelled() if sample.image not in known)]
    if not (count := sum(sample.label is None for sample in samples)):
        raise DmcepError(
            f"Every training frame of {dataset.source} has a label file, so the teacher has "
            "nothing to add. Name a folder of more frames under `unlabelled`."
        )
    log.info("The teacher labels %d of %d frames, on %s", count, len(samples), teacher.backend.name)

    def taught(sample: Sample) -> Sample:
        if sample.label is not None:
            return sample
        frame = dataset.load(sample, teacher.spec)[0]
        (found,) = detect_each(teacher, [frame])
        # Of several classes for one object, only the highest-confidence one becomes a label.
        beaten = np.triu(pairwise_iou(found.boxes, found.boxes) > _SAME_OBJECT_IOU, 1).any(0)
        sized = (found.boxes[:, 2:] > found.boxes[:, :2]).all(1)
        kept = ~beaten & sized & (found.scores >= _MIN_SCORE)
        rows = zip(found.classes[kept], frame.to_fractions(found.boxes[kept]).tolist(), strict=True)
        boxes = tuple((teacher.names[kind], *box) for kind, box in rows)
        return replace(sample, label=NamedBoxes(sample.image, boxes))

    return list(progress(ordered_map(taught, samples), "Labelling", len(samples)))
