"""The main job: climb the ladder, and write the fastest model that holds the budget."""

import copy
import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import torch

from dmcep.benchmarks.evaluate import check_scorable
from dmcep.benchmarks.ladder_report import ladder_html
from dmcep.compress.costs import COST_MODELS
from dmcep.compress.journal import FOLDER, Journal, holds_a_run
from dmcep.compress.judge import Judge
from dmcep.compress.outcome import result_summary, step_rows
from dmcep.compress.pruning import Pruning
from dmcep.compress.quantization import Quantization
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.recover import follow_recoveries
from dmcep.compress.steps import Made, Step, StepTaker, steps_taken
from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, sha256, write_atomic, write_json
from dmcep.core.progress import log
from dmcep.core.spec import Target
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.export.trial import Trial
from dmcep.export.writer import write_bundle
from dmcep.model.architecture import TaskSpec
from dmcep.model.bare import BareGraph, Model
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.device import pick_device
from dmcep.model.network import Dmcep
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import SIMULATED, device_of
from dmcep.runtime.profile import read_profile
from dmcep.runtime.profiling import profile_bundle
from dmcep.train.distributed import get_distributed

_FILES = ("model.safetensors", "ladder.json", "report.html")
_BUNDLES = ("bundle", "baseline")
# Measuring the original is the unit in which the later work is forecast.
_INT8_COST, _PUBLISHING_COST = 3, 5


def compress(
    checkpoint: Path,
    dataset: Dataset,
    out: Path,
    recipe: CompressRecipe,
    resume: bool = False,
    device: str | None = None,
    costs_file: Path | None = None,
) -> dict[str, Any]:
    """Compress into `out`, and return the content of its ladder.json."""
    start = time.monotonic()
    _check_output(out, checkpoint)
    original, digest = _opened(checkpoint, device)
    target: Target = recipe.target or ("tensorrt" if torch.cuda.is_available() else "cpu")
    dataset = dataset.for_classes(original.spec.names)
    used = ["train", "val", *["test"] * ("test" in dataset.splits)]
    # Every split is read now, so that a bad file stops the run before the long work.
    splits = {name: FrameSet(dataset, name, original.spec.input) for name in used}
    for name in used[1:]:
        check_scorable(splits[name].labels, f"`{name}`")
    provenance = {"checkpoint": digest, "data": dataset.fingerprint("train", "val")}
    identity = {**provenance, "recipe or budget": json.dumps(asdict(recipe)), "target": target}
    identity["preprocessing"] = json.dumps(asdict(original.spec.input))
    costs = COST_MODELS[target]
    if costs_file:
        costs = costs.fitted(original, read_profile(costs_file, provenance["checkpoint"]))
    identity["--costs"] = json.dumps(costs.module_factors)
    journal = Journal(out, identity, resume)
    judge = Judge(original, splits["val"], target, recipe, costs)
    taker = StepTaker(judge, journal, provenance)
    setup_s = journal.remember("setup", lambda: time.monotonic() - start)

    first = taker.take("fold", None, "fp32", lambda _: Made(original, "the original"))
    assert first is not None
    publish_at_s = 60 * recipe.minutes - setup_s - _PUBLISHING_COST * taker.spent_s
    prune_until_s, pruning = publish_at_s - _INT8_COST * taker.spent_s, None
    if isinstance(original, Dmcep):
        pruning = Pruning(first, taker, splits["train"], prune_until_s)
    forecast_s = (
        pruning.forecast_s() if pruning else (_INT8_COST + _PUBLISHING_COST) * taker.spent_s
    )
    minutes = min(recipe.minutes, forecast_s / 60)
    log.info("Compressing for %s. Expect up to about %.0f min.", target, max(minutes, 1))
    pruned = pruning.climb() if pruning else first
    final, int8 = Quantization(taker, splits["train"], publish_at_s).climb(pruned)

    get_distributed().broadcast(None)  # No more recoveries.

    log.info("Measuring the result")
    trials, model = _shipped(judge, final, int8)
    split = "test" if "test" in splits else "val"
    ladder: dict[str, Any] = {
        "format": 1,
        "target": target,
        "budget": asdict(recipe.budget),
        "hardware": device_of(final.figures.backend),
        "synthetic": dataset.synthetic,
        "steps": step_rows(taker.steps, final),
        "result": result_summary(judge, final, trials[0], split, splits[split]),
    }
    # ladder.json goes first and comes last, so it never describes another run's bundle.
    (out / "ladder.json").unlink(missing_ok=True)
    write_bundle(out / "baseline", judge.baselines, first.figures.gflops, provenance, "all")
    write_bundle(
        out / "bundle", trials, final.figures.gflops, provenance | steps_taken(final), "all"
    )
    if isinstance(model, Dmcep):
        save_checkpoint(model, out / "model.safetensors")
    else:  # An earlier run's would pass for this one's.
        (out / "model.safetensors").unlink(missing_ok=True)
    ladder["profiles"] = {
        name: asdict(profile_bundle(Bundle(out / folder), trial.fastest))
        for name, folder, trial in (
            ("original", "baseline", judge.baselines[0]),
            ("compressed", "bundle", trials[0]),
        )
        if trial.fastest != SIMULATED
    }
    write_atomic(out / "report.html", ladder_html(ladder).encode())
    for missed in ladder["result"]["missed"]:
        del missed["pictures"]
    write_json(out / "ladder.json", ladder)
    return ladder


def assist(checkpoint: Path, dataset: Dataset, device: str | None = None) -> None:
    """What the processes other than rank 0 do under `torchrun`."""
    spec = _opened(checkpoint, device)[0].spec
    frames = FrameSet(dataset.for_classes(spec.names), "train", spec.input)
    follow_recoveries(frames, pick_device(device))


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
    return BareGraph(TaskSpec(manifest.names, manifest.input), graph), manifest.provenance[
        "checkpoint"
    ]


def _shipped(judge: Judge, final: Step, int8: Step) -> tuple[list[Trial], Model]:
    """The graphs that hold the budget, and their model with only those graphs' calibrations."""
    model = copy.deepcopy(final.model)
    model.int8 = int8.model.int8  # If INT8 failed on the target, it may still suit the other.
    trials = judge.shipped(model, judge.trial(model, judge.target, final.figures.precision))
    kept = {trial.graph.target for trial in trials if trial.graph.precision == "int8"}
    model.int8 = {target: ranges for target, ranges in model.int8.items() if target in kept}
    return trials, model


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
