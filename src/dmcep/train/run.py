"""A training run in a folder: epochs, validation, the best checkpoint, and resuming."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.benchmarks.evaluate import Evaluation, answers, check_scorable, scored
from dmcep.core.errors import DmcepError
from dmcep.core.files import sha256, write_atomic, write_json
from dmcep.core.progress import log
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.model.checkpoint import read_tensors, save_checkpoint, write_tensors
from dmcep.model.device import pick_device
from dmcep.model.torch_backend import torch_pipeline
from dmcep.runtime.pipeline import Pipeline
from dmcep.train.batches import batches
from dmcep.train.distributed import get_distributed
from dmcep.train.initial import initial_model
from dmcep.train.loop import Trainer
from dmcep.train.pictures import batch_picture, curve_pictures
from dmcep.train.recipe import Recipe
from dmcep.train.teacher import taught_samples

BEST, STATE, HISTORY = "best.safetensors", "resume.safetensors", "history.json"
_BATCHES = ("batch-first.jpg", "batch-last.jpg")
_FILES = (BEST, STATE, HISTORY, "loss.svg", "accuracy.svg", *_BATCHES)
Identity = dict[str, Any]
"""What a resumed run must share with the run that it goes on from."""


@dataclass(frozen=True)
class Epoch:
    epoch: int
    loss: float
    map50: float | None = None
    map50_95: float | None = None
    val_images: int | None = None


def train(
    dataset: Dataset,
    out: Path,
    recipe: Recipe,
    init: Path | None = None,
    resume: bool = False,
    device: str | None = None,
    teacher: Pipeline | None = None,
) -> list[Epoch]:
    """Train into `out`, keeping the epoch with the best mAP50-95 on `val`."""
    dist = get_distributed()
    resuming = dist.broadcast(resume and (out / STATE).exists())
    for name in _FILES if dist.is_main_process and not resuming else ():
        if (out / name).exists():
            raise DmcepError(
                f"{out / name} is from an earlier run. Choose another --out"
                + (", or add --resume to go on with it." if (out / STATE).exists() else ".")
            )
    if teacher:
        dataset = dataset.for_classes(teacher.names)
        # Labelled once, so that processes on unlike machines still see the same frames.
        taught = dist.broadcast(taught_samples(dataset, teacher) if dist.is_main_process else [])
        dataset = replace(dataset, splits={**dataset.splits, "train": lambda: taught})
    model = initial_model(dataset, recipe, init).to(pick_device(device))
    identity = {
        "recipe or --epochs": json.dumps(asdict(recipe)),
        "data set" + " or teacher" * bool(teacher): dataset.fingerprint("train", "val"),
        "--init": sha256(init.read_bytes()) if init else None,
    }
    frames, val = (FrameSet(dataset, split, model.spec.input) for split in ("train", "val"))
    check_scorable(val.labels, "`val`")
    trainer = Trainer(model, frames, recipe.schedule, dist=dist)
    history = _resume(trainer, out / STATE, identity) if resuming else []
    log.info("Training on %s with %d frames, in %s", model.device, len(frames), trainer.dtype)

    while trainer.epoch < recipe.schedule.epochs:
        loss = trainer.run_epoch()
        record = Epoch(trainer.epoch, loss)
        line = f"Epoch {trainer.epoch} of {recipe.schedule.epochs}: loss {loss:.3f}"
        if (recipe.schedule.epochs - trainer.epoch) % recipe.validate_every == 0:
            evaluation = _validate(trainer, val)
            scores, images = evaluation.overall, len(evaluation.detections)
            record = Epoch(trainer.epoch, loss, scores.map50, scores.map50_95, images)
            line += f", val mAP50 {scores.map50:.3f}, mAP50-95 {scores.map50_95:.3f}"
        history.append(record)
        if dist.is_main_process:
            _save(trainer, history, identity, out)
        log.info(line)
    return history


def best_epoch(history: list[Epoch]) -> Epoch | None:
    validated = [epoch for epoch in reversed(history) if epoch.map50_95 is not None]
    return max(validated, key=lambda epoch: epoch.map50_95 or 0, default=None)


def _validate(trainer: Trainer, val: FrameSet) -> Evaluation:
    """Each process detects in its own frames, none twice, and all score the whole."""
    dist, detector = trainer.dist, torch_pipeline(trainer.average)
    own = np.array_split(range(len(val)), dist.world_size)[dist.rank].tolist()
    shares = dist.all_gather(list(answers(detector, val.pick(own))))
    return scored(detector, [answer for share in shares for answer in share])


def _save(trainer: Trainer, history: list[Epoch], identity: Identity, out: Path) -> None:
    rows, schedule = [asdict(each) for each in history], trainer.schedule
    if best_epoch(history) is history[-1]:
        save_checkpoint(trainer.average, out / BEST, half=True)
    write_tensors(out / STATE, trainer.state(), {"identity": identity, "history": rows})
    write_json(out / HISTORY, rows)
    pictures = curve_pictures(rows, schedule.epochs)
    for name, epoch in zip(_BATCHES, (0, schedule.epochs - 1), strict=True):
        if trainer.epoch == 1:
            batch = next(batches(trainer.frames, schedule, epoch))
            pictures[name] = batch_picture(*batch, trainer.model.spec)
    for name, content in pictures.items():
        write_atomic(out / name, content)


def _resume(trainer: Trainer, path: Path, identity: Identity) -> list[Epoch]:
    dist = trainer.dist
    tensors, header = dist.broadcast(read_tensors(path) if dist.is_main_process else ({}, {}))
    for what, value in identity.items():
        if header.get("identity", {}).get(what) != value:
            raise DmcepError(
                f"{path} was started with another {what}. Repeat the first command with "
                "--resume, or choose another --out."
            )
    trainer.restore(tensors)
    return [Epoch(**row) for row in header["history"]]
