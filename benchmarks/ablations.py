"""Trains the paper's variants, and tabulates them on `test` against plain concatenation.

    python benchmarks/ablations.py train/ablations/[1-6]*.yaml --data DATA --out DIR

Finished runs are kept in DIR, so the command resumes, and several can share the work by --seed.
"""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from dmcep.cli.output import print_table, show_log
from dmcep.core.config import load_settings
from dmcep.core.files import write_json
from dmcep.core.table import Table
from dmcep.data.dataset import Dataset, open_dataset
from dmcep.eval.bootstrap import OVERALL, compare_runs
from dmcep.eval.evaluate import Evaluation
from dmcep.reports.tables import change, percent
from dmcep.train.recipe import Recipe
from dmcep.train.run import BEST, train
from dmcep.workflows.detector import Detector
from dmcep.workflows.evaluation import evaluate_split


def main(
    recipes: list[Path],
    data: Annotated[Path, typer.Option()],
    out: Annotated[Path, typer.Option()],
    seed: Annotated[list[int], typer.Option(help="Repeat it for more runs.")] = [0, 1],  # noqa: B006
    against: Annotated[str, typer.Option(help="The recipe to compare with.")] = "3-concat",
) -> None:
    show_log(logging.INFO)
    dataset = open_dataset(data)
    runs = {path.stem: [tested(path, dataset, out, each) for each in seed] for path in recipes}
    reference = runs.get(against) or next(iter(runs.values()))
    rows = {
        name: {
            "runs": [asdict(each.overall) for each in evaluations],
            "drops": dict.fromkeys(OVERALL)
            if evaluations is reference
            else {k: asdict(v) for k, v in compare_runs(reference, evaluations).items()},
        }
        for name, evaluations in runs.items()
    }
    write_json(
        out / "ablations.json", {"synthetic": dataset.synthetic, "seeds": seed, "rows": rows}
    )
    cells = [
        (
            name,
            *(
                f"{percent(np.mean([x[key] for x in row['runs']]))}, {change(row['drops'][key])}"
                for key in OVERALL
            ),
        )
        for name, row in rows.items()
    ]
    title = f"On {'synthetic ' * dataset.synthetic}test frames: mean, change (95% interval)"
    print_table(Table(title, ("", *OVERALL), cells))


def tested(path: Path, dataset: Dataset, out: Path, seed: int) -> Evaluation:
    recipe, folder = load_settings(Recipe, path), out / f"{path.stem}-seed{seed}"
    train(
        dataset, folder, replace(recipe, schedule=replace(recipe.schedule, seed=seed)), resume=True
    )
    return evaluate_split(Detector(folder / BEST), dataset, "test")


if __name__ == "__main__":
    typer.run(main)
