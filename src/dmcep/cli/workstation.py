"""Commands that need torch."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from dmcep.cli.options import (
    Data,
    Device,
    Json,
    Model,
    Out,
    RecipeFile,
    Resume,
    SensorFile,
)
from dmcep.cli.output import print_table, save_json, show_log
from dmcep.core.errors import DmcepError, require_workstation

if TYPE_CHECKING:
    from dmcep.compress.result import CompressResult

TaskName = Literal["track", "bscan"]


def demo(
    out: Out = Path("runs/demo"),
    task: Annotated[TaskName, Option(help="Fasteners, or ultrasonic B-scans.")] = "track",
    json: Json = None,
) -> None:
    """Render frames, compress the packaged checkpoint, and show each step."""
    require_workstation()
    from dmcep.core.machine import keep_freed_memory
    from dmcep.workflows.demo import run_demo

    keep_freed_memory()
    result = run_demo(out, task)
    _show_compressed(result, out, json, f"Pictures of detections: {out / 'detections'}")


def train(
    data: Data,
    out: Out,
    recipe: RecipeFile = None,
    init: Annotated[Path | None, Option(help="Start from this checkpoint's network.")] = None,
    teacher: Annotated[
        Path | None, Option(help="A model that labels the frames that have no label file.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="Overrides the recipe's.")] = None,
    imgsz: Annotated[
        int | None, Option(help="The input's long side, in pixels. [default: the recipe's, or 320]")
    ] = None,
    tile: Annotated[
        int | None, Option(help="Cut frames into tiles of this side, for small defects. In pixels.")
    ] = None,
    batch: Annotated[
        int | None, Option(min=1, help="Samples per step. [default: the recipe's, or 16]")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="A time limit. The schedule is shortened to complete within it.")
    ] = None,
    resume: Resume = False,
    device: Device = None,
    json: Json = None,
) -> None:
    """Train a DMCEP or a B-scan network, and write OUT/best.safetensors."""
    from dmcep import api

    is_main_process = _start_process(device)
    result = api.train(
        data,
        out,
        recipe=recipe,
        init=init,
        teacher=teacher,
        epochs=epochs,
        imgsz=imgsz,
        tile=tile,
        batch=batch,
        minutes=minutes,
        resume=resume,
        device=device,
    )
    if is_main_process:
        scores = f"mAP50 {result.best.map50:.3f}, mAP50-95 {result.best.map50_95:.3f}"
        print(f"Wrote {result.checkpoint}: epoch {result.best.epoch}, val {scores}")
        save_json(json, result.to_json())


def compress(
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or a bundle from `dmcep import`.")],
    data: Data,
    out: Out,
    max_drop: Annotated[
        float | None, Option(min=-100, max=100, help="Points of mAP50-95 to spend. [default: 1]")
    ] = None,
    target: Annotated[
        Literal["cpu", "tensorrt"] | None,
        Option(help="[default: tensorrt where there is a GPU, else cpu]"),
    ] = None,
    minutes: Annotated[float | None, Option(min=0, help="The time budget. [default: 30]")] = None,
    min_fps: Annotated[
        float | None, Option(help="Choose the most accurate bundle this fast from pixels to boxes.")
    ] = None,
    costs: Annotated[Path | None, Option(help="The target's times, from `dmcep profile`.")] = None,
    recipe: RecipeFile = None,
    resume: Annotated[
        bool, Option("--resume", help="Not needed: the same command resumes.")
    ] = False,
    device: Device = None,
    json: Json = None,
) -> None:
    """Find the fastest model within the accuracy budget, and write it as OUT/bundle."""
    from dmcep import api

    _start_process(device)
    result = api.compress(
        checkpoint,
        data,
        out,
        recipe=recipe,
        max_drop=max_drop,
        target=target,
        minutes=minutes,
        min_fps=min_fps,
        costs=costs,
        device=device,
    )
    if result:
        _show_compressed(result, out, json)


def export(
    model: Model,
    out: Out,
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        Option(help="[default: int8 if the checkpoint is calibrated, or fp32]"),
    ] = None,
    data: Annotated[
        Path | None, Option(help="Calibrate on its train split; choose thresholds on its val.")
    ] = None,
    batch: Annotated[int, Option(min=1, max=64, help="Frames per call of the engine.")] = 1,
    standalone: Annotated[
        str | None,
        Option(metavar="WxH", help="Write one ONNX file, from this camera's bytes to final boxes."),
    ] = None,
    camera: Annotated[
        str | None,
        Option(metavar="WxH", help="Let TensorRT take this camera's bytes, and resize on the GPU."),
    ] = None,
    sensor: SensorFile = None,
) -> None:
    """Write one bundle, with no search, or one ONNX file for other runtimes."""
    require_workstation()
    from dmcep.data.dataset import open_dataset
    from dmcep.data.description import stated_sensor
    from dmcep.runtime.bundle import Bundle
    from dmcep.workflows import camera_export
    from dmcep.workflows.exporting import export_bundle

    size = camera if standalone is None else standalone
    if standalone is not None and camera is not None:
        raise DmcepError("--standalone and --camera write different things. Give one of them.")
    if size is None and (sensor or model.is_dir()):
        given = "--sensor describes a camera" if sensor else f"{model} is no checkpoint"
        raise DmcepError(f"{given}. Add --standalone WxH or --camera WxH.")
    if size is not None and batch > 1:
        raise DmcepError("A camera's graph takes one frame per call. Leave --batch out.")
    dataset = open_dataset(data) if data else None
    if size is None:
        export_bundle(model, out, precision, dataset, batch)
        print(f"Wrote {out}")
    else:
        write = camera_export.export_with_camera if camera else camera_export.export_standalone
        stated = stated_sensor(sensor) if sensor else None
        print(write(model, size, out, precision, dataset, stated))
    if standalone:
        return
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
    from dmcep.data.dataset import open_dataset
    from dmcep.reports.tables import evaluation_table
    from dmcep.workflows.importing import import_detector

    dataset = open_dataset(data) if data else None
    imported = import_detector(graph, out, spec, dataset)
    figures = imported.evaluation.to_json() if imported.evaluation else {}
    if dataset:
        title = f"{figures['images']} {'synthetic ' * dataset.synthetic}val frames"
        print_table(evaluation_table(figures, title))
    print(f"Wrote {out}" + ". Add --data to measure it, and to check its spec." * (not dataset))
    if imported.warnings:
        print(
            "WARNING: the preprocessing seems to be described wrongly.",
            *imported.warnings,
            sep="\n",
        )
    save_json(json, figures | {"doubts": imported.warnings})


def _start_process(device: str | None) -> bool:
    """Return whether this is the main process. Under `torchrun`, the others log only warnings."""
    require_workstation()
    from dmcep.core.machine import keep_freed_memory
    from dmcep.model.device import pick_device
    from dmcep.train.distributed import init_distributed

    keep_freed_memory()
    if not (is_main_process := init_distributed(pick_device(device)).is_main_process):
        show_log(logging.WARNING)
    return is_main_process


def _show_compressed(
    compressed: "CompressResult", out: Path, json: Path | None, *notes: str
) -> None:
    from dmcep.reports import tables

    search = compressed.to_json()
    result = search["result"]
    print_table(tables.class_table(result["classes"], f"Change by class on {result['split']}"))
    print_table(tables.degraded_table(search))
    print_table(tables.step_table(search))
    print_table(tables.frontier_table(search))
    where = f"Bundle: {out / 'bundle'}", *notes, f"Report: {out / 'report.html'}"
    print(*tables.compress_summary(search), *where, sep="\n")
    save_json(json, search)
    if compressed.failed:
        raise Exit(1)
