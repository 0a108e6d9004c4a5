"""Reading ahead on threads. OpenCV and NumPy release the GIL while they work."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2

T = TypeVar("T")
R = TypeVar("R")
MOST_WORKERS = 12


def core_count() -> int:
    """The cores that this process may use, which in a container are not all of the host's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def ordered_map(work: Callable[[T], R], items: Iterable[T], threads: int = 0) -> Iterator[R]:
    """`map` on threads, with a bounded look-ahead so that memory stays flat."""
    threads = threads or min(core_count(), MOST_WORKERS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def one_opencv_thread() -> Iterator[None]:
    """For when every core has a frame of its own, and OpenCV's threads would be in the way."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


@contextmanager
def repeating(work: Callable[[], object], every_s: float) -> Iterator[None]:
    """Call `work` at intervals, on a thread of its own, while the block runs."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(every_s):
            work()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
