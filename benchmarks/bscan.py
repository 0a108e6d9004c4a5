"""The B-scan figures, all on simulated images from seeds that no model has seen.

python benchmarks/bscan.py bundle BUNDLE      accuracy, false alarms, seams and speed
python benchmarks/bscan.py ablations --out DIR    planes against RGB, denoising, augmentation
"""

import logging
import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from dmcep import Detector
from dmcep.cli.output import print_table, show_log
from dmcep.core.machine import cpu_description, keep_freed_memory
from dmcep.core.table import Table
from dmcep.data.augment import Augmentation
from dmcep.data.dataset import open_dataset
from dmcep.data.synth import bscan
from dmcep.data.synth.write import write_bscan_set
from dmcep.eval.bootstrap import compare_runs
from dmcep.eval.thresholds import with_chosen_thresholds
from dmcep.perf.timing import time_interleaved
from dmcep.reports.tables import change, evaluation_table, percent
from dmcep.vision.boxes import pairwise_iou
from dmcep.vision.images import encode
from dmcep.vision.instrument import PACKAGED, load_instrument
from dmcep.workflows.evaluation import evaluate_split

app = typer.Typer()
INSTRUMENT = load_instrument(PACKAGED)
STRIP_PX = 50 * INSTRUMENT.width
UNCHANGED = Augmentation(mosaic=0, affine=0, shift=0, flip_across=0, flip_along=0, light=0, shear=0)


@app.command()
def bundle(path: Path, images: int = 1000, km: float = 3.0) -> None:
    detector = Detector(path)
    with tempfile.TemporaryDirectory() as name:
        write_bscan_set(Path(name) / "set", {"test": images}, seed=777)
        dataset = open_dataset(Path(name) / "set")
        print_table(evaluation_table(evaluate_split(detector, dataset, "test").to_json(), "PNG"))
        image = dataset.samples("test")[0].read(with_depth=False)[0]
        for sample in dataset.samples("test"):
            copy = encode(sample.read(with_depth=False)[0], ".jpg", 85)
            sample.image.with_suffix(".jpg").write_bytes(copy)
            sample.image.unlink()
        copies = evaluate_split(detector, open_dataset(Path(name) / "set"), "test")
        print_table(evaluation_table(copies.to_json(), "JPEG copies, at quality 85"))
    print(f"False alarms on sound rail: {false_alarms_per_km(detector, km):.1f} per km")
    print("In strips:", strip_counts(detector))
    strips = {n: rendered(n * INSTRUMENT.width, 0, 0.4).image for n in (10, 100)}
    lossy = cv2.imdecode(np.frombuffer(encode(image, ".jpg", 85), np.uint8), cv2.IMREAD_COLOR)
    inputs = {"one image": image, "its JPEG copy": lossy}
    inputs |= {f"a strip of {n}": strip for n, strip in strips.items()}
    timed = time_interleaved({k: partial(detector, x) for k, x in inputs.items()}, 2)
    rows = [(name, f"{x.p50_ms:.1f}", f"{x.p99_ms:.1f}") for name, x in timed.items()]
    title = f"From pixels to boxes, on {detector.backend.name} ({cpu_description()})"
    print_table(Table(title, ("", "p50, ms", "p99, ms"), rows))


@app.command()
def ablations(
    out: Annotated[Path, typer.Option()],
    seed: Annotated[list[int], typer.Option()] = [0, 1],  # noqa: B006
) -> None:
    """With as few training images as the paper has."""
    from dmcep.tasks.bscan.task import BscanTask
    from dmcep.train.recipe import default_recipe
    from dmcep.train.run import BEST, train

    defaults = default_recipe(BscanTask)
    show_log(logging.WARNING)
    keep_freed_memory()
    write_bscan_set(out / "data", {"train": 180, "val": 100, "test": 500}, seed=2)
    clean = open_dataset(out / "data")
    noisy = replace(clean, instrument=replace(INSTRUMENT, speck_px=0))
    variants = {
        "RGB": (replace(clean, instrument=None), UNCHANGED),
        "planes": (noisy, UNCHANGED),
        "planes, denoised": (clean, UNCHANGED),
        "planes, denoised, augmented": (clean, defaults.schedule.augment),
    }
    runs: dict[str, list] = {name: [] for name in variants}
    rows, before = [], None
    for name, (dataset, augment) in variants.items():
        alarms = []
        for each in seed:
            schedule = replace(
                defaults.schedule, epochs=10, learning_rate=0.006, augment=augment, seed=each
            )
            model = replace(defaults.model, width=0.125)
            recipe = replace(defaults, model=model, schedule=schedule, validate_every=10)
            train(dataset, folder := out / f"{name} {each}", recipe, resume=True)
            detector = Detector(folder / BEST)
            chosen = with_chosen_thresholds(evaluate_split(detector, dataset, "val"))
            detector.thresholds = chosen.thresholds
            runs[name].append(evaluate_split(detector, dataset, "test"))
            sound = (rendered(INSTRUMENT.width, n, 0).image for n in range(377))  # 1 km.
            alarms.append(sum(len(detector(image)) for image in sound))
        scores = [
            np.mean([getattr(x.overall, k) for x in runs[name]])
            for k in ("map50", "map50_95", "precision", "recall")
        ]
        step = before and asdict(compare_runs(runs[before], runs[name])["map50_95"])
        rows.append((name, *map(percent, scores), change(step), f"{np.mean(alarms):.0f}"))
        before = name
    header = "", "mAP50", "mAP50-95", "P", "R", "against the row above", "false alarms / km"
    print_table(Table("On 500 simulated test images", header, rows))


def rendered(width: int, number: int, defect_share: float) -> bscan.Scan:
    return bscan.render(INSTRUMENT, width, np.random.default_rng([778, number]), defect_share)


def false_alarms_per_km(detector: Detector, km: float) -> float:
    strip_km = STRIP_PX * INSTRUMENT.mm_per_px / 1e6
    count = round(km / strip_km)
    return (
        sum(len(detector(rendered(STRIP_PX, n, 0).image)) for n in range(count)) / count / strip_km
    )


def strip_counts(detector: Detector) -> dict[str, int]:
    counts = dict.fromkeys(("defects", "reported once", "twice", "cracked holes", "right side"), 0)
    for number in range(100, 112):
        scan = rendered(STRIP_PX, number, 0.4)
        found, truth = detector(scan.image), scan.labels.scaled(STRIP_PX, INSTRUMENT.height)
        hits = (pairwise_iou(truth.boxes, found.boxes) > 0.1) & (
            truth.classes[:, None] == found.classes
        )
        for row, side in zip(hits, scan.sides, strict=True):
            counts["defects"] += 1
            counts["reported once"] += int(row.sum() == 1)
            counts["twice"] += int(row.sum() > 1)
            counts["cracked holes"] += bool(side)
            counts["right side"] += bool(side and row.any() and found.sides[row.argmax()] == side)
    return counts


if __name__ == "__main__":
    app()
