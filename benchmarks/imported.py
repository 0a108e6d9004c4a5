"""Compresses other people's detectors with no training labels, and times them beside NNCF's INT8.

    python benchmarks/imported.py yolo26n.onnx yolo11s.onnx --data DATA --out DIR

A graph that is no Ultralytics export needs a spec.yaml beside it. A checkpoint of our own is first
exported as a stranger's network. For a YOLO that was trained on two streams, DATA is what
stacked_streams.py wrote. Results are kept in DIR, so the command resumes.
"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import peers
import stock_tools
import torch
import typer
import yaml
from contenders import timed_apart
from torch import Tensor, nn

from dmcep import api
from dmcep.cli.output import show_log
from dmcep.data.dataset import Dataset, open_dataset
from dmcep.eval.evaluate import evaluate
from dmcep.importing.lifting import lift
from dmcep.model.architecture import TaskSpec
from dmcep.model.checkpoint import load_checkpoint
from dmcep.model.head import decode_boxes
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.runtime.backends.tensorrt.build import BuildSettings, build_plan
from dmcep.runtime.bundle import Bundle
from dmcep.vision.depth import DEPTH_LIMIT
from dmcep.vision.preprocess import to_feed
from dmcep.workflows.importing import import_detector

HOLE = -100


class Stranger(nn.Module):
    """One of our networks, with the plain inputs and outputs that others give theirs."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        self.network = load_checkpoint(checkpoint)

    def forward(self, gray: Tensor, relief: Tensor) -> tuple[Tensor, Tensor]:
        valid = (relief > HOLE / 2).float()
        depth = torch.cat([relief.clamp(-DEPTH_LIMIT, DEPTH_LIMIT) * valid, valid], 1)
        sides, logits = self.network(gray, depth)
        size = self.network.spec.input
        return decode_boxes(sides, self.network.cells(size.height, size.width)), logits


def export_as_stranger(checkpoint: Path, out: Path) -> Path:
    spec = (module := Stranger(checkpoint).eval()).network.spec
    example = tuple(torch.zeros(1, 1, spec.input.height, spec.input.width) for _ in range(2))
    out.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(module, example, out / "x.onnx", input_names=["a", "b"], dynamo=False)
    depth = {"normalise": "median", "scale": 1 / spec.input.depth.range, "hole": HOLE}
    # Averaging depth would blend holes with readings, which this network has never seen.
    described = {
        "names": list(spec.names),
        "resize": "stretch",
        "interpolation": "area",
        "boxes": "xyxy",
        "scores": "logits",
        "image": {"input": "a", "scale": 1},
        "depth": {"input": "b", "interpolation": "nearest", **depth},
    }
    (out / "spec.yaml").write_text(yaml.safe_dump(described))
    return out / "x.onnx"


@torch.no_grad()
def lifting_error(bundle: Bundle, frames: list) -> dict[str, float]:
    """The largest difference from ONNX Runtime in any cell of the head's maps, and in a score."""
    graph = onnx.load_from_string(bundle.graph("cpu"))
    model = lift(TaskSpec(bundle.manifest.names, bundle.manifest.input), graph)
    graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.maps)
    session, ours = open_session(graph.SerializeToString()), model(**model.tensors(to_feed(frames)))
    results = zip(
        *(session.run(["scores", *model.maps], to_feed([x])) for x in frames), strict=True
    )
    scores, *maps = map(np.concatenate, results)
    errors = [np.abs(ours[k].numpy() - x).max() for k, x in zip(model.maps, maps, strict=True)]
    # Rows of equal score may come in either order.
    difference = np.abs(ours["scores"].amax(-1).numpy() - scores.max(-1))
    return {"maps": float(max(errors)), "scores": float(difference.max())}


def without_training_labels(dataset: Dataset) -> Dataset:
    train = [replace(sample, label=None) for sample in dataset.samples("train")]
    return replace(dataset, splits={**dataset.splits, "train": lambda: train})


def compare_with_nncf(run: Path, dataset: Dataset) -> None:
    bundles = {name: Bundle(run / name) for name in ("baseline", "bundle")}
    graphs = {name: onnx.load_from_string(each.graph("cpu")) for name, each in bundles.items()}
    splits = peers.Splits(dataset, spec := bundles["baseline"].manifest.input)
    tools = {
        "FP32": stock_tools.unquantized(graphs["baseline"]),
        "NNCF": stock_tools.openvino_nncf(graphs["baseline"], splits.feeds(spec)),
        "dmcep": stock_tools.on_every_runtime(graphs["bundle"]),
    }
    chosen = {name: peers.best(peers.sized(each, spec), splits)[1] for name, each in tools.items()}
    tested = {name: evaluate(each.pipeline(), splits.test) for name, each in chosen.items()}
    peers.report(run, timed_apart(chosen, 15), tested, "FP32", "FP32")


def main(
    graphs: list[Path],
    data: Annotated[Path, typer.Option()],
    out: Annotated[Path, typer.Option()],
    recipe: str | None = None,
    minutes: float = 60,
    nncf: Annotated[bool, typer.Option(help="--no-nncf leaves out the comparison.")] = True,
    tensorrt: Annotated[bool, typer.Option(help="Build the result for an Ampere card.")] = True,
) -> None:
    show_log(logging.INFO)
    dataset = open_dataset(data)
    for path in graphs:
        home = out / path.stem
        if not (imported := home / "imported").exists():
            graph = export_as_stranger(path, home) if path.suffix == ".safetensors" else path
            spec = graph.with_name("spec.yaml")
            import_detector(graph, imported, spec if spec.exists() else None, dataset)
        bundle = Bundle(imported)
        print(
            path.name,
            "lifted, against ONNX Runtime:",
            lifting_error(bundle, bundle.selftest_frames()),
        )
        if not (run := home / "compressed").joinpath("ladder.json").exists():
            unlabelled = without_training_labels(dataset)
            api.compress(imported, unlabelled, run, recipe=recipe, target="cpu", minutes=minutes)
        if tensorrt:
            plan = build_plan(
                Bundle(run / "bundle").graph("tensorrt"), BuildSettings(capabilities=(86,))
            )
            print(f"TensorRT built an engine of {len(plan) / 1e6:.1f} MB")
        if nncf:
            compare_with_nncf(run, dataset)


if __name__ == "__main__":
    typer.run(main)
