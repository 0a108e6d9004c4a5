"""What a compression run costs each class, on enough new frames to tell.

python benchmarks/hard_classes.py RUN --seed 31
"""

import tempfile
from dataclasses import asdict
from pathlib import Path

import typer

from dmcep import Detector
from dmcep.cli.output import print_table
from dmcep.data.dataset import open_dataset
from dmcep.data.synth.write import write_track_set
from dmcep.eval.bootstrap import compare
from dmcep.reports.tables import change, class_table
from dmcep.workflows.evaluation import evaluate_split


def main(run: Path, seed: int = 31, frames: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_track_set(folder := Path(name) / "set", {"test": frames}, seed, 640)
        detectors = (Detector(run / each, throughput=True) for each in ("baseline", "bundle"))
        both = [evaluate_split(each, open_dataset(folder), "test") for each in detectors]
    lost = asdict(compare(*both))
    print_table(class_table(lost["classes"], f"Change on {frames} synthetic frames"))
    print(
        "mAP50-95:", *(f"{100 * x.overall.map50_95:.2f}" for x in both), change(lost["map50_95"], 2)
    )


if __name__ == "__main__":
    typer.run(main)
