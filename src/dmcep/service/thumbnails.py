"""Tiny copies of frames. They tell a car that stands from one that moves, and a copy of a file."""

from collections.abc import Sequence

import cv2
import numpy as np

from dmcep.vision.pixels import by_area, viewable

_SIDE, _SAMPLES = 16, 8
_LEAST_DETAIL, _COPY_LEVELS = 1.0, 3
"""In gray levels."""


def thumbnail(image: np.ndarray) -> bytes:
    rows, columns = (np.arange(_SIDE * _SAMPLES) * x // (_SIDE * _SAMPLES) for x in image.shape[:2])
    sampled = viewable(image.take(rows, 0).take(columns, 1))
    gray = sampled[..., min(1, sampled.shape[2] - 1)]
    return by_area(gray, (_SIDE, _SIDE)).tobytes()


def is_copy(one: bytes, other: bytes) -> bool:
    """Whether they differ by no more than saving a picture again changes it."""
    apart = cv2.norm(np.frombuffer(one, np.uint8), np.frombuffer(other, np.uint8), cv2.NORM_INF)
    return apart <= _COPY_LEVELS and bool(likeness([one, other])[0] > 0.98)


def likeness(thumbnails: Sequence[bytes]) -> np.ndarray:
    """The correlation of each with the next: 1 for the same track, and NaN if one is blank."""
    detail = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE, _SIDE).astype("f4")
    for axis in 1, 2:  # The rail looks the same everywhere.
        detail -= detail.mean(axis, keepdims=True)
    spread = np.sqrt(np.einsum("nij,nij->n", detail, detail))
    spread[spread < _LEAST_DETAIL * _SIDE] = np.nan
    return np.einsum("nij,nij->n", detail[:-1], detail[1:]) / (spread[:-1] * spread[1:])
