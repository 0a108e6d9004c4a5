"""Finds duplicate pictures in two splits, also under another name or saved again."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.vision.images import read_pixels
from dmcep.vision.pixels import by_area, viewable, with_channels

_THUMBNAIL, _CLOSER_LOOK = (16, 16), (192, 192)
_ALIKE, _SAME = 2, 10
"""Gray levels by which any pixel may differ, in the thumbnail and at the closer look."""
_MOST_LOOKS = 3


def thumbnail(image: np.ndarray) -> np.ndarray:
    """Of a prepared frame. A B-scan's planes lie side by side in it."""
    return by_area(np.hstack(list(image.transpose(2, 0, 1))), _THUMBNAIL).ravel()


def duplicates(frames: Sequence[tuple[str, Path, Any]]) -> Iterator[tuple[int, str]]:
    """Given each frame's split, file and thumbnail: each copy's index, and its problem."""
    if not frames:
        return
    splits = list(dict.fromkeys(split for split, _, _ in frames))
    ranks = np.array([splits.index(split) for split, _, _ in frames])
    table = np.stack([pixels for _, _, pixels in frames])
    means = table.mean(1)
    order = np.argsort(means)
    spans = np.searchsorted(means[order], [means - 0.5, means + 0.5]).T
    for index in np.flatnonzero(ranks).tolist():
        near = order[slice(*spans[index])]
        near = near[ranks[near] < ranks[index]]
        apart = np.abs(table[near].astype(np.int16) - table[index]).max(1, initial=0)
        for other in near[np.argsort(apart)][: min((apart <= _ALIKE).sum(), _MOST_LOOKS)].tolist():
            (split, image, _), (earlier, original, _) = frames[index], frames[other]
            if np.abs(_closer(image) - _closer(original)).max() <= _SAME:
                where = f"{image} in {split} is the same picture as {original} in {earlier}"
                yield index, f"{where}, which flatters the scores. Keep it in one split."
                break


def _closer(path: Path) -> np.ndarray:
    return with_channels(by_area(viewable(read_pixels(path)), _CLOSER_LOOK), 1).astype(np.int16)
