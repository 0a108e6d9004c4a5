"""Sets of stretches of track, each an N x 2 array from low to high."""

import numpy as np

from dmcep.service.position.gaps import SEAM_M


def joined(spans_m: np.ndarray) -> np.ndarray:
    """Sorted, with those that meet as one. A stretch with an unknown end is left out."""
    spans_m = np.sort(spans_m[np.isfinite(spans_m).all(1)], 1)
    if not len(spans_m):
        return spans_m
    spans_m = spans_m[np.argsort(spans_m[:, 0])]
    reach_m = np.maximum.accumulate(spans_m[:, 1])
    apart = spans_m[1:, 0] > reach_m[:-1] + SEAM_M
    return np.stack([spans_m[np.append(True, apart), 0], reach_m[np.append(apart, True)]], 1)


def without(spans_m: np.ndarray, holes_m: np.ndarray) -> np.ndarray:
    """`spans_m` must be joined."""
    between_m = np.concatenate([[-1e12], spans_m.ravel(), [1e12]]).reshape(-1, 2)
    return joined(np.concatenate([between_m, holes_m])).ravel()[1:-1].reshape(-1, 2)


def covers(spans_m: np.ndarray, low_m: float, high_m: float) -> bool:
    """`spans_m` must be joined."""
    row = np.searchsorted(spans_m[:, 0], low_m, "right") - 1
    return bool(row >= 0 and high_m <= spans_m[row, 1])
