"""`dmcep train`, `compress` and `eval` as functions. The commands call these.

Bad input raises `dmcep.DmcepError`. Progress goes to the `dmcep` logger, at INFO.
"""

# Each function imports its work when it runs: `evaluate` on a bundle needs no torch.
from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dmcep.core.config import load_settings, parse
from dmcep.core.errors import DmcepError, require_workstation
from dmcep.core.recipes import Stage, find_recipe
from dmcep.data.dataset import Dataset, open_dataset

if TYPE_CHECKING:
    from dmcep.compress.recipe import CompressRecipe
    from dmcep.compress.result import CompressResult
    from dmcep.eval.evaluate import Evaluation
    from dmcep.train.recipe import Recipe
    from dmcep.train.run import TrainResult
    from dmcep.vision.spec import Target
    from dmcep.workflows.detector import Detector

__all__ = ["compress", "evaluate", "train"]
StrPath = str | os.PathLike[str]
T = TypeVar("T")


def train(
    data: StrPath | Dataset,
    out: StrPath,
    *,
    recipe: StrPath | Recipe | None = None,
    init: StrPath | None = None,
    teacher: StrPath | None = None,
    epochs: int | None = None,
    imgsz: int | None = None,
    tile: int | None = None,
    batch: int | None = None,
    minutes: float | None = None,
    resume: bool = False,
    device: str | None = None,
) -> TrainResult:
    """Train a network on `data`, and write the best epoch as `out/best.safetensors`.

    Args:
        data: A data.yaml, or its folder.
        out: The folder to write.
        recipe: A YAML file, the name of a packaged recipe, or the settings themselves.
        init: A checkpoint to start from.
        teacher: A model that labels the frames that have no label file.
        epochs: Overrides the recipe's `schedule.epochs`.
        imgsz: Overrides the recipe's `size`: the input's long side, in pixels.
        tile: Overrides the recipe's `tile`: the side of a tile, in the camera's pixels.
        batch: Overrides the recipe's `schedule.batch`.
        minutes: A time limit. The schedule is shortened so that it completes within it.
        resume: Continue the run in `out` from its last finished epoch.
        device: cpu, cuda or cuda:N. The default is a GPU if there is one.
    """
    require_workstation()
    from dmcep.model.device import pick_device
    from dmcep.train import run
    from dmcep.train.distributed import init_distributed
    from dmcep.train.recipe import default_recipe, long_enough
    from dmcep.workflows.detector import Detector

    if minutes is not None and not 0 < minutes < float("inf"):
        raise DmcepError(f"The time limit is {minutes} minutes. Give a number above 0.")
    dataset = _dataset(data)
    overrides = _given(size=imgsz, tile=tile, schedule=_given(epochs=epochs, batch=batch))
    settings = _settings("train", default_recipe(dataset.task), recipe, overrides)
    if recipe is None and epochs is None and not teacher:
        settings = long_enough(settings, len(dataset.samples("train")))
    init_distributed(pick_device(device))
    opened = Detector(teacher, throughput=True) if teacher else None
    start = Path(init) if init else None
    return run.train(dataset, Path(out), settings, start, resume, device, opened, minutes)


def compress(
    checkpoint: StrPath,
    data: StrPath | Dataset,
    out: StrPath,
    *,
    recipe: StrPath | CompressRecipe | None = None,
    max_drop: float | None = None,
    target: Target | None = None,
    minutes: float | None = None,
    min_fps: float | None = None,
    costs: StrPath | None = None,
    device: str | None = None,
) -> CompressResult | None:
    """Find the fastest model within the accuracy budget, and write it as `out/bundle`.

    The same call resumes. A broken budget is part of the result, and raises nothing. Under
    `torchrun`, every process but the main one returns None.

    Args:
        checkpoint: A checkpoint, or a bundle from `dmcep import`.
        data: A data.yaml, or its folder.
        out: The folder to write.
        recipe: A YAML file, the name of a packaged recipe, or the settings themselves.
        max_drop: Overrides the recipe's `budget.max_drop`: the points of mAP50-95 to spend.
        target: Overrides the recipe's `target`: cpu or tensorrt.
        minutes: Overrides the recipe's time budget.
        min_fps: Write the most accurate bundle that is this fast from pixels to boxes instead.
        costs: The target's times, from `dmcep profile`.
        device: cpu, cuda or cuda:N. The default is a GPU if there is one.
    """
    require_workstation()
    from dmcep.compress import run
    from dmcep.compress.recipe import default_recipe
    from dmcep.model.device import pick_device
    from dmcep.train.distributed import init_distributed

    overrides = _given(
        target=target, minutes=minutes, min_fps=min_fps, budget=_given(max_drop=max_drop)
    )
    settings = _settings("compress", default_recipe(Path(checkpoint).is_dir()), recipe, overrides)
    dataset, costs_file = _dataset(data), Path(costs) if costs else None
    if not init_distributed(pick_device(device)).is_main_process:
        run.assist(Path(checkpoint), dataset, device)
        return None
    return run.compress(Path(checkpoint), dataset, Path(out), settings, device, costs_file)


def evaluate(model: StrPath | Detector, data: StrPath | Dataset, split: str = "val") -> Evaluation:
    """Measure precision, recall, F1 and COCO mAP, overall and by class.

    Args:
        model: A bundle or a checkpoint. Give a `dmcep.Detector` to choose the backend, the number
            of threads or one confidence threshold.
        data: A data.yaml, or its folder.
        split: train, val or test.
    """
    from dmcep.workflows.detector import Detector
    from dmcep.workflows.evaluation import evaluate_split

    dataset = _dataset(data)
    detector = model if isinstance(model, Detector) else Detector(model, throughput=True)
    return evaluate_split(detector, dataset, split)


def _dataset(data: StrPath | Dataset) -> Dataset:
    return data if isinstance(data, Dataset) else open_dataset(Path(data))


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _settings(stage: Stage, defaults: T, recipe: Any, overrides: dict[str, object]) -> T:
    kind = type(defaults)
    if not isinstance(recipe, kind):
        recipe = load_settings(kind, find_recipe(stage, recipe), defaults)
    return parse(kind, overrides, Path(f"The options of {stage}"), recipe)
