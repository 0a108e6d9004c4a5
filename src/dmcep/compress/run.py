"""The main job: run the passes, and write the fastest model that holds the budget."""

import copy
import shutil
import time
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import onnx
import torch

from dmcep.compress.cache import FOLDER, Cache, holds_a_run
from dmcep.compress.costs import COST_MODELS
from dmcep.compress.frontier import finished_models, frontier
from dmcep.compress.measure import Measurer
from dmcep.compress.passes.base import Step
from dmcep.compress.passes.distill import follow_fine_tuning
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.result import CompressResult, frontier_row, step_rows, summarize
from dmcep.compress.search import PassRunner
from dmcep.compress.stages import extra_round, int8_alone, stages
from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, sha256, write_atomic, write_json
from dmcep.core.log import log
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import check_scorable
from dmcep.export.exported import ExportedModel
from dmcep.export.writer import write_bundle
from dmcep.importing.lifting import frozen_note, lift
from dmcep.importing.original import PLAIN_FILES, plain_graphs
from dmcep.model.architecture import TaskSpec
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.device import pick_device
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep
from dmcep.reports.compress_page import compress_html
from dmcep.runtime.backends import REFERENCE, usable_backends
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import device_of, graph_backend
from dmcep.runtime.pipeline import Pipeline
from dmcep.runtime.profile import read_profile
from dmcep.runtime.profiling import profile_bundle
from dmcep.train.distributed import get_distributed
from dmcep.train.teacher import taught_samples
from dmcep.vision.spec import Target

_MODELS = ("model.safetensors", *PLAIN_FILES)
_FILES = (*_MODELS, "ladder.json", "report.html")
_FRONTIER = "frontier"
_BUNDLES = ("bundle", "baseline")


def compress(
    checkpoint: Path,
    dataset: Dataset,
    out: Path,
    recipe: CompressRecipe,
    device: str | None = None,
    costs_file: Path | None = None,
) -> CompressResult:
    """Compress into `out`, reusing every step there that had the same inputs."""
    start = time.monotonic()
    _check_output(out, checkpoint)
    original, digest = _opened(checkpoint, device)
    target: Target = recipe.target or ("tensorrt" if torch.cuda.is_available() else "cpu")
    if recipe.min_fps and not (costs_file or usable_backends(target)):
        raise DmcepError(
            "--min-fps needs the target's times, and no TensorRT engine can run here. Give --costs "
            "with a file from `dmcep profile` on the target, or use --target cpu."
        )
    dataset, spec = _for_training(dataset, original), original.spec.input
    used = ["train", "val", *["test"] * ("test" in dataset.splits)]
    # Every split is read now, so that a bad file stops the run before the long work.
    splits = {name: FrameSet(dataset, name, spec) for name in used}
    for name in used[1:]:
        check_scorable(splits[name].labels, f"`{name}`")
    provenance = {"checkpoint": digest, "data": dataset.fingerprint("train", "val")}
    costs = COST_MODELS[target]
    if costs_file:
        costs = costs.fitted(original, read_profile(costs_file, digest))
    rules = target, recipe.budget, recipe.degraded_frames, costs
    cache = Cache(out, provenance, original.spec, dataset.instrument, rules, version("dmcep"))
    measurer = Measurer(original, splits["val"], *rules)
    budget_s = 60 * recipe.minutes - cache.remember("setup", lambda: time.monotonic() - start)

    log.info("Compressing for %s", target)
    runner = PassRunner(measurer, cache, splits["train"], provenance, budget_s)
    deeper, wanted = partial(extra_round, recipe), (recipe.frontier, recipe.min_fps)
    first = None if isinstance(original, Dmcep) else int8_alone(recipe)
    finished = finished_models(runner, stages(recipe), deeper, *wanted, first)
    get_distributed().broadcast(None)  # No more fine-tuning.

    log.info("Measuring the result")
    points, chosen = frontier(runner, finished, recipe.min_fps)
    graphs, model = _shipped(runner, chosen.step)
    by_step = step_rows(runner, chosen.step, points)
    rows, last = list(by_step.values()), by_step[chosen.step]
    summary = summarize(measurer, last, graphs[0], used[-1], splits[used[-1]])
    # ladder.json goes first and comes last, so it never describes another run's bundle.
    (out / "ladder.json").unlink(missing_ok=True)
    write_bundle(out / "baseline", measurer.baselines, rows[0].gflops, provenance, "all")
    write_bundle(out / "bundle", graphs, last.gflops, _made_by(chosen.step, provenance), "all")
    shutil.rmtree(out / _FRONTIER, ignore_errors=True)
    bundles = []
    for number, point in enumerate(points, 1):
        step, row = point.step, by_step[point.step]
        folder = f"{_FRONTIER}/{number}"
        if point is chosen:
            shutil.copytree(out / "bundle", out / folder)
        else:
            own = _shipped(runner, step)[0]
            write_bundle(out / folder, own, row.gflops, _made_by(step, provenance), "fastest")
        bundles.append(frontier_row(point, row, folder, point is chosen))
    _write_model(model, target, out)
    profiles = {
        name: profile_bundle(Bundle(out / folder), row.backend)
        for name, folder, row in (("original", "baseline", rows[0]), ("compressed", "bundle", last))
        if not row.estimated
    }
    hardware = device_of(last.backend)
    result = CompressResult(
        target,
        recipe.budget,
        hardware,
        dataset.synthetic,
        rows,
        summary,
        profiles,
        bundles,
        recipe.min_fps,
    )
    write_atomic(out / "report.html", compress_html(result.to_json(pictures=True)).encode())
    write_json(out / "ladder.json", result.to_json())
    return result


def assist(checkpoint: Path, dataset: Dataset, device: str | None = None) -> None:
    """What the processes other than rank 0 do under `torchrun`."""
    model = _opened(checkpoint, device)[0]
    frames = FrameSet(_for_training(dataset, model), "train", model.spec.input)
    follow_fine_tuning(frames, pick_device(device))


def _opened(path: Path, device: str | None) -> tuple[Model, str]:
    """A checkpoint or an imported bundle, and the hash of the file that it came from."""
    if not path.is_dir():
        network = load_checkpoint(path).to(pick_device(device))
        network.int8 = {}
        return network, sha256(path.read_bytes())
    manifest = (bundle := Bundle(path)).manifest
    if not manifest.input.conventions or "steps" in manifest.provenance:
        raise DmcepError(
            f"{path} was not written by `dmcep import`. Give the checkpoint or the imported "
            "bundle that it was made from."
        )
    graph = onnx.load_from_string(bundle.graph("cpu"))
    model = lift(TaskSpec(manifest.names, manifest.input), graph).to(pick_device(device))
    if note := frozen_note(model):
        log.warning("%s", note)
    return model, manifest.provenance["checkpoint"]


def _for_training(dataset: Dataset, model: Model) -> Dataset:
    """An imported model labels the training frames that have no labels itself."""
    dataset = dataset.for_classes(model.spec.names)
    if isinstance(model, Dmcep):
        return dataset
    if not dataset.unlabelled() and all(x.label for x in dataset.splits.get("train", list)()):
        return dataset
    backend = graph_backend(model.graph.SerializeToString(), REFERENCE["cpu"])
    taught = taught_samples(dataset, Pipeline(backend, model.spec.names, model.spec.input))
    return replace(dataset, splits={**dataset.splits, "train": lambda: taught})


def _write_model(model: Model, target: Target, out: Path) -> None:
    for name in _MODELS:  # An earlier run's would pass for this one's.
        (out / name).unlink(missing_ok=True)
    if isinstance(model, Dmcep):
        save_checkpoint(model, out / "model.safetensors")
    else:
        for name, graph in plain_graphs(model, target).items():
            write_atomic(out / name, graph.SerializeToString())


def _made_by(final: Step, provenance: dict[str, str]) -> dict[str, str]:
    names = ", ".join(step.folder.name for step in final.lineage[1:])
    return provenance | {"steps": names} if names else provenance


def _shipped(runner: PassRunner, final: Step) -> tuple[list[ExportedModel], Model]:
    """The graphs that hold the budget, and their model with only those graphs' calibrations."""
    measurer, model = runner.measurer, copy.deepcopy(final.model)
    graph = measurer.export(model).graph if final.parent else measurer.baselines[0].graph
    # If INT8 was undone on the target, it may still suit the other one.
    calibrated = (x.model.int8 for x in runner.steps if x.parent is final and x.model.int8)
    model.int8 = model.int8 or next(calibrated, {})
    graphs = measurer.shipped(model, measurer.open(model, graph, final.metrics.backend))
    kept = {each.graph.target for each in graphs if each.graph.precision == "int8"}
    model.int8 = {target: ranges for target, ranges in model.int8.items() if target in kept}
    return graphs, model


def _check_output(out: Path, checkpoint: Path) -> None:
    if out.is_file():
        raise DmcepError(f"{out} is a file, but the output is a folder. Choose another --out.")
    replaced = [out / name for name in (*_FILES, FOLDER, _FRONTIER)]
    taken = [*replaced, *(out / name for name in _BUNDLES)]
    if any(checkpoint.resolve().is_relative_to(path.resolve()) for path in taken):
        raise DmcepError(f"{checkpoint} would be replaced by the result. Choose another --out.")
    for name in _BUNDLES:
        check_replaceable(out / name)
    for path in replaced:
        if path.exists() and not holds_a_run(out):
            raise DmcepError(
                f"{path} was not written by `dmcep compress`, and will not be replaced. "
                "Move it away, or choose another --out."
            )
