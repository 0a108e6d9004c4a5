"""Our result beside the general tools': one checkpoint, one set of frames, timed interleaved.

    python benchmarks/peers.py RUN --data DATA --out DIR

RUN is a folder from `dmcep compress`. Trained peers are kept in DIR, so the command resumes.
"""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import stock_tools
import torch
import typer

from dmcep.cli.output import print_table, show_log
from dmcep.compress.passes.distill import fine_tuned
from dmcep.compress.recipe import CompressRecipe
from dmcep.core.files import write_json
from dmcep.core.log import log
from dmcep.core.machine import cpu_description
from dmcep.core.table import Table
from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.bootstrap import compare
from dmcep.eval.evaluate import evaluate
from dmcep.eval.thresholds import with_chosen_thresholds
from dmcep.export.trace import trace
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.network import Dmcep
from dmcep.perf.timing import time_interleaved
from dmcep.reports.tables import change, percent
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import cpu_backends, open_backend
from dmcep.runtime.pipeline import Pipeline
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import Feed, to_feed

FURTHER = "The original, trained further"
Entrants = dict[str, tuple[Dmcep, list[Schedule]]]
CHOOSING_FRAMES = 100
ACCURATE_ENOUGH = 0.01
"""A tool's best setting is its fastest within this much mAP50-95 of its most accurate."""


def main(
    run: Path,
    data: Annotated[Path, typer.Option(help="The data set that RUN was compressed on.")],
    out: Annotated[Path, typer.Option()],
    ratio: Annotated[list[float], typer.Option(help="For magnitude pruning.")] = [0.5, 0.75],  # noqa: B006
    training: Annotated[
        bool, typer.Option(help="--no-training leaves out the trained peers.")
    ] = True,
    narrow: Annotated[float, typer.Option(help="The narrow model's width.")] = 1 / 16,
) -> None:
    show_log(logging.INFO)
    original = load_checkpoint(min(run.glob("steps/01-fold*/model.safetensors")))
    spec, dataset = original.spec, open_dataset(data)
    train, val = (FrameSet(dataset, split, spec.input) for split in ("train", "val"))
    feeds = [to_feed([frame]) for frame in train.balanced(CompressRecipe().calibration_frames)]
    frames = FrameSet(dataset, "test", spec.input)

    contenders: dict[str, Pipeline] = {}
    entrants = trainees(run, original, ratio, narrow) if training else {}
    for tool, variants in tools(run, original, train, feeds, out, entrants):
        pipelines = {k: Pipeline(backend, spec.names, spec.input) for k, backend in variants}
        for settings in (
            pipelines if tool in ("FP32", "dmcep") else [best(pipelines, val, feeds[0])]
        ):
            contenders[f"{tool}, {settings}"] = pipeline = pipelines[settings]
            pipeline.thresholds = with_chosen_thresholds(evaluate(pipeline, val)).thresholds
        log.info("Prepared %s", tool)

    timed = time_interleaved({k: partial(p.backend, feeds[0]) for k, p in contenders.items()}, 3)
    scored = {name: evaluate(pipeline, frames) for name, pipeline in contenders.items()}
    reference = min((k for k in timed if k.startswith("FP32")), key=lambda k: timed[k].p50_ms)
    rows: dict[str, Any] = {
        name: {
            "latency_ms": timed[name].p50_ms,
            "speedup": timed[reference].p50_ms / timed[name].p50_ms,
            "scores": evaluation.to_json(),
            **asdict(compare(scored[reference], evaluation)),
        }
        for name, evaluation in scored.items()
    }
    write_json(out / "peers.json", {"hardware": cpu_description(), "contenders": rows})
    cells = [
        (
            name,
            f"{x['latency_ms']:.2f}",
            f"{x['speedup']:.1f}x",
            percent(x["scores"]["map50_95"]),
            change(x["map50_95"], 2),
        )
        for name, x in rows.items()
    ]
    print_table(Table(cpu_description(), ("", "ms", "speed", "mAP50-95", "change"), cells))


def tools(
    run: Path,
    original: Dmcep,
    train: FrameSet,
    feeds: list[Feed],
    out: Path,
    entrants: Entrants,
) -> Iterator[tuple[str, stock_tools.Variants]]:
    graph, bundle = trace(original), Bundle(run / "bundle")
    yield "FP32", stock_tools.unquantized(graph)
    yield "dmcep", ((f"on {name}", open_backend(bundle, name)) for name in cpu_backends())
    yield "dmcep before INT8", stock_tools.on_every_runtime(trace(last_float_model(run)))
    yield "quantize_static", stock_tools.onnxruntime_static(graph, feeds)
    yield "NNCF", stock_tools.openvino_nncf(graph, feeds)
    yield "ModelOpt", stock_tools.on_every_runtime(stock_tools.modelopt_default(original, feeds))

    for name, (model, schedules) in entrants.items():
        for number, schedule in enumerate(schedules, 1):
            model = trained(model, train, schedule, out / name / str(number))
        graph = trace(model)
        if name == FURTHER:
            yield name, stock_tools.on_every_runtime(graph)
        else:
            yield f"{name} + NNCF", stock_tools.openvino_nncf(graph, feeds)


def trainees(run: Path, original: Dmcep, ratios: list[float], narrow: float) -> Entrants:
    """Each gets our optimizer, our samples, and as many steps as our result had.

    The original takes them in runs as long as our fine-tunings, and the others in one.
    """
    recovery = CompressRecipe().recovery
    runs = [x["training_steps"] for x in read_steps(run) if x["kept"] and x["training_steps"]]

    def schedule(steps: int, rate: float) -> Schedule:
        return replace(recovery, epochs=-(-steps // recovery.steps_per_epoch), learning_rate=rate)

    torch.manual_seed(0)
    pruned = {ratio: stock_tools.magnitude_pruned(original, ratio) for ratio in ratios}
    shape = replace(original.spec.architecture, width=narrow)
    return {
        **{f"Torch-Pruning {k:.0%}": (v, [schedule(sum(runs), 0.002)]) for k, v in pruned.items()},
        f"Width {narrow:g} from scratch": (
            Dmcep(replace(original.spec, architecture=shape)),
            [schedule(sum(runs), 0.006)],
        ),
        FURTHER: (original, [schedule(steps, 0.0005) for steps in runs]),
    }


def best(pipelines: dict[str, Pipeline], val: FrameSet, feed: Feed) -> str:
    frames = list(val.pick(range(min(len(val), CHOOSING_FRAMES))))
    timed = time_interleaved({k: partial(p.backend, feed) for k, p in pipelines.items()}, 0.3)
    accuracy = {k: evaluate(pipeline, frames).overall.map50_95 for k, pipeline in pipelines.items()}
    for name in pipelines:
        log.info("  %s: %.2f ms, val mAP50-95 %.3f", name, timed[name].p50_ms, accuracy[name])
    good = [
        name for name in pipelines if accuracy[name] >= max(accuracy.values()) - ACCURATE_ENOUGH
    ]
    return min(good, key=lambda name: timed[name].p50_ms)


def trained(model: Dmcep, frames: FrameSet, schedule: Schedule, folder: Path) -> Dmcep:
    if not (result := folder / "model.safetensors").exists():
        save_checkpoint(
            fine_tuned(model, None, frames, schedule, folder / "resume.safetensors"), result
        )
    return load_checkpoint(result)


def read_steps(run: Path) -> list[dict[str, Any]]:
    return json.loads((run / "ladder.json").read_bytes())["steps"]


def last_float_model(run: Path) -> Dmcep:
    step = [x for x in read_steps(run) if x["kept"] and x["precision"] != "int8"][-1]
    return load_checkpoint((run / step["bundle"]).parent / "model.safetensors")


if __name__ == "__main__":
    typer.run(main)
