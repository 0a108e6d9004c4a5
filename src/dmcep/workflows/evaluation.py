"""Scores a detector on a split of a data set."""

from dmcep.benchmarks.evaluate import Evaluation, evaluate
from dmcep.core.parallel import ordered_map
from dmcep.core.progress import progress
from dmcep.data.dataset import Dataset
from dmcep.runtime.pipeline import Pipeline


def evaluate_split(detector: Pipeline, dataset: Dataset, split: str) -> Evaluation:
    dataset = dataset.for_classes(detector.names)
    samples = dataset.samples(split)
    frames = ordered_map(lambda sample: dataset.load(sample, detector.spec), samples)
    return evaluate(detector, progress(frames, f"Evaluating on {split}", len(samples)))
