"""A detector's work as jobs that can be timed."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dmcep.core.parallel import batched
from dmcep.data.sample import Sample
from dmcep.runtime.pipeline import Pipeline
from dmcep.tasks.tiles import Tiled
from dmcep.vision.preprocess import Feed, Pair, to_feed

TIMED_FRAMES = 8
Job = Callable[[], object]


def stage_jobs(detector: Pipeline, samples: Sequence[Sample]) -> dict[str, Job]:
    """Each takes one frame, and goes round the samples."""

    def decode(sample: Sample) -> Pair:
        return sample.read(detector.spec.depth is not None)

    def preprocess(pair: Pair) -> Feed:
        """Of a tiled picture, one tile."""
        cut = detector.task.only(samples[0].rail).cut(*pair)
        return to_feed([cut.first() if isinstance(cut, Tiled) else cut])

    pairs = [decode(sample) for sample in samples]
    feeds = [preprocess(pair) for pair in pairs]
    return {
        "decode": _cycling(decode, samples),
        "preprocess": _cycling(preprocess, pairs),
        "network": _cycling(detector.backend, feeds),
        "postprocess": _cycling(detector.finish, [detector.backend(feed) for feed in feeds]),
        "end_to_end": _cycling(lambda pair: detector(*pair), pairs),
    }


def batch_job(detector: Pipeline, sample: Sample, size: int) -> Job:
    """The network on `size` frames, in as few calls as the backend allows."""
    frames = [sample.frame(detector.spec)] * size
    feeds = [to_feed(part) for part in batched(frames, detector.backend.batch)]
    return lambda: [detector.backend(feed) for feed in feeds]


def _cycling(work: Callable[[Any], object], inputs: Iterable[object]) -> Job:
    endless = itertools.cycle(inputs)
    return lambda: work(next(endless))
