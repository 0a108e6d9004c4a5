"""The content of ladder.json: every step, and the result on frames that no step has seen."""

from dataclasses import asdict
from typing import Any

from dmcep.benchmarks.compare import compare
from dmcep.benchmarks.diagnosis import diagnose, missed_objects
from dmcep.benchmarks.evaluate import evaluate
from dmcep.benchmarks.robustness import evaluate_degraded
from dmcep.compress.judge import Judge
from dmcep.compress.steps import Step
from dmcep.data.degrade import blankings, degradations
from dmcep.data.frames import FrameSet
from dmcep.export.trial import Trial


def step_rows(steps: list[Step], final: Step) -> list[dict[str, Any]]:
    kept = {step.folder for step in final.lineage()}
    rows = []
    for step in steps:
        bundle = step.folder / "bundle"
        undone = step.fault(step.parent) if step.parent and step.folder not in kept else None
        rows.append(
            {
                "step": step.name,
                "detail": step.detail,
                "training_steps": step.training_steps,
                "kept": step.folder in kept,
                "reason": None if step.folder in kept else undone or "was not built on",
                **asdict(step.figures),
                "bundle": f"{step.folder.parent.name}/{step.folder.name}/bundle"
                if bundle.exists()
                else None,
            }
        )
    return rows


def result_summary(
    judge: Judge, final: Step, trial: Trial, split: str, frames: FrameSet
) -> dict[str, Any]:
    budget, count = judge.recipe.budget, judge.recipe.degraded_frames
    detectors = [judge.baselines[0].pipeline(), trial.pipeline()]
    before, after = (evaluate(detector, frames) for detector in detectors)
    comparison = compare(before, after)

    guarded = degradations(frames.spec)
    conditions = [*guarded, *blankings(frames.spec)]
    harmed, also = (evaluate_degraded(each, frames, conditions, count) for each in detectors)
    drops = {name: compare(harmed[name], also[name]).map50_95 for name in harmed}
    latency_ms, speedup = judge.speed(final.model, trial)
    return {
        "split": split,
        "backend": trial.fastest,
        "precision": trial.graph.precision,
        "latency_ms": latency_ms,
        "speedup": speedup,
        "estimated": final.figures.estimated,
        "drop": asdict(comparison.map50_95),
        "breach": budget.breach(
            comparison, {each.__name__: drops[each.__name__] for each in guarded}
        ),
        "original": before.to_json() | diagnose(before),
        "compressed": after.to_json() | diagnose(after),
        "missed": missed_objects(before, after, frames.samples, detectors[1]),
        "classes": {
            name: {"verdict": budget.verdict(drop, len(comparison.classes)), **asdict(drop)}
            if (drop := comparison.classes.get(name))
            else {"verdict": "too few examples to tell", "objects": 0, "ap": None, "recall": None}
            for name in before.names
        },
        "confident": comparison.confident,
        "confident_lost": comparison.confident_lost,
        "degraded": {
            name: {
                "original": harmed[name].overall.map50_95,
                "compressed": also[name].overall.map50_95,
                "drop": asdict(drop),
            }
            for name, drop in drops.items()
        },
    }
