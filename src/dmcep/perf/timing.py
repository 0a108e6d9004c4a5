"""Interleaved timing. Machines drift, so contenders take turns and are compared as ratios."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

K = TypeVar("K")
_TURN_S = 0.05
_WARM_UP_S = 0.01
_LEAST_ROUNDS = 5


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p95_ms: float
    p99_ms: float
    runs: int


def time_interleaved(jobs: Mapping[K, Callable[[], object]], seconds: float) -> dict[K, Latency]:
    """Time each job for about `seconds`, in short turns."""
    samples: dict[K, list[float]] = {name: [] for name in jobs}
    rounds = 0
    while rounds < _LEAST_ROUNDS or min(map(sum, samples.values())) < seconds:
        for name, job in jobs.items():
            # The job before has left its data in the caches, and its threads spinning.
            _repeat(job, _WARM_UP_S)
            samples[name] += _repeat(job, min(_TURN_S, seconds / _LEAST_ROUNDS))
        rounds += 1
    return {name: _summary(times_s) for name, times_s in samples.items()}


def _repeat(job: Callable[[], object], seconds: float) -> list[float]:
    ticks = [time.perf_counter()]
    while ticks[-1] - ticks[0] <= seconds:
        job()
        ticks.append(time.perf_counter())
    return np.diff(ticks).tolist()


def _summary(times_s: list[float]) -> Latency:
    p50, p95, p99 = (1000 * np.percentile(times_s, (50, 95, 99))).tolist()
    return Latency(p50, p95, p99, len(times_s))
