"""The regression gate: a bundle against the record that was committed for this device."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from dmcep.benchmarks import verdicts
from dmcep.benchmarks.baseline import (
    ANY_DEVICE,
    Baseline,
    Limits,
    Record,
    Reference,
    Speed,
    read_baseline,
)
from dmcep.benchmarks.relative import reference_like, relative_speed
from dmcep.benchmarks.stages import TIMED_FRAMES, stage_jobs
from dmcep.benchmarks.timing import time_interleaved
from dmcep.benchmarks.verdicts import Verdict
from dmcep.core.errors import DmcepError, WrongOutputError
from dmcep.core.machine import versions
from dmcep.data.dataset import Dataset
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import GRAPH_OF, SIMULATED, default_backend, device_of
from dmcep.workflows.detector import Detector
from dmcep.workflows.evaluation import evaluate_split

_TIMINGS = 3


@dataclass(frozen=True)
class GateSettings:
    split: str = "val"
    backend: str | None = None
    timed: bool = True
    """Without timing, a record serves every device."""
    seconds: float = 3.0
    min_fps: float | None = None
    """End to end on all cores, like `max_p99_ms`. Both are for pinned hardware."""
    max_p99_ms: float | None = None


class Gate:
    def __init__(self, bundle: Path, dataset: Dataset, path: Path, settings: GateSettings) -> None:
        self.bundle, self.dataset = Bundle(bundle), dataset
        self.path, self.settings = path, settings
        self.backend = settings.backend or default_backend(self.bundle)
        self._data = dataset.fingerprint(settings.split)
        self._samples = dataset.samples(settings.split)[:TIMED_FRAMES]
        if self.backend == SIMULATED and (
            settings.timed or settings.min_fps or settings.max_p99_ms
        ):
            raise DmcepError(
                f"{SIMULATED} says nothing about speed. Gate it with --no-speed alone."
            )

    @property
    def device(self) -> str:
        return device_of(self.backend) if self.settings.timed else ANY_DEVICE

    def update(self) -> Record:
        """Write this device's and backend's record. The limits and the other records stay."""
        baseline = read_baseline(self.path) if self.path.exists() else Baseline()
        record = self._measure(_TIMINGS if self.settings.timed else 0)
        baseline.with_record(record).write(self.path)
        return record

    def check(self) -> list[Verdict]:
        baseline = read_baseline(self.path)
        old = self._recorded(baseline)
        if absent := [
            name for name in self.dataset.names if name not in self.bundle.manifest.names
        ]:
            return [Verdict(f"class {name}", False, "the bundle lacks it") for name in absent]
        try:
            new = self._measure(timings=0)
        except WrongOutputError as error:
            return [Verdict("output", False, str(error))]
        return [
            *verdicts.accuracy_verdicts(old, new, baseline.limits),
            *verdicts.cost_verdicts(old, new, baseline.limits),
            *(self._speed_verdicts(old.speed, old.reference, baseline.limits) if old.speed else []),
            *self._floors(),
        ]

    def _recorded(self, baseline: Baseline) -> Record:
        here = {x.backend: x for x in baseline.records if x.device == self.device}
        # Which CPU backend is the default can differ from one bundle to the next.
        if not self.settings.backend and here and self.backend not in here:
            self.backend = next(iter(here))
        if (record := here.get(self.backend)) is None:
            known = "; ".join(f"{x.backend} on {x.device}" for x in baseline.records) or "none"
            raise DmcepError(
                f"{self.path} has no record for {self.backend} on {self.device} (it has: {known}). "
                "Run the accepted bundle here with --update."
            )
        if record.data != self._data:
            raise DmcepError(
                f"{self.path} was recorded on other frames or labels (split {record.split}) than "
                f"{self.dataset.source} holds in {self.settings.split}. Restore those, or run the "
                "accepted bundle with --update."
            )
        if self.settings.timed and record.speed is None:
            raise DmcepError(f"{self.path} has lost its `speed`. Restore it, or use --update.")
        return record

    def _measure(self, timings: int) -> Record:
        evaluation = evaluate_split(
            self._opened(throughput=True), self.dataset, self.settings.split
        )
        reference = reference_like(
            self.backend, self.bundle.manifest.graphs[GRAPH_OF[self.backend]].precision
        )
        speeds = [self._speed(reference) for _ in range(timings)]
        return Record(
            self.device,
            self.backend,
            self.settings.split,
            self._data,
            evaluation.overall,
            evaluation.classes,
            self.bundle.manifest.gflops,
            len(self.bundle.graph(GRAPH_OF[self.backend])) / 1e6,
            _median(speeds) if speeds else None,
            versions(),
            reference,
        )

    def _opened(self, threads: int | None = None, throughput: bool = False) -> Detector:
        folder, instrument = self.bundle.folder, self.dataset.instrument
        return Detector(folder, self.backend, threads, instrument=instrument, throughput=throughput)

    def _speed(self, reference: Reference) -> Speed:
        # Opened anew each time, because where its buffers land moves a model's time a little.
        return relative_speed(self._opened(1), self._samples, self.settings.seconds, reference)

    def _speed_verdicts(self, old: Speed, reference: Reference, limits: Limits) -> list[Verdict]:
        """A timing that uses over half of a limit is repeated, and the median decides."""
        speeds = [self._speed(reference)]
        strict = replace(limits, latency=limits.latency / 2)
        if not all(each.passed for each in verdicts.speed_verdicts(old, speeds[0], strict)):
            speeds += [self._speed(reference) for _ in range(_TIMINGS - 1)]
        return list(verdicts.speed_verdicts(old, _median(speeds), limits))

    def _floors(self) -> Iterator[Verdict]:
        least_fps, most_ms = self.settings.min_fps, self.settings.max_p99_ms
        if least_fps is None and most_ms is None:
            return
        job = stage_jobs(self._opened(), self._samples)["end_to_end"]
        (timed,) = time_interleaved({"": job}, self.settings.seconds).values()
        if least_fps is not None:
            fps = 1000 / timed.p50_ms
            yield Verdict("FPS", fps >= least_fps, f"{fps:.1f} (floor {least_fps:g})")
        if most_ms is not None:
            detail = f"{timed.p99_ms:.2f} (ceiling {most_ms:g})"
            yield Verdict("p99 in ms", timed.p99_ms <= most_ms, detail)


def _median(speeds: list[Speed]) -> Speed:
    return Speed(*np.median([astuple(each) for each in speeds], 0).tolist())
