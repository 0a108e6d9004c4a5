"""What a compression run gives: every step, and the result on frames that no step has seen."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from dmcep.compress.budget import Budget
from dmcep.compress.frontier import Point
from dmcep.compress.measure import Measurer, Metrics
from dmcep.compress.passes.base import Step
from dmcep.compress.search import PassRunner
from dmcep.data.frames import FrameSet
from dmcep.eval.bootstrap import compare
from dmcep.eval.diagnosis import diagnose, missed_objects
from dmcep.eval.evaluate import evaluate
from dmcep.eval.losses import Drop
from dmcep.eval.robustness import evaluate_degraded
from dmcep.export.exported import ExportedModel
from dmcep.runtime.profile import Profile
from dmcep.tasks import task_of
from dmcep.vision.spec import Precision, Target


@dataclass(frozen=True)
class StepRow(Metrics):
    step: str
    detail: str
    training_steps: int
    awaits_fine_tuning: bool
    kept: bool
    reason: str | None
    bundle: str | None


@dataclass(frozen=True)
class FrontierRow(Metrics):
    """A finished bundle. Its accuracy is on `val`."""

    bundle: str
    fps: float
    """From pixels to boxes."""
    input: tuple[int, int]
    """The network's width and height."""
    chosen: bool


@dataclass(frozen=True)
class Summary:
    split: str
    backend: str
    precision: Precision
    latency_ms: float
    speedup: float
    estimated: bool
    drop: Drop
    breach: str | None
    original: dict[str, Any]
    """As `eval --json` writes it, like `compressed`."""
    compressed: dict[str, Any]
    missed: list[dict[str, Any]]
    classes: dict[str, Any]
    confident: int
    confident_lost: int
    degraded: dict[str, Any]


@dataclass(frozen=True)
class CompressResult:
    target: Target
    budget: Budget
    hardware: str
    synthetic: bool
    steps: list[StepRow]
    result: Summary
    profiles: dict[str, Profile]
    frontier: list[FrontierRow]
    min_fps: float | None

    @property
    def failed(self) -> bool:
        """The bundle is over the budget, or slower than was asked for."""
        (chosen,) = (row for row in self.frontier if row.chosen)
        return bool(self.result.breach or chosen.breach) or chosen.fps < (self.min_fps or 0)

    def to_json(self, pictures: bool = False) -> dict[str, Any]:
        """The content of ladder.json."""
        content = {"format": 1, **asdict(self)}
        for missed in () if pictures else content["result"]["missed"]:
            del missed["pictures"]
        return content


def step_rows(runner: PassRunner, final: Step, points: list[Point]) -> dict[Step, StepRow]:
    """The machine drifts during a search, so the kept steps are timed once more, together."""
    finished = [point.step for point in points]
    timed = list(dict.fromkeys([*final.lineage, *finished]))
    times_ms = runner.measurer.latencies_ms([(x.model, runner.exported(x)) for x in timed])
    kept_ms, rows = dict(zip(timed, times_ms, strict=True)), {}
    for step in runner.steps:
        ms, kept = kept_ms.get(step, times_ms[0] / step.metrics.speedup), step in final.lineage
        fault = step.metrics.breach or (step.fault(step.parent) if step.parent else None)
        fault = fault or "is for another bundle of the frontier" * any(
            step in x.lineage for x in finished
        )
        bundle = f"{step.folder.parent.name}/{step.folder.name}/bundle"
        rows[step] = StepRow(
            **asdict(replace(step.metrics, latency_ms=ms, speedup=times_ms[0] / ms)),
            step=step.name,
            detail=step.result.detail,
            training_steps=step.result.training_steps,
            awaits_fine_tuning=step.awaits_fine_tuning,
            kept=kept,
            reason=None if kept else fault or "was not built on",
            bundle=None if step.metrics.breach else bundle,
        )
    return rows


def frontier_row(point: Point, row: StepRow, bundle: str, chosen: bool) -> FrontierRow:
    metrics = replace(point.step.metrics, latency_ms=row.latency_ms, speedup=row.speedup)
    size = point.step.model.spec.input
    shape = size.width, size.height
    return FrontierRow(**asdict(metrics), bundle=bundle, fps=point.fps, input=shape, chosen=chosen)


def summarize(
    measurer: Measurer, final: Metrics, exported: ExportedModel, split: str, frames: FrameSet
) -> Summary:
    budget, count = measurer.budget, measurer.degraded_frames
    detectors = [measurer.baselines[0].pipeline(), exported.pipeline()]
    runs = [(detector, frames.at(detector.spec)) for detector in detectors]
    before, after = (evaluate(*run) for run in runs)
    comparison = compare(before, after)

    guarded = task_of(frames.spec).degradations
    conditions = [*guarded, *task_of(frames.spec).blankings]
    harmed, also = (evaluate_degraded(*run, conditions, count) for run in runs)
    drops = {name: compare(harmed[name], also[name]).map50_95 for name in harmed}
    return Summary(
        split,
        final.backend,
        final.precision,
        final.latency_ms,
        final.speedup,
        final.estimated,
        comparison.map50_95,
        budget.breach(comparison, {each.__name__: drops[each.__name__] for each in guarded}),
        before.to_json() | diagnose(before),
        after.to_json() | diagnose(after),
        missed_objects(before, after, frames.samples, detectors[1]),
        {
            name: {"verdict": budget.verdict(drop, len(comparison.classes)), **asdict(drop)}
            if (drop := comparison.classes.get(name))
            else {"verdict": "not judged", "objects": 0, "ap": None, "recall": None}
            for name in before.names
        },
        comparison.confident,
        comparison.confident_lost,
        {
            name: {
                "original": harmed[name].overall.map50_95,
                "compressed": also[name].overall.map50_95,
                "drop": drop,
            }
            for name, drop in drops.items()
        },
    )
