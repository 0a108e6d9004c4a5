"""Resizing by area as two small matrix products, which is three times as fast as OpenCV's.

That works where the weights repeat every few pixels, as they do every 8 from 512 to 320.
"""

import math
from functools import lru_cache

import numpy as np

_LONGEST_PERIOD, _SIMD_PIXELS = 64, 16
_SMALL_PRODUCT = 2**18
"""Up to so many multiplications, BLAS wakes no threads that would spin beside the network's."""


def has_short_period(shape: tuple[int, ...], size: tuple[int, int]) -> bool:
    """Whether `area_sums` suits this shrinking. OpenCV is quicker at whole factors."""
    (height, width), (columns, rows) = shape[:2], size
    if width < columns or height < rows or not (width % columns or height % rows):
        return False
    repeats = math.gcd(height, rows)
    period = max(height // repeats, width // math.gcd(width, columns), _SIMD_PIXELS)
    return period <= _LONGEST_PERIOD and period * (rows // repeats) * width <= _SMALL_PRODUCT


def area_sums(pixels: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, int]:
    """Finite values at `size` (width, height), as float32 sums and the total of their weights.

    The weights are whole numbers, so the sums of bytes are exact on every machine.
    """
    (height, width), channels = pixels.shape[:2], math.prod(pixels.shape[2:])
    down, across = weights(height, size[1]).T, _across(width, size[0], channels)
    values = pixels.astype(np.float32, copy=False).reshape(-1, down.shape[1], width * channels)
    sums = (down @ values).reshape(len(values), -1, len(across)) @ across
    total = down.shape[1] * len(weights(width, size[0]))
    return sums.reshape(*size[::-1], *pixels.shape[2:]), total


@lru_cache(64)
def weights(length: int, result: int) -> np.ndarray:
    """How much each pixel of one period (rows) overlaps each pixel that it gives (columns)."""
    repeats = math.gcd(length, result)
    length, result = length // repeats, result // repeats
    starts, edges = np.arange(length)[:, None] * result, np.arange(result) * length
    overlaps = np.minimum(starts + result, edges + length) - np.maximum(starts, edges)
    return np.asarray(overlaps.clip(0), np.float32)


@lru_cache(64)
def _across(length: int, result: int, channels: int) -> np.ndarray:
    """`weights` for each channel, and for several periods at once if one is too short for SIMD."""
    one = weights(length, result)
    periods = math.gcd(length // len(one), max(_SIMD_PIXELS // len(one), 1))
    return np.kron(np.kron(np.eye(periods), one), np.eye(channels)).astype(np.float32)
