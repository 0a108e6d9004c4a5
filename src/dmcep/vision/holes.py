"""Tells the codes that depth sensors write for "no reading" from readings."""

import numpy as np

_FLOAT_MAX = float(np.finfo(np.float32).max)
_TYPE_LIMITS = (65535, 32767, -32768, -32767, 2**31 - 1, -(2**31), 2**32 - 1)
HOLE_CODES = frozenset((0, -1, -9999, 32768, *_TYPE_LIMITS, _FLOAT_MAX, -_FLOAT_MAX))
"""32768 is a signed sensor's -32768 in an unsigned file."""
_CODES = np.array(sorted(HOLE_CODES), np.float64)
_BOUNDS = np.column_stack([_CODES, np.nextafter(_CODES, np.inf)])
_NEIGHBOURS, _SPIKE, _LEAST_COUNT = 3, 3, 8
_APART = 0.25
_STRAY = 0.005
"""The share of readings at either end that may be wild."""


class DepthSample:
    """Values from a grid over one depth map or many, apart into readings and possible codes."""

    def __init__(self, values: np.ndarray) -> None:
        ordered = np.sort(values, None).astype(np.float64)
        ends = np.searchsorted(ordered, _BOUNDS).tolist()
        keep = np.isfinite(ordered)
        self.size, self.has_nan = ordered.size, not keep.all()
        self.counts: dict[float, int] = {}
        for code, (start, end) in zip(_CODES.tolist(), ends, strict=True):
            if end > start:
                self.counts[code], keep[start:end] = end - start, False
        self.readings = ordered[keep]

    def quantile(self, share: float) -> float:
        return float(self.readings[int(share * len(self.readings))]) if self.readings.size else 0.0

    @property
    def level(self) -> float:
        return self.quantile(0.5)

    @property
    def has_negatives(self) -> bool:
        return self.quantile(_STRAY) < 0

    @property
    def wraps(self) -> bool:
        """Whether these are signed values in an unsigned type: they meet across 65535 and 0."""
        split = int(np.searchsorted(self.readings, 2**15))
        if not _STRAY * self.readings.size < split < (1 - _STRAY) * self.readings.size:
            return False
        low, high = self.readings[:split], self.readings[split:] - 2**16
        span = np.quantile(low, 1 - _STRAY) - np.quantile(high, _STRAY)
        return bool(span < 2**15 and low[0] - high[-1] < max(span / 16, 4))

    def is_outside(self, code: float, margin: float = 0) -> bool:
        """Whether `code` lies beyond all readings, by `margin` times their span."""
        if not self.readings.size:
            return True
        low, high = self.readings[[0, -1]].tolist()
        return not low - margin * (high - low) <= code <= high + margin * (high - low)

    def is_apart(self, code: float) -> bool:
        """Unlike the highest point of a map that was stretched to 65535."""
        return self.is_outside(code, _APART)

    def is_spike(self, code: float) -> bool:
        """Whether `code` is far more frequent than the values next to it, as no reading is."""
        values, counts = np.unique(self.readings, return_counts=True)
        at = int(np.searchsorted(values, code))
        usual = counts[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS].max(initial=0)
        return bool(self.counts.get(code, 0) > _SPIKE * usual + _LEAST_COUNT)

    def holes(self) -> set[float]:
        """The codes that mark holes here."""
        # A value that most of the frame has, and that other readings adjoin, is a flat track bed.
        spikes = {x for x, n in self.counts.items() if 2 * n < self.size and self.is_spike(x)}
        clear = {x for x in self.counts if self.is_outside(x, 0 if x in spikes else _APART)}
        return clear if clear or self.has_nan else spikes


def grid(depth: np.ndarray, side: int) -> np.ndarray:
    """About `side` x `side` of its values."""
    return depth[grid_of(depth.shape, side)]


def grid_of(shape: tuple[int, ...], side: int) -> tuple[slice, slice]:
    rows, columns = (slice(None, None, max(length // side, 1)) for length in shape[:2])
    return rows, columns
