"""Commands that need torch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from dmcep.cli.options import Checkpoint, Data, Device, Json, Out, RecipeFile, Resume
from dmcep.cli.output import check_target, print_table, save_json, show_log
from dmcep.core.errors import require_workstation


class TargetName(str, Enum):
    cpu = "cpu"
    tensorrt = "tensorrt"


class TaskName(str, Enum):
    track = "track"
    bscan = "bscan"


class PrecisionName(str, Enum):
    fp32 = "fp32"
    fp16 = "fp16"
    int8 = "int8"


def demo(
    out: Out = Path("runs/demo"),
    task: Annotated[TaskName, Option(help="Fasteners, or ultrasonic B-scans.")] = TaskName.track,
    json: Json = None,
) -> None:
    """Render frames, compress the packaged checkpoint, and show the ladder."""
    require_workstation()
    from dmcep.core.machine import keep_freed_memory
    from dmcep.workflows.demo import run_demo

    keep_freed_memory()
    check_target(json)
    ladder = run_demo(out, task.value)
    _finish_ladder(ladder, out, json, f"Pictures of detections: {out / 'detections'}")


def train(
    data: Data,
    out: Out,
    recipe: RecipeFile = None,
    init: Annotated[Path | None, Option(help="Start from this checkpoint's network.")] = None,
    teacher: Annotated[
        Path | None, Option(help="A model that labels the frames that have no label file.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="In place of the recipe's.")] = None,
    resume: Resume = False,
    device: Device = None,
    json: Json = None,
) -> None:
    """Train a DMCEP or a B-scan network, and write OUT/best.safetensors."""
    require_workstation()
    from dmcep.core.config import load_settings
    from dmcep.data.dataset import open_dataset
    from dmcep.train import run
    from dmcep.train.recipe import BSCAN_RECIPE, Recipe
    from dmcep.workflows.detector import Detector

    check_target(json)
    dataset = open_dataset(data)
    settings = load_settings(Recipe, recipe, BSCAN_RECIPE if dataset.instrument else None)
    if epochs:
        settings = replace(settings, schedule=replace(settings.schedule, epochs=epochs))
    with _main_process(device) as is_main_process:
        opened = Detector(teacher, throughput=True) if teacher else None
        history = run.train(dataset, out, settings, init, resume, device, opened)
    if not is_main_process or not (best := run.best_epoch(history)):
        return
    scores = f"mAP50 {best.map50:.3f}, mAP50-95 {best.map50_95:.3f}"
    print(f"Wrote {out / run.BEST}: epoch {best.epoch}, val {scores}")
    save_json(json, {"best": asdict(best), "epochs": [asdict(epoch) for epoch in history]})


def compress(
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or a bundle from `dmcep import`.")],
    data: Data,
    out: Out,
    max_drop: Annotated[
        float | None, Option(min=-100, max=100, help="Points of mAP50-95 to spend. [default: 1]")
    ] = None,
    target: Annotated[
        TargetName | None, Option(help="[default: tensorrt where there is a GPU, else cpu]")
    ] = None,
    minutes: Annotated[float | None, Option(min=0, help="The time budget. [default: 30]")] = None,
    costs: Annotated[Path | None, Option(help="The target's times, from `dmcep profile`.")] = None,
    recipe: RecipeFile = None,
    resume: Resume = False,
    device: Device = None,
    json: Json = None,
) -> None:
    """Find the fastest model within the accuracy budget, and write it as OUT/bundle."""
    require_workstation()
    from dmcep.compress import ladder
    from dmcep.compress.recipe import CompressRecipe
    from dmcep.core.config import load_settings
    from dmcep.data.dataset import open_dataset

    check_target(json)
    settings = load_settings(CompressRecipe, recipe)
    if max_drop is not None:
        settings = replace(settings, budget=replace(settings.budget, max_drop=max_drop))
    if minutes is not None:
        settings = replace(settings, minutes=minutes)
    if target:
        settings = replace(settings, target=target.value)
    dataset = open_dataset(data)
    with _main_process(device) as is_main_process:
        if not is_main_process:
            return ladder.assist(checkpoint, dataset, device)
        figures = ladder.compress(checkpoint, dataset, out, settings, resume, device, costs)
    _finish_ladder(figures, out, json)


def export(
    checkpoint: Checkpoint,
    out: Out,
    precision: Annotated[
        PrecisionName | None,
        Option(help="[default: int8 if the checkpoint is calibrated, or fp32]"),
    ] = None,
    data: Annotated[
        Path | None, Option(help="Calibrate on its train split; choose thresholds on its val.")
    ] = None,
    batch: Annotated[int, Option(min=1, max=64, help="Frames per call of the engine.")] = 1,
) -> None:
    """Write one bundle, with no search."""
    require_workstation()
    from dmcep.data.dataset import open_dataset
    from dmcep.runtime.bundle import Bundle
    from dmcep.workflows.exporting import export_bundle

    dataset = open_dataset(data) if data else None
    export_bundle(checkpoint, out, precision.value if precision else None, dataset, batch)
    print(f"Wrote {out}")
    for target, graph in Bundle(out).manifest.graphs.items():
        scores = [f"{100 * each.map50_95:.1f} on {name}" for name, each in graph.measured.items()]
        accuracy = f"val mAP50-95 {', '.join(scores)}" if scores else "accuracy not measured"
        print(f"  {target}.onnx: {graph.precision.upper()}, {accuracy}")


def import_(
    graph: Annotated[Path, Argument(help="Another detector's .onnx file.")],
    out: Out,
    spec: Annotated[
        Path | None, Option(help="Its preprocessing and outputs. Ultralytics exports need none.")
    ] = None,
    data: Annotated[
        Path | None, Option(help="Score it and choose thresholds on this set's val split.")
    ] = None,
    json: Json = None,
) -> None:
    """Make a bundle of someone else's detector."""
    require_workstation()
    from dmcep.benchmarks.tables import evaluation_table
    from dmcep.data.dataset import open_dataset
    from dmcep.workflows.importing import import_detector

    check_target(json)
    dataset = open_dataset(data) if data else None
    imported = import_detector(graph, out, spec, dataset)
    figures = imported.evaluation.to_json() if imported.evaluation else {}
    if dataset:
        title = f"{figures['images']} {'synthetic ' * dataset.synthetic}val frames"
        print_table(evaluation_table(figures, title))
    print(f"Wrote {out}" + ". Add --data to measure it, and to check its spec." * (not dataset))
    if imported.doubts:
        print(
            "WARNING: the preprocessing seems to be described wrongly.", *imported.doubts, sep="\n"
        )
    save_json(json, figures | {"doubts": imported.doubts})


@contextmanager
def _main_process(device: str | None) -> Iterator[bool]:
    """Join the other processes under `torchrun`. Only the main process reports."""
    from dmcep.core.machine import keep_freed_memory
    from dmcep.model.device import pick_device
    from dmcep.train.distributed import init_distributed

    keep_freed_memory()
    with init_distributed(pick_device(device)) as dist:
        if not dist.is_main_process:
            show_log(logging.WARNING)
        yield dist.is_main_process


def _finish_ladder(ladder: dict[str, Any], out: Path, json: Path | None, *notes: str) -> None:
    from dmcep.benchmarks import tables

    result = ladder["result"]
    print_table(tables.class_table(result["classes"], f"Change by class on {result['split']}"))
    print_table(tables.degraded_table(ladder))
    print_table(tables.step_table(ladder))
    where = f"Bundle: {out / 'bundle'}", *notes, f"Report: {out / 'report.html'}"
    print(*tables.ladder_summary(ladder), *where, sep="\n")
    save_json(json, ladder)
    if result["breach"]:
        raise Exit(1)
