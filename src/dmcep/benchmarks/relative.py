"""Speed as a ratio to a fixed graph, which a shared and busy machine can still measure."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from dmcep.benchmarks.baseline import Speed
from dmcep.benchmarks.stages import Job, stage_jobs
from dmcep.data.dataset import Sample
from dmcep.runtime.pipeline import Pipeline

_SCHEDULER = Path("/proc/thread-self/schedstat")
_WINDOWS = 3
_LEAST_ROUNDS = 20


def relative_speed(detector: Pipeline, samples: Sequence[Sample], seconds: float) -> Speed:
    """`detector` must use one thread: several would wait for whichever is preempted."""
    stages = stage_jobs(detector, samples)
    jobs = _reference(), stages["network"], stages["end_to_end"]
    with _one_opencv_thread():
        _rounds(jobs, 0)
        windows = [_rounds(jobs, seconds / _WINDOWS) for _ in range(_WINDOWS)]
    reference, network, end_to_end = np.concatenate(windows).T
    # A stall of our own comes back in every window, and one of the machine's does not.
    p99 = min(np.percentile(each[:, 2], 99) / np.median(each[:, 0]) for each in windows)
    return Speed(
        float(np.median(network / reference)), float(np.median(end_to_end / reference)), float(p99)
    )


def _reference() -> Job:
    """It shares no code with the backends, or a slowdown in that code would cancel out."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = (files("dmcep.benchmarks") / "reference.onnx").read_bytes()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = {each.name: np.ones(each.shape, np.float32) for each in session.get_inputs()}
    return lambda: session.run(None, feed)


def _rounds(jobs: Sequence[Job], seconds: float) -> np.ndarray:
    """Rounds x jobs, in seconds. Each round calls each job once."""
    rows: list[np.ndarray] = []
    end = time.monotonic() + seconds
    while len(rows) < (_LEAST_ROUNDS if seconds else 3) or time.monotonic() < end:
        ticks = [_own_clock()]
        for job in jobs:
            job()
            ticks.append(_own_clock())
        rows.append(np.diff(ticks))
    return np.array(rows)


def _own_clock() -> float:
    """Wall time, less the time that this thread has spent waiting for other programs to yield."""
    waited_ns = int(_SCHEDULER.read_bytes().split()[1]) if _SCHEDULER.exists() else 0
    return time.perf_counter() - waited_ns / 1e9


@contextmanager
def _one_opencv_thread() -> Iterator[None]:
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
