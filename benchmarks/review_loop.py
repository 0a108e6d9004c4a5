"""Does reviewing pay? Run, review from the truth, export, train again, and count false alarms.

    python benchmarks/review_loop.py CHECKPOINT --look-alike drain

CHECKPOINT must have been trained on plain scenes alone, which have no look-alikes. Both trips have
one kind of them. The first trip is reviewed, and the second only measures. The control trains for
as long without the reviewed frames. An export that is already in --keep is used again.
"""

import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
import yaml

from dmcep import api
from dmcep.cli.output import print_table
from dmcep.core.table import Table
from dmcep.data.dataset import Dataset, open_dataset
from dmcep.data.synth.track import NAMES
from dmcep.data.synth.write import write_track_set
from dmcep.review.export import export_reviewed
from dmcep.service.settings import RunSettings
from dmcep.service.summary import summarize
from dmcep.service.verdicts import Verdict, save_verdicts
from dmcep.train.recipe import Recipe, Schedule
from dmcep.vision.boxes import pairwise_iou
from dmcep.workflows.exporting import export_bundle
from dmcep.workflows.running import run_service

EPOCHS = 10


def main(
    checkpoint: Path,
    look_alike: Annotated[str, typer.Option(help="socket, paint, patch or drain.")] = "drain",
    frames: Annotated[int, typer.Option(help="In `train`, and in each trip.")] = 150,
    steps: int = 100,
    batch: int = 8,
    seed: int = 31,
    keep: Annotated[Path | None, typer.Option(help="A folder for all that is made.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as name:
        home = (keep or Path(name)).resolve()
        if not (home / "export").exists():
            first_trip(checkpoint, home, look_alike, frames, seed)
        plain, trips = open_dataset(home / "plain"), open_dataset(home / "trips")
        both = {x: [f"plain/images/{x}", f"export/images/{x}"] for x in ("train", "val")}
        (home / "data.yaml").write_text(yaml.safe_dump(both | {"names": list(NAMES)}))
        schedule = Schedule(EPOCHS, steps // EPOCHS, batch, learning_rate=0.001)
        for label, data in ("control", plain), ("reviewed", open_dataset(home / "data.yaml")):
            recipe = Recipe(schedule=schedule, validate_every=EPOCHS)
            trained = api.train(data, home / label / "trained", recipe=recipe, init=checkpoint)
            export_bundle(trained.checkpoint, home / label / "bundle", "fp32", data)

        defects = sum(int((trips.labels(x).classes > 0).sum()) for x in trips.samples("test"))
        rows = []
        for label in "before", "control", "reviewed":
            verdicts, found = reviewed(inspected(home, label, "test"), trips, "test")
            false = sum(x.verdict == "rejected" for x in verdicts.values())
            rows.append((label, str(false), f"{found} of {defects}", f"{found / defects:.1%}"))
    title = f"{frames} synthetic test frames with the look-alike `{look_alike}`"
    print_table(Table(title, ("model", "false alarms", "defects found", "recall"), rows))


def first_trip(checkpoint: Path, home: Path, look_alike: str, frames: int, seed: int) -> None:
    """Render both trips, and inspect, review and export the first."""
    write_track_set(home / "plain", {"train": frames, "val": frames // 2}, seed, 640)
    counts = {"train": frames, "test": frames}
    write_track_set(home / "trips", counts, seed + 1, 640, look_alikes=look_alike)
    export_bundle(checkpoint, home / "before/bundle", "fp32", open_dataset(home / "plain"))
    run = inspected(home, "before", "train")
    verdicts, _ = reviewed(run, open_dataset(home / "trips"), "train")
    save_verdicts(run, verdicts)
    for kind in "images", "depth", "labels":  # The export must need only the run.
        shutil.rmtree(home / "trips" / kind / "train")
    exported = export_reviewed(run, home / "export")
    print(f"Verdicts: {dict(Counter(x.verdict for x in verdicts.values()))}")
    print(f"Frames exported: {exported.frames}", *exported.lines(), sep="\n")


def inspected(home: Path, label: str, split: str) -> Path:
    source, run = home / "trips/images" / split, home / label / split
    run_service(home / label / "bundle", str(source), run, RunSettings())
    return run


def reviewed(run: Path, truth: Dataset, split: str) -> tuple[dict[str, Verdict], int]:
    """The verdicts of someone who knows the labels, and how many defects were found."""
    labels = {x.image.stem: truth.labels(x) for x in truth.samples(split)}
    verdicts, found = {}, set()
    for finding in summarize(run).listed:
        own = labels[finding.frame]
        iou = pairwise_iou(np.array([finding.box]), own.boxes)[0]
        if iou.max(initial=0) < 0.5:
            if finding.score is not None:
                verdicts[finding.id] = Verdict("rejected")
        elif (name := NAMES[own.classes[iou.argmax()]]) == finding.name:
            verdicts[finding.id] = Verdict("confirmed")
            found.add((finding.frame, iou.argmax()))
        else:
            verdicts[finding.id] = Verdict("relabelled", name)
    return verdicts, len(found)


if __name__ == "__main__":
    typer.run(main)
