"""A split decoded once, at the network's size."""

import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from dmcep.core.log import progress
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import Dataset
from dmcep.data.sample import Sample
from dmcep.vision.boxes import Labels
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import InputSpec


class FrameSet:
    """Labelled frames, kept in a temporary file so that memory does not grow with the set.

    Where the model takes a picture in tiles, each tile is a frame.
    """

    def __init__(self, dataset: Dataset, split: str, spec: InputSpec) -> None:
        samples = dataset.samples(split)
        self.samples: list[Sample] = []
        self.spec, self.class_count = spec, len(dataset.names)
        self._source, self._resized = (dataset, split), dict[tuple[int, int], FrameSet]()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.labels: list[Labels] = []
        self._windows = []
        loaded = ordered_map(lambda sample: dataset.frames(sample, spec), samples)
        loaded = progress(loaded, f"Reading {split}", len(samples))
        for sample, frame, labels in itertools.chain.from_iterable(loaded):
            self.samples.append(sample)
            self._file.write(b"" if frame.depth is None else frame.depth.tobytes())
            self._file.write(frame.image.transpose(2, 0, 1).tobytes())
            self._windows.append(frame.window)
            self.labels.append(labels)
        self._file.flush()

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[Frame, Labels]]:
        return self.pick(range(len(self)))

    def at(self, spec: InputSpec) -> "FrameSet":
        """The same frames for a network that differs only in its input's size."""
        if (size := (spec.height, spec.width)) == (self.spec.height, self.spec.width):
            return self
        if size not in self._resized:
            self._resized[size] = FrameSet(*self._source, spec)
        return self._resized[size]

    def frame(self, index: int) -> Frame:
        shape = self.spec.height, self.spec.width
        depth = np.empty(shape if self.spec.depth else 0, np.float32)
        planes = np.empty((self.spec.channels, *shape), np.uint8)
        offset = int(index) * (depth.nbytes + planes.nbytes)
        os.preadv(self._file.fileno(), [depth.data, planes.data], offset)
        return Frame(planes.transpose(1, 2, 0), depth if depth.size else None, self._windows[index])

    def pick(self, indices: Sequence[int]) -> Iterator[tuple[Frame, Labels]]:
        return ((self.frame(index), self.labels[index]) for index in indices)

    def balanced(self, count: int) -> list[Frame]:
        return [self.frame(index) for index in _balanced(self.labels, self.class_count, count)]


def balanced_frames(dataset: Dataset, split: str, spec: InputSpec, count: int) -> list[Frame]:
    """As `FrameSet.balanced`, with only those frames decoded. A tiled picture gives one tile."""
    samples = dataset.samples(split)
    chosen = _balanced([dataset.labels(each) for each in samples], len(dataset.names), count)

    def fullest(index: int) -> Frame:
        return max(dataset.frames(samples[index], spec), key=lambda each: len(each[2].classes))[1]

    return list(ordered_map(fullest, chosen))


def _balanced(labels: Sequence[Labels], class_count: int, count: int) -> list[int]:
    """Up to `count` frames, each picked to show the class that has been seen least."""
    order = np.random.default_rng(0).permutation(len(labels))
    held = np.array([np.bincount(labels[i].classes, None, class_count) for i in order])
    seen, free = np.zeros(class_count), np.ones(len(labels), bool)
    for _ in range(min(count, len(labels))):
        rarest = np.where(held[free].any(0), seen, np.inf).argmin()
        pick = np.argmax(free * (1 + (held[:, rarest] > 0)))
        free[pick] = False
        seen += held[pick]
    return order[~free].tolist()  # type: ignore[no-any-return]
