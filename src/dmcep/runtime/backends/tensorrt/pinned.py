"""Arrays in page-locked memory, which the GPU fetches without the CPU's help."""

import ctypes
import math
import threading
import weakref
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import DTypeLike

from dmcep.runtime.backends.tensorrt import cuda

MOST_BUFFERS = 32
"""Of each size. They cannot be swapped out, so a queue of frames must not lock all memory."""


class PinnedPool:
    """Locking memory takes milliseconds, so a buffer is used again once no array refers to it."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._idle: dict[int, list[int]] = {size: [] for size in sizes}
        self._sizes: dict[int, int] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _free, cuda.runtime().cudaFreeHost, self._sizes).atexit = False

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """As `np.empty`, which it is for other sizes and while all buffers are in use."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size not in self._idle or (address := self._take(size)) is None:
            return np.empty(shape, dtype)
        block = (ctypes.c_byte * size).from_address(address)
        weakref.finalize(block, self._give_back, address).atexit = False
        return np.frombuffer(block, dtype).reshape(shape)

    def holds(self, array: np.ndarray) -> bool:
        return array.flags.c_contiguous and self._sizes.get(array.ctypes.data) == array.nbytes

    def _take(self, size: int) -> int | None:
        with self._lock:
            if self._idle[size]:
                return self._idle[size].pop()
            if list(self._sizes.values()).count(size) == MOST_BUFFERS:
                return None
            self._sizes[address := cuda.call("cudaMallocHost", size)] = size
            return int(address)

    def _give_back(self, address: int) -> None:
        # With no lock: the garbage collector may call this on a thread that holds it.
        self._idle[self._sizes[address]].append(address)


def _free(free: Callable[[int], object], addresses: Iterable[int]) -> None:
    for address in addresses:
        free(address)
