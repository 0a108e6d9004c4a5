"""A training run in a folder: epochs, validation, the best checkpoint, and resuming."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.files import sha256, write_atomic, write_json
from dmcep.core.log import duration, log
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import Evaluation, answers, check_scorable, scored
from dmcep.model.checkpoint import read_tensors, save_checkpoint, write_tensors
from dmcep.model.device import pick_device
from dmcep.model.torch_backend import torch_pipeline
from dmcep.runtime.pipeline import Pipeline
from dmcep.train.batches import batches, finish_cost, steps_per_epoch
from dmcep.train.distributed import get_distributed
from dmcep.train.initial import initial_model
from dmcep.train.loop import Trainer
from dmcep.train.pace import Pace
from dmcep.train.pictures import batch_picture, curve_pictures
from dmcep.train.recipe import Recipe
from dmcep.train.teacher import taught_samples

BEST, STATE, HISTORY = "best.safetensors", "resume.safetensors", "history.json"
_RECIPE = "recipe or --epochs"
_BATCHES = ("batch-first.jpg", "batch-last.jpg")
_FILES = (BEST, STATE, HISTORY, "loss.svg", "accuracy.svg", *_BATCHES)
_NEW_KEYS = {
    "stream_dropout": 0,
    "heads": 3,
    "from_scratch": False,
    "tile": None,
    "cuda_graphs": False,
}
"""The recipe's keys that 0.3.0 lacked, each with the value that changes nothing."""
_PROBES, _PROBE_FRAMES = 3, 4
Identity = dict[str, Any]
"""What a resumed run must share with the run that it goes on from."""


@dataclass(frozen=True)
class Epoch:
    epoch: int
    loss: float
    map50: float | None = None
    map50_95: float | None = None
    val_images: int | None = None


@dataclass(frozen=True)
class TrainResult:
    checkpoint: Path
    """The weights of the best epoch."""
    epochs: list[Epoch]

    @property
    def best(self) -> Epoch:
        best = best_epoch(self.epochs)
        assert best, "The last epoch is always validated."
        return best

    def to_json(self) -> dict[str, Any]:
        return {"best": asdict(self.best), "epochs": [asdict(each) for each in self.epochs]}


def train(
    dataset: Dataset,
    out: Path,
    recipe: Recipe,
    init: Path | None = None,
    resume: bool = False,
    device: str | None = None,
    teacher: Pipeline | None = None,
    minutes: float | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> TrainResult:
    """Train into `out`, keeping the epoch with the best mAP50-95 on `val`."""
    dist, marks = get_distributed(), [clock()]

    def lap_s() -> float:
        """Seconds since the last call, on one clock, so that all processes make the same plan."""
        marks.append(clock())
        return dist.broadcast(marks[-1] - marks.pop(0))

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
        _RECIPE: json.dumps(asdict(recipe, dict_factory=_without_unused_new_keys)),
        "data set" + " or teacher" * bool(teacher): dataset.fingerprint("train", "val"),
        "--init": sha256(init.read_bytes()) if init else None,
        "--minutes": minutes,
    }
    frames, val = (FrameSet(dataset, split, model.spec.input) for split in ("train", "val"))
    check_scorable(val.labels, "`val`")
    trainer = Trainer(model, frames, recipe.schedule, dist=dist)
    schedule, shape = recipe.schedule, model.spec.input
    log.info(
        "Training on %s with %d frames at %dx%d, in %s",
        *(model.device, len(frames), shape.width, shape.height, trainer.dtype),
    )
    steps = steps_per_epoch(frames, schedule)
    pace = Pace(schedule.epochs, recipe.validate_every, steps, finish_cost(frames, schedule))
    history: list[Epoch] = []
    if resuming:
        header = _resume(trainer, out / STATE, identity)
        history = [Epoch(**row) for row in header["history"]]
        pace = replace(pace, **header.get("pace", {}))
    elif minutes is not None:
        pace = _probed(replace(pace, limit_s=60 * minutes), trainer, val, lap_s).fitted(schedule)
        log.info(
            "The time limit allows about %d of the recipe's %d steps",
            *(pace.epochs * pace.steps(schedule, 0), schedule.epochs * steps),
        )
    lap_s()

    for done in range(trainer.epoch, pace.epochs):
        steps = pace.steps(schedule, done)
        trainer.schedule = replace(schedule, epochs=pace.epochs, steps_per_epoch=steps)
        loss = trainer.run_epoch(later_steps=pace.later_steps(schedule, done))
        record, epoch_s, validation_s = Epoch(trainer.epoch, loss), lap_s(), 0.0
        line = f"Epoch {trainer.epoch} of {pace.epochs}: loss {loss:.3f}"
        if pace.validates_after(trainer.epoch):
            evaluation = _validate(trainer, val, range(len(val)))
            scores, images, validation_s = evaluation.overall, len(evaluation.detections), lap_s()
            record = Epoch(trainer.epoch, loss, scores.map50, scores.map50_95, images)
            line += f", val mAP50 {scores.map50:.3f}, mAP50-95 {scores.map50_95:.3f}"
        history.append(record)
        pace = pace.after(schedule, done, epoch_s, validation_s)
        if dist.is_main_process:
            _save(trainer, history, {"identity": identity, "pace": asdict(pace)}, out)
        if trainer.epoch < pace.epochs:
            line += f"; about {duration(pace.left_s(schedule, trainer.epoch))} left"
        log.info(line)
    dist.broadcast(None)  # No process returns before the files are written.
    return TrainResult(out / BEST, history)


def best_epoch(history: list[Epoch]) -> Epoch | None:
    validated = [epoch for epoch in reversed(history) if epoch.map50_95 is not None]
    return max(validated, key=lambda epoch: epoch.map50_95 or 0, default=None)


def _probed(pace: Pace, trainer: Trainer, val: FrameSet, lap_s: Callable[[], float]) -> Pace:
    """`pace` with the times of a few steps and validation frames, taken on a copy of the model."""
    schedule = replace(trainer.schedule, epochs=_PROBES, steps_per_epoch=1, finish=0)
    probe = Trainer(trainer.model, trainer.frames, schedule, dist=trainer.dist)
    labelled = [index for index, labels in enumerate(val.labels) if len(labels.classes)]
    sample = labelled[: _PROBE_FRAMES * trainer.dist.world_size]
    setup_s, steps_s, samples_s = lap_s(), [], []
    for _ in range(_PROBES):
        probe.run_epoch(quiet=True)
        steps_s.append(lap_s())
        _validate(probe, val, sample)
        samples_s.append(lap_s())
    return replace(
        pace,
        spent_s=setup_s + sum(steps_s) + sum(samples_s),
        step_s=min(steps_s),
        validation_s=min(samples_s) * len(val) / len(sample),
    )


def _validate(trainer: Trainer, val: FrameSet, indices: Sequence[int]) -> Evaluation:
    """Each process detects in its own frames, none twice, and all score the whole."""
    dist, detector = trainer.dist, torch_pipeline(trainer.average)
    own = np.array_split(indices, dist.world_size)[dist.rank].tolist()
    shares = dist.all_gather(list(answers(detector, val.pick(own))))
    return scored(detector, [answer for share in shares for answer in share])


def _save(trainer: Trainer, history: list[Epoch], header: dict[str, Any], out: Path) -> None:
    rows, schedule = [asdict(each) for each in history], trainer.schedule
    if best_epoch(history) is history[-1]:
        save_checkpoint(trainer.average, out / BEST, half=True)
    write_tensors(out / STATE, trainer.state(), header | {"history": rows})
    write_json(out / HISTORY, rows)
    pictures = curve_pictures(rows, schedule.epochs)
    for name, epoch in zip(_BATCHES, (0, schedule.epochs - 1), strict=True):
        if trainer.epoch == 1:
            batch = next(batches(trainer.frames, schedule, epoch))
            pictures[name] = batch_picture(*batch, trainer.model.spec)
    for name, content in pictures.items():
        write_atomic(out / name, content)


def _resume(trainer: Trainer, path: Path, identity: Identity) -> dict[str, Any]:
    dist = trainer.dist
    tensors, header = dist.broadcast(read_tensors(path) if dist.is_main_process else ({}, {}))
    for what, value in identity.items():
        if header.get("identity", {}).get(what) != value:
            what = what.replace(" or --epochs", ", --epochs, --imgsz or --batch")
            raise DmcepError(
                f"{path} was started with another {what}. Repeat the first command with "
                "--resume, or choose another --out."
            )
    trainer.restore(tensors)
    return header


def _without_unused_new_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """A recipe that uses none of them reads as in 0.3.0, so that its runs can be resumed."""
    return {key: value for key, value in items if (key, value) not in _NEW_KEYS.items()}
