"""Runs in a mask, and an even sample of a sequence."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end, exclusive, of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def spread(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of them, evenly from first to last."""
    picks = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[index] for index in picks]
