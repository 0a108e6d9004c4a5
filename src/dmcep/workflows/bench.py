"""Times detectors in turns, stage by stage, beside their accuracy."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from dmcep.benchmarks.timing import cpu_description, time_interleaved
from dmcep.core.errors import DmcepError
from dmcep.core.preprocess import prepare, to_feed
from dmcep.data.dataset import Dataset, Sample
from dmcep.runtime.loading import SIMULATED
from dmcep.runtime.pipeline import Pipeline
from dmcep.workflows.evaluation import evaluate_split

_FRAMES = 8


def bench(
    detectors: Sequence[tuple[str, Pipeline]], dataset: Dataset, split: str, seconds: float
) -> dict[str, Any]:
    """`end_to_end` starts from full-size arrays. Decoding their files is timed apart."""
    if any(detector.backend.name == SIMULATED for _, detector in detectors):
        raise DmcepError(f"{SIMULATED} says nothing about speed. Use `dmcep eval` with it.")
    accuracy = [evaluate_split(detector, dataset, split).overall for _, detector in detectors]
    samples = dataset.samples(split)[:_FRAMES]
    jobs = {
        (index, stage): job
        for index, (_, detector) in enumerate(detectors)
        for stage, job in _stages(detector, samples).items()
    }
    timed = time_interleaved(jobs, seconds)
    models = [
        {
            "model": name,
            "backend": detector.backend.name,
            **asdict(accuracy[index]),
            "network_fps": 1000 / timed[index, "network"].p50_ms,
            "end_to_end_fps": 1000 / timed[index, "end_to_end"].p50_ms,
            "stages": {
                stage: asdict(each) for (owner, stage), each in timed.items() if owner == index
            },
        }
        for index, (name, detector) in enumerate(detectors)
    ]
    height, width = samples[0].read(with_depth=False)[0].shape[:2]
    return {
        "hardware": cpu_description(),
        "split": split,
        "synthetic": dataset.synthetic,
        "frame_size": [width, height],
        "models": models,
    }


def _stages(detector: Pipeline, samples: Sequence[Sample]) -> dict[str, Callable[[], object]]:
    def cycling(work: Callable[[Any], object], inputs: Iterable[object]) -> Callable[[], object]:
        endless = itertools.cycle(inputs)
        return lambda: work(next(endless))

    def decode(sample: Sample) -> Any:
        return sample.read(detector.spec.depth is not None)

    def preprocess(pair: Any) -> Any:
        return to_feed([prepare(detector.spec, *pair)])

    pairs = [decode(sample) for sample in samples]
    feeds = [preprocess(pair) for pair in pairs]
    return {
        "decode": cycling(decode, samples),
        "preprocess": cycling(preprocess, pairs),
        "network": cycling(detector.backend, feeds),
        "postprocess": cycling(detector.finish, [detector.backend(feed) for feed in feeds]),
        "end_to_end": cycling(lambda pair: detector(*pair), pairs),
    }
