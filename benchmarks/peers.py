"""Our result beside the general tools' and other detectors, on one set of test frames.

    python benchmarks/peers.py RUN --data DATA --out DIR

RUN is a folder from `dmcep compress`. Trained peers are kept in DIR, so the command resumes.
"""

import json
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import onnx
import stock_tools
import torch
import typer
from contenders import Contender, Runnable, timed_apart

from dmcep.cli.output import print_table, show_log
from dmcep.compress.passes.distill import fine_tuned
from dmcep.compress.passes.resolution import with_input_size
from dmcep.compress.recipe import CompressRecipe
from dmcep.core.files import write_json
from dmcep.core.log import log
from dmcep.core.machine import cpu_description
from dmcep.core.table import Table
from dmcep.data.dataset import Dataset, open_dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.bootstrap import compare
from dmcep.eval.evaluate import Evaluation, evaluate
from dmcep.eval.thresholds import with_chosen_thresholds
from dmcep.export.trace import trace
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.device import pick_device
from dmcep.model.network import Dmcep
from dmcep.reports.tables import change, percent
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import cpu_backends, default_backend
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import Feed, to_feed
from dmcep.vision.spec import InputSpec
from dmcep.workflows.importing import import_detector

FP32, FURTHER = "FP32", "FP32, trained further"
CHOOSING_FRAMES = 100
ACCURATE_ENOUGH = 0.01
"""A tool's best setting is its fastest within this much mAP50-95 of its most accurate."""
Settings = list[tuple[str, Runnable, InputSpec]]


class Splits:
    """A data set's frames, at each contender's own size."""

    def __init__(self, dataset: Dataset, spec: InputSpec) -> None:
        self.names = dataset.names
        self.train, self.val, self.test = (
            FrameSet(dataset, split, spec) for split in ("train", "val", "test")
        )

    def feeds(self, spec: InputSpec) -> list[Feed]:
        frames = self.train.at(spec).balanced(CompressRecipe().calibration_frames)
        return [to_feed([frame]) for frame in frames]


def main(
    run: Path,
    data: Annotated[Path, typer.Option(help="The data set that RUN was compressed on.")],
    out: Annotated[Path, typer.Option()],
    tool: Annotated[list[str], typer.Option(help="The INT8 tools to try.")] = [*stock_tools.INT8],  # noqa: B006
    ratio: Annotated[list[float], typer.Option(help="For magnitude pruning.")] = [0.4, 0.6, 0.75],  # noqa: B006
    training: Annotated[
        bool, typer.Option(help="--no-training leaves out the trained peers.")
    ] = True,
    narrow: Annotated[float, typer.Option(help="The narrow model's width.")] = 1 / 16,
    yolo: Annotated[list[Path], typer.Option(help="An Ultralytics export to compare with.")] = [],  # noqa: B006
    stacked: Annotated[
        Path | None, typer.Option(help="DATA as stacked_streams.py writes it, for --yolo.")
    ] = None,
) -> None:
    show_log(logging.INFO)
    original = load_checkpoint(min(run.glob("steps/01-fold*/model.safetensors")))
    splits = Splits(open_dataset(data), original.spec.input)
    entries = [(*each, splits) for each in own_model(run, original, splits, tool)]
    if training:
        entries += [(*each, splits) for each in trainees(run, original, splits, ratio, narrow, out)]
    for path in yolo:
        entries += other_detector(path, open_dataset(stacked or data))

    contenders, validated, tested = {}, {}, {}
    for name, settings, frames in entries:
        label, contender = best(settings, frames)
        pipeline, name = contender.pipeline(), f"{name}: {label}"
        validated[name] = with_chosen_thresholds(evaluate(pipeline, frames.val.at(contender.spec)))
        pipeline.thresholds = validated[name].thresholds
        contenders[name] = replace(contender, thresholds=tuple(pipeline.thresholds.tolist()))
        tested[name] = evaluate(pipeline, frames.test.at(contender.spec))
        log.info("Measured %s", name)
    originals = [name for name in tested if name.startswith(FP32)]
    stronger = max(originals, key=lambda name: validated[name].overall.map50_95)
    report(out, timed_apart(contenders, 15), tested, originals[0], stronger)


def report(
    out: Path,
    timed: dict[str, dict[str, float]],
    tested: dict[str, Evaluation],
    original: str,
    stronger: str,
) -> None:
    rows: dict[str, Any] = {
        name: {
            "latency_ms": timed[name]["network"],
            "pixels_to_boxes_ms": timed[name]["pixels"],
            "speedup": timed[original]["network"] / timed[name]["network"],
            "scores": evaluation.to_json(),
            **asdict(compare(tested[stronger], evaluation)),
        }
        for name, evaluation in tested.items()
    }
    content = {"hardware": cpu_description(), "reference": stronger, "contenders": rows}
    write_json(out / "peers.json", content)
    cells = [
        (
            name,
            f"{x['latency_ms']:.2f}",
            f"{x['speedup']:.1f}x",
            f"{x['pixels_to_boxes_ms']:.2f}",
            percent(x["scores"]["map50_95"]),
            change(x["map50_95"], 2),
        )
        for name, x in rows.items()
    ]
    header = ("", "ms", "speed", "pixels to boxes, ms", "mAP50-95", "change")
    print_table(Table(f"{cpu_description()}. Changes are against {stronger}", header, cells))


def own_model(
    run: Path, original: Dmcep, splits: Splits, tools: list[str]
) -> Iterator[tuple[str, Settings]]:
    """A stock tool may use the original's input size, or that of our result."""
    yield FP32, sized(stock_tools.unquantized(trace(original)), original.spec.input)
    for row in ladder(run)["frontier"]:
        bundle = Bundle(run / row["bundle"])
        for name in cpu_backends() if row["chosen"] else [default_backend(bundle)]:
            runnable = [(f"on {name}", Runnable(name, bundle.graph("cpu")))]
            title = f"dmcep {row['bundle']}" + " (chosen)" * row["chosen"]
            yield title, sized(runnable, bundle.manifest.input)
    models = {each.spec.input.width: each for each in (original, at_our_size(run, original))}
    for tool in tools:
        variants = (
            sized(stock_tools.INT8[tool](each, splits.feeds(each.spec.input)), each.spec.input)
            for each in models.values()
        )
        yield tool, [setting for each in variants for setting in each]


def trainees(
    run: Path, original: Dmcep, splits: Splits, ratios: list[float], narrow: float, out: Path
) -> Iterator[tuple[str, Settings]]:
    """Each gets our optimizer, our samples, and as many steps as our result had.

    The original takes them in runs as long as our fine-tunings, and the others in one.
    """
    recovery, small = CompressRecipe().recovery, at_our_size(run, original)
    runs = [x["training_steps"] for x in ladder(run)["steps"] if x["kept"] and x["training_steps"]]

    def trained(name: str, model: Dmcep, lengths: list[int], rate: float) -> Dmcep:
        for number, steps in enumerate(lengths, 1):
            epochs, folder = -(-steps // recovery.steps_per_epoch), out / name / str(number)
            schedule: Schedule = replace(recovery, epochs=epochs, learning_rate=rate)
            if not (result := folder / "model.safetensors").exists():
                frames, state = splits.train.at(model.spec.input), folder / "resume.safetensors"
                model = fine_tuned(model.to(pick_device()), None, frames, schedule, state)
                save_checkpoint(model, result)
            model = load_checkpoint(result)
        return model

    further = trained(FURTHER, original, runs, 0.0005)
    yield FURTHER, sized(stock_tools.on_every_runtime(trace(further)), further.spec.input)
    torch.manual_seed(0)
    entrants = {
        f"Torch-Pruning {ratio:.0%}": (stock_tools.magnitude_pruned(small, ratio), 0.002)
        for ratio in ratios
    }
    shape = replace(original.spec.architecture, width=narrow)
    entrants[f"Width {narrow:g} from scratch"] = (
        Dmcep(replace(small.spec, architecture=shape)),
        0.006,
    )
    for name, (model, rate) in entrants.items():
        graph, spec = trace(trained(name, model, [sum(runs)], rate)), small.spec.input
        yield f"{name} + NNCF", sized(stock_tools.openvino_nncf(graph, splits.feeds(spec)), spec)


def other_detector(path: Path, dataset: Dataset) -> Iterator[tuple[str, Settings, Splits]]:
    """Its time from pixels to boxes leaves out the stacking of the streams."""
    with tempfile.TemporaryDirectory() as folder:
        import_detector(path, Path(folder) / "bundle", None, None)
        bundle = Bundle(Path(folder) / "bundle")
        graph, spec = onnx.load_from_string(bundle.graph("cpu")), bundle.manifest.input
    splits = Splits(dataset, spec)
    yield path.stem, sized(stock_tools.unquantized(graph), spec), splits
    quantized = stock_tools.openvino_nncf(graph, splits.feeds(spec))
    yield f"{path.stem} + NNCF", sized(quantized, spec), splits


def best(settings: Settings, splits: Splits) -> tuple[str, Contender]:
    sample = splits.val.samples[0]
    contenders = {
        k: Contender(runnable, splits.names, spec, sample) for k, runnable, spec in settings
    }
    if len(contenders) == 1:
        return contenders.popitem()
    timed, accuracy = timed_apart(contenders, 3), {}
    for name, contender in contenders.items():
        frames = splits.val.at(contender.spec).pick(range(min(len(splits.val), CHOOSING_FRAMES)))
        accuracy[name] = evaluate(contender.pipeline(), frames).overall.map50_95
        log.info("  %s: %.2f ms, val mAP50-95 %.3f", name, timed[name]["network"], accuracy[name])
    good = [k for k in contenders if accuracy[k] >= max(accuracy.values()) - ACCURATE_ENOUGH]
    name = min(good, key=lambda name: timed[name]["network"])
    return name, contenders[name]


def sized(variants: stock_tools.Variants, spec: InputSpec) -> Settings:
    return [(f"{spec.width}x{spec.height}, {name}", runnable, spec) for name, runnable in variants]


def at_our_size(run: Path, original: Dmcep) -> Dmcep:
    size = Bundle(run / "bundle").manifest.input
    return with_input_size(original, size.height, size.width)


def ladder(run: Path) -> dict[str, Any]:
    return json.loads((run / "ladder.json").read_bytes())


if __name__ == "__main__":
    typer.run(main)
