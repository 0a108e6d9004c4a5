"""Scores a detector on a split of a data set."""

from pathlib import Path
from typing import Any

from dmcep.core.log import progress
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import Dataset
from dmcep.eval.evaluate import Evaluation, evaluate
from dmcep.runtime.pipeline import Pipeline
from dmcep.workflows.detector import Detector


def detector_for(dataset: Dataset, model: Path, **options: Any) -> Detector:
    """It reads arrays as this data set's instrument or sensors wrote them."""
    detector = Detector(model, instrument=dataset.instrument, **options)
    detector.spec = dataset.reading(detector.spec)
    return detector


def evaluate_split(detector: Pipeline, dataset: Dataset, split: str) -> Evaluation:
    dataset = dataset.for_classes(detector.names)
    samples = dataset.samples(split)
    frames = ordered_map(lambda sample: dataset.load(sample, detector.spec), samples)
    return evaluate(detector, progress(frames, f"Evaluating on {split}", len(samples)))
