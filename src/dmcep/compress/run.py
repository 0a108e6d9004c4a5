"""The main job: run the passes, and write the fastest model that holds the budget."""

import copy
import time
from importlib.metadata import version
from pathlib import Path

import onnx
import torch

from dmcep.compress.cache import FOLDER, Cache, holds_a_run
from dmcep.compress.costs import COST_MODELS
from dmcep.compress.measure import Measurer
from dmcep.compress.passes.base import Step
from dmcep.compress.passes.distill import follow_fine_tuning
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.result import CompressResult, step_rows, summarize
from dmcep.compress.search import PassRunner, stages
from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, sha256, write_atomic, write_json
from dmcep.core.log import log
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import check_scorable
from dmcep.export.exported import ExportedModel
from dmcep.export.writer import write_bundle
from dmcep.model.architecture import TaskSpec
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.device import pick_device
from dmcep.model.imported import ImportedModel, Model
from dmcep.model.network import Dmcep
from dmcep.reports.compress_page import compress_html
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import device_of
from dmcep.runtime.profile import read_profile
from dmcep.runtime.profiling import profile_bundle
from dmcep.train.distributed import get_distributed
from dmcep.vision.spec import Target

_FILES = ("model.safetensors", "ladder.json", "report.html")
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
    dataset, spec = dataset.for_classes(original.spec.names), original.spec.input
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
    final = runner.search(stages(recipe))
    get_distributed().broadcast(None)  # No more fine-tuning.

    log.info("Measuring the result")
    graphs, model = _shipped(measurer, runner.steps, final)
    rows = step_rows(measurer, runner.steps, final)
    *_, last = (row for row in rows if row.kept)
    summary = summarize(measurer, last, graphs[0], used[-1], splits[used[-1]])
    # ladder.json goes first and comes last, so it never describes another run's bundle.
    (out / "ladder.json").unlink(missing_ok=True)
    write_bundle(out / "baseline", measurer.baselines, rows[0].gflops, provenance, "all")
    if names := [step.folder.name for step in final.lineage[1:]]:
        provenance["steps"] = ", ".join(names)
    write_bundle(out / "bundle", graphs, last.gflops, provenance, "all")
    if isinstance(model, Dmcep):
        save_checkpoint(model, out / "model.safetensors")
    else:  # An earlier run's would pass for this one's.
        (out / "model.safetensors").unlink(missing_ok=True)
    profiles = {
        name: profile_bundle(Bundle(out / folder), row.backend)
        for name, folder, row in (("original", "baseline", rows[0]), ("compressed", "bundle", last))
        if not row.estimated
    }
    hardware = device_of(last.backend)
    result = CompressResult(
        target, recipe.budget, hardware, dataset.synthetic, rows, summary, profiles
    )
    write_atomic(out / "report.html", compress_html(result.to_json(pictures=True)).encode())
    write_json(out / "ladder.json", result.to_json())
    return result


def assist(checkpoint: Path, dataset: Dataset, device: str | None = None) -> None:
    """What the processes other than rank 0 do under `torchrun`."""
    spec = _opened(checkpoint, device)[0].spec
    frames = FrameSet(dataset.for_classes(spec.names), "train", spec.input)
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
    return ImportedModel(TaskSpec(manifest.names, manifest.input), graph), manifest.provenance[
        "checkpoint"
    ]


def _shipped(
    measurer: Measurer, steps: list[Step], final: Step
) -> tuple[list[ExportedModel], Model]:
    """The graphs that hold the budget, and their model with only those graphs' calibrations."""
    model = copy.deepcopy(final.model)
    graph = measurer.export(model).graph if final.parent else measurer.baselines[0].graph
    # If INT8 was undone on the target, it may still suit the other one.
    model.int8 = model.int8 or next((x.model.int8 for x in steps if x.model.int8), {})
    graphs = measurer.shipped(model, measurer.open(graph, final.metrics.backend))
    kept = {each.graph.target for each in graphs if each.graph.precision == "int8"}
    model.int8 = {target: ranges for target, ranges in model.int8.items() if target in kept}
    return graphs, model


def _check_output(out: Path, checkpoint: Path) -> None:
    if out.is_file():
        raise DmcepError(f"{out} is a file, but the output is a folder. Choose another --out.")
    replaced = [out / name for name in (*_FILES, FOLDER)]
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
