"""Pictures that do not fit the network whole: overlapping tiles, merged at their seams."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.vision.boxes import MIN_VISIBLE, Labels, area
from dmcep.vision.depth import Depth
from dmcep.vision.detections import Detections
from dmcep.vision.preprocess import Pair
from dmcep.vision.spec import STRIDES, InputSpec

Tile = tuple[int, int, int, int]
"""Its corners, in the picture's pixels."""

MOST_TILES = 20_000
_STRIP_OVERLAP, _SMALL_OBJECT_OVERLAP = 0.5, 0.25
_MOST_STRETCH = 1.5
"""How far a frame's aspect may be from the training frames', as a factor, and go in whole."""
_MOST_STRETCH_IMPORTED, _MOST_STRETCH_UNKNOWN = 1.8, 4
"""Other frameworks take photographs either way up, and fit frames of any aspect to a square."""
_MARGIN = 0.05
"""Of a tile. A box that ends this near its edge may go on beyond it."""
_SHARED, _NESTED = 0.3, 0.7


@dataclass(frozen=True)
class Grid:
    """Evenly spaced tiles that cover a picture. Sizes are width and height."""

    size: tuple[int, int]
    tile: tuple[int, int]
    overlap: float
    """The least share of a tile that its neighbour shows too."""

    @property
    def counts(self) -> list[int]:
        sides = zip(self.size, self.tile, strict=True)
        return [1 + math.ceil((x - tile) / (tile * (1 - self.overlap))) for x, tile in sides]

    @cached_property
    def starts(self) -> list[list[int]]:
        sides = zip(self.size, self.tile, self.counts, strict=True)
        return [np.linspace(0, x - tile, count).astype(int).tolist() for x, tile, count in sides]

    @property
    def along(self) -> int:
        """The axis with the most tiles, on which they advance last."""
        return int(np.argmax(self.counts))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Tile]:
        return map(self.at, self.places())

    def places(self) -> Iterator[tuple[int, ...]]:
        """Each tile's column and row."""
        order = -1 if self.along else 1
        return (x[::order] for x in itertools.product(*map(range, self.counts[::order])))

    def at(self, place: tuple[int, ...]) -> Tile:
        x, y = (starts[index] for starts, index in zip(self.starts, place, strict=True))
        return x, y, x + self.tile[0], y + self.tile[1]

    def around(self, box: np.ndarray) -> Tile:
        """The part of the picture that has `box` in its middle, and is at least a tile's size."""
        sides = np.minimum(np.maximum(np.ceil(box[2:] - box[:2]), self.tile), self.size)
        low = ((box[:2] + box[2:] - sides) / 2).clip(0, self.size - sides)
        x, y, width, height = (int(each) for each in (*low, *sides))
        return x, y, x + width, y + height

    def labels_of(self, tile: Tile, labels: Labels) -> Labels:
        """From fractions of the picture to fractions of a tile.

        An object that no tile shows whole keeps its label in those that show the most of it.
        """
        labels = labels.scaled(*self.size)
        boxes, most = labels.boxes, np.ones(len(labels.boxes))
        for axis, starts in enumerate(map(np.array, self.starts)):
            ends = np.minimum(boxes[:, axis + 2, None], starts + self.tile[axis])
            most *= (ends - np.maximum(boxes[:, axis, None], starts)).max(1)
        shown = labels.within(*tile, MIN_VISIBLE * most / area(boxes).clip(1e-9))
        return shown.mapped(lambda x: ((x - tile[:2] * 2) / (self.tile * 2)).astype(np.float32))


def grid_for(spec: InputSpec, size: tuple[int, ...]) -> Grid | None:
    """The tiles of a camera frame of `size` (width, height), or None if it goes in whole."""
    width, height = map(min, size, spec.tile or size)
    aspect, most = spec.aspect or spec.width / spec.height, _MOST_STRETCH
    if spec.conventions:
        most = _MOST_STRETCH_IMPORTED if spec.aspect else _MOST_STRETCH_UNKNOWN
    # An input cannot be thinner than a stride, so a model of thinner frames has this one too.
    thinnest = spec.aspect is None and min(spec.width, spec.height) == STRIDES[-1]
    if width / height > aspect * most and not (thinnest and aspect > 1):
        width = max(round(height * aspect), 1)
    elif width / height < aspect / most and not (thinnest and aspect < 1):
        height = max(round(width / aspect), 1)
    if (width, height) == size:
        return None
    overlap = _SMALL_OBJECT_OVERLAP if spec.tile else _STRIP_OVERLAP
    if len(grid := Grid((size[0], size[1]), (width, height), overlap)) > MOST_TILES:
        raise StreamError(
            "image",
            f"is {size[0]}x{size[1]}, which makes {len(grid)} tiles of {width}x{height} for this "
            f"model, and the limit is {MOST_TILES}. Cut it into pieces.",
        )
    return grid


def cropped(image: np.ndarray, depth: Depth | None, tile: Tile) -> Pair:
    """One tile of a pair. Depth may have another resolution than the image."""

    def part(pixels: Depth) -> np.ndarray:
        scales = np.divide(pixels.shape[1::-1] * 2, image.shape[1::-1] * 2)
        x1, y1, x2, y2 = (scales * tile + 0.5).astype(int).tolist()
        return pixels[y1:y2, x1:x2]

    return part(image), None if depth is None else part(depth)


class _Seen(NamedTuple):
    box: tuple[float, ...]
    score: float
    kind: int
    cut: tuple[bool, ...]
    """For each axis, whether it reaches an edge of its tile beyond which the picture goes on."""
    reported: bool
    """Whether it passes its threshold. Scoring also takes those that do not."""


def merged(
    grid: Grid, results: Iterable[Detections], thresholds: np.ndarray, in_parts: bool = False
) -> Detections:
    """Each object once and in the picture's pixels, from each tile's detections in its fractions.

    `in_parts` is for objects that are made of separate marks, as a B-scan's are of echoes: a box
    inside another of its class is then a part of it. Only boxes near the latest tile are compared,
    so the time grows as the picture's length does.
    """
    done: list[_Seen] = []
    near: list[_Seen] = []
    capped = False
    for place, found in zip(grid.places(), results, strict=True):
        capped, start = capped or found.capped, grid.at(place)[grid.along]
        done += [each for each in near if each.box[grid.along + 2] < start]
        near = [each for each in near if each.box[grid.along + 2] >= start]
        own: list[_Seen] = []
        for seen in _seen_in(grid, place, found, thresholds, in_parts):
            if other := _take(near, seen, _SHARED) or (in_parts and _take(own, seen, _NESTED)):
                seen = _joined(other, seen)
            own.append(seen)
        near += own
    kept = sorted(done + near, key=lambda each: -each.score)
    return Detections(
        np.array([each.box for each in kept], np.float32).reshape(-1, 4),
        np.array([each.score for each in kept], np.float32),
        np.array([each.kind for each in kept], np.int64),
        capped,
    )


def _seen_in(
    grid: Grid, place: tuple[int, ...], found: Detections, thresholds: np.ndarray, in_parts: bool
) -> Iterator[_Seen]:
    """A tile's boxes, less those that are left to a neighbour which shows them whole."""
    boxes = found.boxes * (grid.tile * 2) + grid.at(place)[:2] * 2
    cut, elsewhere = np.zeros((len(boxes), 2), bool), np.zeros(len(boxes), bool)
    for axis, (starts, index, side) in enumerate(zip(grid.starts, place, grid.tile, strict=True)):
        low, high, margin = boxes[:, axis], boxes[:, axis + 2], _MARGIN * side
        edges = []
        if index > 0:
            edges.append((low - starts[index], starts[index - 1] + side - high))
        if index + 1 < len(starts):
            edges.append((starts[index] + side - high, low - starts[index + 1]))
        for from_own, from_neighbours in edges:
            cut[:, axis] |= from_own < margin
            # Some of an object's marks can look like anything. A camera's model knows objects that
            # the edge cuts, so there every other tile counts as a frame, and the rest for seams.
            defers = from_own < margin if in_parts else index % 2 == 1
            elsewhere |= defers & (from_neighbours > 2 * margin)
    columns = boxes, found.scores, found.classes, cut, found.scores >= thresholds[found.classes]
    return map(_Seen._make, zip(*(x[~elsewhere].tolist() for x in columns), strict=True))


def _take(others: list[_Seen], seen: _Seen, share: float) -> _Seen | None:
    """Remove from `others` the one that is the same object as `seen`, if there is one."""
    alike = ((x.reported, _overlap(x, seen, share), x) for x in others if x.kind == seen.kind)
    same = max((each for each in alike if each[1]), default=None)
    if same:
        others.remove(same[2])
    return same[2] if same else None


def _overlap(first: _Seen, second: _Seen, share: float) -> float:
    """Their IoU along each axis, multiplied. It is 0 unless they have `share` in common on both."""
    overlap = 1.0
    for axis in 0, 1:
        (a, b), (c, d) = first.box[axis::2], second.box[axis::2]
        needed = 0 if first.cut[axis] and second.cut[axis] else share * min(b - a, d - c)
        if (shared := min(b, d) - max(a, c)) <= needed:
            return 0
        overlap *= shared / (max(b, d) - min(a, c))
    return overlap


def _joined(first: _Seen, second: _Seen) -> _Seen:
    best = max(first, second, key=lambda each: (each.reported, not any(each.cut), each.score))
    if any(best.cut) and first.reported == second.reported:
        # It is longer than the overlap, and each tile shows a part.
        low, high = map(min, first.box[:2], second.box), map(max, first.box[2:], second.box[2:])
        return best._replace(box=(*low, *high))
    return best
