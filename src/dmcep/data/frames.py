"""A split decoded once, at the network's size."""

import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from dmcep.core.boxes import Labels
from dmcep.core.parallel import ordered_map
from dmcep.core.preprocess import Frame
from dmcep.core.progress import progress
from dmcep.core.spec import InputSpec
from dmcep.data.dataset import Dataset


class FrameSet:
    """Labelled frames, kept in a temporary file so that the set may be larger than memory."""

    def __init__(self, dataset: Dataset, split: str, spec: InputSpec) -> None:
        self.samples = samples = dataset.samples(split)
        self.spec, self.class_count = spec, len(dataset.names)
        shape = (len(samples), spec.height, spec.width)
        self._images = _scratch((*shape, spec.channels), np.uint8)
        self._depths = _scratch(shape, np.float32) if spec.depth else None
        self.labels: list[Labels] = []
        loaded = ordered_map(lambda sample: dataset.load(sample, spec), samples)
        for index, (frame, labels) in enumerate(progress(loaded, f"Reading {split}", len(samples))):
            self._images[index] = frame.image
            if self._depths is not None:
                self._depths[index] = frame.depth
            self.labels.append(labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[Frame, Labels]]:
        return iter(self.pick(range(len(self))))

    def frame(self, index: int) -> Frame:
        return Frame(self._images[index], None if self._depths is None else self._depths[index])

    def pick(self, indices: Sequence[int]) -> list[tuple[Frame, Labels]]:
        return [(self.frame(index), self.labels[index]) for index in indices]

    def balanced(self, count: int) -> list[Frame]:
        """Up to `count` frames, each picked to show the class that has been seen least."""
        order = np.random.default_rng(0).permutation(len(self))
        held = np.array(
            [np.bincount(self.labels[i].classes, None, self.class_count) for i in order]
        )
        seen, free = np.zeros(self.class_count), np.ones(len(self), bool)
        for _ in range(min(count, len(self))):
            rarest = np.where(held[free].any(0), seen, np.inf).argmin()
            pick = np.argmax(free * (1 + (held[:, rarest] > 0)))
            free[pick] = False
            seen += held[pick]
        return [self.frame(index) for index in order[~free]]


def _scratch(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
