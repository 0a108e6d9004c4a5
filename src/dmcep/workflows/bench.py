"""Times models, interleaved and stage by stage, beside their accuracy."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.machine import versions
from dmcep.data.dataset import Dataset
from dmcep.data.sample import Sample
from dmcep.eval.bootstrap import compare
from dmcep.eval.diagnosis import missed_objects
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.worse import AccuracyLimits, accuracy_checks
from dmcep.jetson.telemetry import sampling_power
from dmcep.perf.results import Benchmark, Change, ModelResult, Timings
from dmcep.perf.stages import TIMED_FRAMES, batch_job, stage_jobs
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.backends import BACKENDS
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import device_of
from dmcep.runtime.profiling import profile_bundle
from dmcep.workflows.detection import detect_files
from dmcep.workflows.detector import Detector
from dmcep.workflows.evaluation import detector_for, evaluate_split
from dmcep.workflows.footprint import footprint
from dmcep.workflows.service_rate import service_fps

BATCHES = (1, 2, 4, 8)


def bench(
    models: Sequence[Path],
    dataset: Dataset,
    split: str = "val",
    seconds: float = 1.0,
    backend: str | None = None,
    threads: int | None = None,
    batches: Sequence[int] = BATCHES,
    metres_per_frame: float = 1.0,
    max_drop: float = 1.0,
) -> Benchmark:
    """`end_to_end` starts from full-size arrays. Decoding their files is timed apart."""
    if backend in BACKENDS and not BACKENDS[backend].timed:
        raise DmcepError(f"{backend} says nothing about speed. Use `dmcep eval` with it.")
    opened = partial(detector_for, dataset, backend=backend, threads=threads)
    detectors = [opened(model) for model in models]
    scored = [evaluate_split(detector, dataset, split) for detector in detectors]
    samples = dataset.samples(split)
    speeds, timed = _speeds(detectors, samples, batches, seconds), samples[:TIMED_FRAMES]
    streaming = [opened(model, throughput=True) for model in models]
    sustained = [_sustained(detector, timed, seconds) for detector in streaming]
    # Last, since it changes the process's allocator, which would favour the later models.
    run_rates = [
        service_fps(model, detector, timed, 2 * seconds) if model.is_dir() else None
        for model, detector in zip(models, streaming, strict=True)
    ]
    results: list[ModelResult] = []
    for model, detector, evaluation, timings, (fps, joules), run_fps in zip(
        models, detectors, scored, speeds, sustained, run_rates, strict=True
    ):
        name, variant = detector.backend.name, detector.backend.variant
        comparable = results and evaluation.names == scored[0].names
        results.append(
            ModelResult(
                *(str(model), name, variant, run_fps, timings),
                *(fps, joules, 3.6 * metres_per_frame * fps),
                *footprint(model, name, threads, samples[0], detector.spec),
                evaluation,
                profile_bundle(Bundle(model), name) if model.is_dir() else None,
                _change(scored[0], evaluation, samples, detector, max_drop) if comparable else None,
            )
        )
    height, width = samples[0].read(with_depth=False)[0].shape[:2]
    return Benchmark(
        hardware=" and ".join(dict.fromkeys(device_of(x.backend.name) for x in detectors)),
        versions=versions(),
        threads=threads,
        metres_per_frame=metres_per_frame,
        data=dataset.fingerprint(split),
        split=split,
        synthetic=dataset.synthetic,
        frame_size=(width, height),
        models=results,
    )


def _speeds(
    detectors: Sequence[Detector], samples: Sequence[Sample], batches: Sequence[int], seconds: float
) -> list[Timings]:
    jobs: dict[tuple[Detector, str | int], Callable[[], object]] = {}
    for detector in detectors:
        stages = stage_jobs(detector, samples[:TIMED_FRAMES])
        jobs |= {(detector, stage): job for stage, job in stages.items()}
        jobs |= {(detector, size): batch_job(detector, samples[0], size) for size in batches}
    timed = time_interleaved(jobs, seconds)
    return [
        Timings(
            1000 / timed[detector, "network"].p50_ms,
            1000 / timed[detector, "end_to_end"].p50_ms,
            {stage: timed[detector, stage] for stage in stages},
            detector.backend.batch,
            {str(n): 1000 * n / timed[detector, n].p50_ms for n in batches},
        )
        for detector in detectors
    ]


def _sustained(
    detector: Detector, samples: Sequence[Sample], seconds: float
) -> tuple[float, float | None]:
    """FPS and joules per frame, from files on all cores. That bounds how fast the car may go."""
    start = time.perf_counter()
    end = start + 2 * seconds
    offered = itertools.takewhile(lambda _: time.perf_counter() < end, itertools.cycle(samples))
    with sampling_power() as watts:
        count = sum(1 for _ in detect_files(detector, itertools.chain(samples, offered)))
    fps = count / (time.perf_counter() - start)
    return fps, sum(watts) / len(watts) / fps if watts else None


def _change(
    first: Evaluation,
    evaluation: Evaluation,
    samples: Sequence[Sample],
    detector: Detector,
    max_drop: float,
) -> Change:
    comparison = compare(first, evaluation)
    checks = list(accuracy_checks(comparison, AccuracyLimits().allowing(max_drop)))
    missed = missed_objects(first, evaluation, samples, detector)
    worse = any(each.failed for each in checks)
    return Change(**vars(comparison), worse=worse, checks=checks, missed=missed)
