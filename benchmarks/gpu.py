"""A wide model on a GPU at 640 pixels, through the stock paths and through ours, interleaved.

    python benchmarks/gpu.py --out runs/gpu

It renders, trains, prunes, fine-tunes and times. Each stage is kept in the folder, and training
resumes by the epoch, so the command can be stopped and run again.
"""

import importlib.util
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer

from dmcep.cli.output import print_table, show_log
from dmcep.compress.costs import COST_MODELS
from dmcep.compress.passes.channels import with_fewer_channels
from dmcep.compress.passes.distill import fine_tuned, with_relu
from dmcep.compress.passes.fusion_weights import with_constant_weights
from dmcep.compress.passes.smcfa import BranchPruner, Cut
from dmcep.compress.recipe import CompressRecipe
from dmcep.core.files import write_json
from dmcep.core.parallel import ordered_map
from dmcep.core.table import Table
from dmcep.data.dataset import Dataset, open_dataset
from dmcep.data.frames import FrameSet
from dmcep.data.synth.write import split_counts, write_track_set
from dmcep.eval.bootstrap import compare
from dmcep.eval.evaluate import evaluate
from dmcep.model.architecture import Architecture
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.cuda_backend import CudaBackend
from dmcep.model.device import pick_device
from dmcep.model.fold import folded
from dmcep.model.network import Dmcep
from dmcep.perf.timing import time_interleaved
from dmcep.reports.tables import change, percent
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.pipeline import Pipeline
from dmcep.train.recipe import Recipe, Schedule
from dmcep.train.run import BEST, train
from dmcep.vision.preprocess import Feed, to_feed

STREAMED = 2000


def main(
    out: Annotated[Path, typer.Option()],
    width: float = 1.0,
    size: int = 640,
    count: int = 3579,
    epochs: int = 8,
) -> None:
    show_log(logging.INFO)
    pick_device("cuda")
    dataset, original, pruned, frames = prepare_models(out, width, size, count, epochs, "cuda")
    test, rows = FrameSet(dataset, "test", original.spec.input), {}
    for batch in 1, 8:
        feed = to_feed([test.frame(index % len(test)) for index in range(batch)])
        backends = dict(contenders(original, pruned, frames, batch))
        pipelines = {k: Pipeline(b, dataset.names, test.spec) for k, b in backends.items()}
        scored = {name: evaluate(pipeline, test) for name, pipeline in pipelines.items()}
        timed = time_interleaved({k: partial(backend, feed) for k, backend in backends.items()}, 3)
        for name, pipeline in pipelines.items():
            rows[f"{name}, batch {batch}"] = {
                **asdict(timed[name]),
                **asdict(scored[name].overall),
                "fps": 1000 * batch / timed[name].p50_ms,
                "drop": asdict(compare(next(iter(scored.values())), scored[name]).map50_95),
                "streaming_share": streaming_share(pipeline, dataset, feed),
            }
    gpu = torch.cuda.get_device_name()
    write_json(out / "gpu.json", {"gpu": gpu, "width": width, "synthetic": True, "rows": rows})
    cells = [
        (
            name,
            *(f"{x[key]:.2f}" for key in ("fps", "p50_ms", "p99_ms")),
            *(percent(x[key]) for key in ("streaming_share", "map50", "map50_95")),
            change(x["drop"]),
        )
        for name, x in rows.items()
    ]
    header = ("", "FPS", "p50 ms", "p99 ms", "streaming %", "mAP50", "mAP50-95", "change")
    print_table(Table(f"{gpu}, width {width:g}, synthetic test frames", header, cells))


def prepare_models(
    out: Path, width: float, size: int, count: int, epochs: int, device: str
) -> tuple[Dataset, Dmcep, Dmcep, FrameSet]:
    """The passes at a fixed depth. The search needs TensorRT to time them on a GPU."""
    if not (out / "data").exists():
        write_track_set(out / "data", split_counts(count), 1, size)
    dataset, crop = open_dataset(out / "data"), max(size // 64, 2) * 32
    recipe = Recipe(Architecture(width), size, Schedule(epochs, learning_rate=0.002, crop=crop))
    train(dataset, out / "original", recipe, resume=True, device=device)
    original = load_checkpoint(out / "original" / BEST).to(device)
    frames = FrameSet(dataset, "train", original.spec.input)
    if not (cut := out / "cut.safetensors").exists():
        fitting = frames.balanced(32)
        pruner = BranchPruner(with_constant_weights(original, fitting), fitting)
        lean = pruner.apply([Cut(1, ()), Cut(2, ())])
        thin = with_fewer_channels(lean, 0.25, COST_MODELS["tensorrt"], frames, recipe.schedule)
        save_checkpoint(with_relu(thin), cut)
    schedule = replace(CompressRecipe().recovery, epochs=5 * epochs, crop=crop)
    student, state = load_checkpoint(cut).to(device), out / "recovery.safetensors"
    return dataset, original, fine_tuned(student, folded(original), frames, schedule, state), frames


class Compiled(CudaBackend):
    compile = staticmethod(lambda model, _: torch.compile(model, dynamic=False))


def contenders(
    original: Dmcep, pruned: Dmcep, frames: FrameSet, batch: int
) -> Iterator[tuple[str, Backend]]:
    for name, model in ("original", original), ("dmcep", pruned):
        yield f"{name}, torch.compile FP16", Compiled(model, batch)
    if not importlib.util.find_spec("tensorrt"):
        print("TensorRT is not installed, so its paths are unmeasured.")
        return
    import stock_tools

    from dmcep.export.calibration import CALIBRATION_FRAMES, calibrate
    from dmcep.export.graphs import lower
    from dmcep.export.half import to_half
    from dmcep.export.trace import trace
    from dmcep.runtime.loading import graph_backend

    calibration = frames.balanced(CALIBRATION_FRAMES)
    stock_int8 = stock_tools.modelopt_default(original, [to_feed([x]) for x in calibration], batch)
    ranges = calibrate(trace(pruned), calibration)
    for name, graph in (
        (
            "original, TensorRT FP16",
            lower(trace(original, batch), "tensorrt", "fp16", None).content,
        ),
        ("original, TensorRT INT8 by ModelOpt", to_half(stock_int8).SerializeToString()),
        ("dmcep, TensorRT INT8", lower(trace(pruned, batch), "tensorrt", "int8", ranges).content),
    ):
        yield name, graph_backend(graph, "tensorrt")


def streaming_share(pipeline: Pipeline, dataset: Dataset, feed: Feed) -> float:
    """Frames a second from arrays, over what the bare backend does with all its lanes busy."""
    pairs = [sample.read(with_depth=True) for sample in dataset.samples("test")[:16]]
    backend, start = pipeline.backend, time.perf_counter()
    for _ in ordered_map(backend, [feed] * (STREAMED // backend.batch), backend.lanes):
        pass
    bare_s = time.perf_counter() - start
    for _ in pipeline.stream(pairs[index % len(pairs)] for index in range(STREAMED)):
        pass
    return bare_s / (time.perf_counter() - start - bare_s)


if __name__ == "__main__":
    typer.run(main)
