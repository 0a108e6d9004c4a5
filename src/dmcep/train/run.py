"""A training run in a folder: epochs, validation, the best checkpoint, and resuming."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from dmcep.benchmarks.evaluate import evaluate
from dmcep.core.errors import DmcepError
from dmcep.core.files import sha256, write_json
from dmcep.core.progress import log
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.model.checkpoint import read_tensors, save_checkpoint, write_tensors
from dmcep.model.device import pick_device
from dmcep.model.torch_backend import torch_pipeline
from dmcep.train.initial import initial_model
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Recipe

BEST, STATE, HISTORY = "best.safetensors", "resume.safetensors", "history.json"


@dataclass(frozen=True)
class Epoch:
    epoch: int
    loss: float
    map50: float | None = None
    map50_95: float | None = None


def train(
    dataset: Dataset,
    out: Path,
    recipe: Recipe,
    init: Path | None = None,
    resume: bool = False,
    device: str | None = None,
) -> list[Epoch]:
    """Train into `out`, keeping the epoch with the best mAP50-95 on `val`."""
    resuming = resume and (out / STATE).exists()
    for name in () if resuming else (BEST, STATE, HISTORY):
        if (out / name).exists():
            raise DmcepError(
                f"{out / name} is from an earlier run. Choose another --out"
                + (", or add --resume to go on with it." if (out / STATE).exists() else ".")
            )
    model = initial_model(dataset, recipe, init).to(pick_device(device))
    identity = {
        "recipe or --epochs": json.dumps(asdict(recipe)),
        "data set": dataset.fingerprint("train", "val"),
        "--init": init and sha256(init.read_bytes()),
    }
    frames, val = (FrameSet(dataset, split, model.spec.input) for split in ("train", "val"))
    trainer = Trainer(model, frames, recipe.schedule)
    history = _resume(trainer, out / STATE, identity) if resuming else []
    log.info("Training on %s with %d frames, in %s", model.device, len(frames), trainer.dtype)

    while trainer.epoch < recipe.schedule.epochs:
        loss = trainer.run_epoch()
        record, improved = Epoch(trainer.epoch, loss), False
        line = f"Epoch {trainer.epoch} of {recipe.schedule.epochs}: loss {loss:.3f}"
        if (recipe.schedule.epochs - trainer.epoch) % recipe.validate_every == 0:
            scores = evaluate(torch_pipeline(trainer.average), val).overall
            record = Epoch(trainer.epoch, loss, scores.map50, scores.map50_95)
            improved = all(scores.map50_95 >= (each.map50_95 or 0) for each in history)
            line += f", val mAP50 {scores.map50:.3f}, mAP50-95 {scores.map50_95:.3f}"
        history.append(record)
        rows = [asdict(each) for each in history]
        if improved:
            save_checkpoint(trainer.average, out / BEST, half=True)
        write_tensors(out / STATE, trainer.state(), {"identity": identity, "history": rows})
        write_json(out / HISTORY, rows)
        log.info(line)
    return history


def _resume(trainer: Trainer, path: Path, identity: dict[str, str | None]) -> list[Epoch]:
    tensors, header = read_tensors(path)
    for what, value in identity.items():
        if header.get("identity", {}).get(what) != value:
            raise DmcepError(
                f"{path} was started with another {what}. Repeat the first command with "
                "--resume, or choose another --out."
            )
    trainer.restore(tensors)
    return [Epoch(**row) for row in header["history"]]
