"""The regression gate: a bundle against the record that was committed for this device."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError, WrongOutputError
from dmcep.core.machine import versions
from dmcep.data.dataset import Dataset
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.worse import NO_OBJECTS, Check, passed_if
from dmcep.gate import verdicts
from dmcep.gate.baseline import Baseline, Limits, Record, Reference, Speed, read_baseline
from dmcep.gate.recorded import GraphRecord, graph_record
from dmcep.gate.relative_speed import reference_like, relative_speed
from dmcep.gate.verdicts import NEEDS_UPDATE, GateResult
from dmcep.jetson.board import this_board
from dmcep.perf.stages import TIMED_FRAMES, stage_jobs
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.backends import REFERENCE
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import default_backend, device_of, graph_key, listing
from dmcep.workflows.evaluation import detector_for, evaluate_split

_TIMINGS = 3
_PROBE = sys.executable, "-c", "import onnxruntime"
"""On an Orin with cores offline, that import can abort its process."""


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


class _NotComputable(Exception):
    """A graph that this machine or this install cannot compute."""


class Gate:
    def __init__(self, bundle: Path, dataset: Dataset, path: Path, settings: GateSettings) -> None:
        self.bundle, self.dataset = Bundle(bundle), dataset
        self.path, self.settings = path, settings
        self.backend = settings.backend or default_backend(self.bundle)
        self._detector = partial(detector_for, dataset, bundle)
        self._data = dataset.fingerprint(settings.split)
        self._samples = dataset.samples(settings.split)[:TIMED_FRAMES]
        needs_speed = settings.timed or settings.min_fps or settings.max_p99_ms
        if needs_speed and not listing(self.backend).timed:
            raise DmcepError(
                f"{self.backend} says nothing about speed. Gate it with --no-speed alone."
            )

    @property
    def device(self) -> str:
        return device_of(self.backend) if self.settings.timed else "any"

    def update(self) -> Record:
        """Write this device's and backend's record. The limits and the other records stay."""
        baseline = read_baseline(self.path) if self.path.exists() else Baseline()
        key, evaluation = self._evaluated(self.backend)
        manifest, others = self.bundle.manifest, {}
        not_judged = {
            f"class {name}": NO_OBJECTS for name in manifest.names if name not in evaluation.classes
        }
        for other in (each for each in manifest.graphs if each != key):
            try:
                backend, scored = self._other_graph(other)
                others[other] = graph_record(scored, backend, self._size_mb(other))
            except _NotComputable as error:
                not_judged[f"{other} graph"] = str(error)
        reference = reference_like(self.backend, manifest.graphs[key].precision)
        speeds = [self._speed(reference) for _ in range(_TIMINGS * self.settings.timed)]
        record = Record(
            **vars(graph_record(evaluation, self.backend, self._size_mb(key))),
            device=self.device,
            split=self.settings.split,
            data=self._data,
            gflops=manifest.gflops,
            speed=_median(speeds) if speeds else None,
            versions=versions(),
            reference=reference,
            graph=key,
            other_graphs=others,
            not_judged=not_judged,
        )
        baseline.with_record(record).write(self.path)
        return record

    def check(self) -> GateResult:
        baseline = read_baseline(self.path)
        old, limits, manifest = self._recorded(baseline), baseline.limits, self.bundle.manifest
        result = partial(GateResult, backend=self.backend, variant=None, device=self.device)
        if absent := [name for name in self.dataset.names if name not in manifest.names]:
            return result([Check(f"class {x}", "failed", "the bundle lacks it") for x in absent])
        try:
            key, evaluation = self._evaluated(self.backend)
        except WrongOutputError as error:
            return result([Check("output", "failed", str(error))])
        recorded = {old.graph or graph_key(self.bundle, old.backend, None): old, **old.other_graphs}
        checks = self._graph_checks(key, recorded.get(key, old), evaluation, limits)
        for other in (each for each in {**manifest.graphs, **recorded} if each != key):
            if other in recorded:
                checks += self._other_graph_checks(other, recorded[other], limits)
            else:
                name = f"{other} graph"
                cause = old.not_judged.get(name)
                detail = f"it could not be recorded: {cause}" if cause else "it is not recorded."
                checks.append(Check(name, "not judged", f"{detail} {NEEDS_UPDATE}"))
        checks += [
            verdicts.no_larger("GFLOP", old.gflops, manifest.gflops, limits.cost),
            *(self._speed_checks(old.speed, old.reference, limits) if old.speed else []),
            *self._floors(),
        ]
        return result(checks, variant=None if key == "cpu" else manifest.graphs[key].variant)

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

    def _graph_checks(
        self, key: str, old: GraphRecord, new: Evaluation, limits: Limits
    ) -> list[Check]:
        size_mb = self._size_mb(key)
        try:
            return list(verdicts.graph_checks(old, new, size_mb, limits))
        except ValueError as error:
            raise DmcepError(
                f"{self.path} has damaged `per_frame` results ({error}). Restore it."
            ) from error

    def _other_graph_checks(self, key: str, old: GraphRecord, limits: Limits) -> list[Check]:
        try:
            checks = self._graph_checks(key, old, self._other_graph(key)[1], limits)
        except _NotComputable as error:
            return [verdicts.no_longer_judged(f"{key} graph", str(error))]
        except WrongOutputError as error:
            checks = [Check("output", "failed", str(error))]
        return [replace(each, name=f"{key} graph: {each.name}") for each in checks]

    def _other_graph(self, key: str) -> tuple[str, Evaluation]:
        """A graph that the gated backend does not run by itself, and the backend that ran it."""
        if (graph := self.bundle.manifest.graphs.get(key)) is None:
            raise _NotComputable("the bundle lacks it.")
        self.bundle.graph(key)  # A damaged file is an error, whatever this install can compute.
        on_gpu = key != "cpu" and listing(self.backend).builds_engines
        backend = self.backend if on_gpu else REFERENCE["cpu" if key == "cpu" else "tensorrt"]
        if key == "cpu" and this_board() and subprocess.run(_PROBE, capture_output=True).returncode:
            raise _NotComputable("ONNX Runtime does not start here. See `dmcep doctor`.")
        try:
            return backend, self._evaluated(backend, None if key == "cpu" else graph.variant)[1]
        except DmcepError as error:
            # A variant that fails its self-test on this GPU is one that `build` passes over.
            if isinstance(error, WrongOutputError) and not on_gpu:
                raise
            raise _NotComputable(error) from error

    def _evaluated(self, backend: str, variant: str | None = None) -> tuple[str, Evaluation]:
        """The key of the graph that `backend` opens, and its results."""
        detector = self._detector(backend=backend, variant=variant, throughput=True)
        evaluation = evaluate_split(detector, self.dataset, self.settings.split)
        return detector.backend.graph_key or "", evaluation

    def _size_mb(self, key: str) -> float:
        return len(self.bundle.graph(key)) / 1e6

    def _speed(self, reference: Reference) -> Speed:
        # Opened anew each time, because where its buffers land moves a model's time a little.
        detector = self._detector(backend=self.backend, threads=1)
        return relative_speed(detector, self._samples, self.settings.seconds, reference)

    def _speed_checks(self, old: Speed, reference: Reference, limits: Limits) -> list[Check]:
        """A timing that uses over half of a limit is repeated, and the median decides."""
        speeds = [self._speed(reference)]
        strict = replace(limits, latency=limits.latency / 2)
        if any(each.failed for each in verdicts.speed_checks(old, speeds[0], strict)):
            speeds += [self._speed(reference) for _ in range(_TIMINGS - 1)]
        return list(verdicts.speed_checks(old, _median(speeds), limits))

    def _floors(self) -> Iterator[Check]:
        least_fps, most_ms = self.settings.min_fps, self.settings.max_p99_ms
        if least_fps is None and most_ms is None:
            return
        job = stage_jobs(self._detector(backend=self.backend), self._samples)["end_to_end"]
        (timed,) = time_interleaved({"": job}, self.settings.seconds).values()
        if least_fps is not None:
            fps = 1000 / timed.p50_ms
            yield passed_if("FPS", fps >= least_fps, f"{fps:.1f} (floor {least_fps:g})")
        if most_ms is not None:
            detail = f"{timed.p99_ms:.2f} (ceiling {most_ms:g})"
            yield passed_if("p99 in ms", timed.p99_ms <= most_ms, detail)


def _median(speeds: list[Speed]) -> Speed:
    return Speed(*np.median([astuple(each) for each in speeds], 0).tolist())
