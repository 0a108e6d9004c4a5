"""What a teacher is worth: one network trained on a tenth of the labels, with and without it.

    python benchmarks/teacher.py TEACHER --data DATA --out DIR

DATA is from `dmcep synth track`. Both students take the same number of steps.
"""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from dmcep import Detector
from dmcep.cli.output import print_table, show_log
from dmcep.core.machine import keep_freed_memory
from dmcep.core.table import Table
from dmcep.data.dataset import open_dataset
from dmcep.eval.bootstrap import compare
from dmcep.model.architecture import Architecture
from dmcep.reports.tables import change, percent
from dmcep.train.recipe import Recipe, Schedule
from dmcep.train.run import BEST, train
from dmcep.workflows.evaluation import evaluate_split

RECIPE = Recipe(
    Architecture(0.125, fusion="concat", smcfa=(), levels=1),
    schedule=Schedule(epochs=25, steps_per_epoch=40, learning_rate=0.006, finish=0),
    validate_every=25,
)


def main(
    teacher: Path,
    data: Annotated[Path, typer.Option()],
    out: Annotated[Path, typer.Option()],
    frames: Annotated[int, typer.Option(help="Training frames, labelled or not.")] = 600,
) -> None:
    show_log(logging.INFO)
    keep_freed_memory()
    dataset, opened = open_dataset(data), Detector(teacher, throughput=True)
    samples = dataset.samples("train")[:frames]
    labelled = samples[: frames // 10]
    bare = [replace(sample, label=None) for sample in samples[frames // 10 :]]
    scored = {}
    for name, given, taught_by in ("alone", labelled, None), ("taught", labelled + bare, opened):
        subset = replace(dataset, splits={**dataset.splits, "train": given.copy})
        train(subset, out / name, RECIPE, resume=True, teacher=taught_by)
        scored[name] = evaluate_split(Detector(out / name / BEST), dataset, "test")
    scored["the teacher"] = evaluate_split(opened, dataset, "test")
    rows = [
        (
            name,
            percent(each.overall.map50),
            percent(each.overall.map50_95),
            change(asdict(compare(scored["alone"], each).map50_95)),
        )
        for name, each in scored.items()
    ]
    print_table(Table("On test", ("", "mAP50", "mAP50-95", "against alone"), rows))


if __name__ == "__main__":
    typer.run(main)
