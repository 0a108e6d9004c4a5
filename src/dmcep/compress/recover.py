"""Wins accuracy back after pruning, by distillation from the original."""

import copy
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dmcep.core.progress import progress
from dmcep.data.frames import FrameSet
from dmcep.model.checkpoint import read_tensors, write_tensors
from dmcep.model.counting import count_work
from dmcep.model.network import Dmcep
from dmcep.train.batches import crop_side
from dmcep.train.distributed import get_distributed
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Schedule

_PROBE_STEPS = 3


def with_relu(model: Dmcep, share: float = 1.0) -> Dmcep:
    """ReLU in place of SiLU, since it fuses into integer convolutions. It needs recovery.

    SiLU's time goes with its values, so the largest layers change until `share` of all have ReLU.
    """
    result, work = copy.deepcopy(model), count_work(model)
    active = {name: unit for name, unit in result.convs() if unit.activation != "none"}
    left = {name: work[name].outputs for name, unit in active.items() if unit.activation == "silu"}
    allowed = (1 - share) * sum(work[name].outputs for name in active)
    for name in sorted(left, key=left.__getitem__, reverse=True):
        if sum(left.values()) > allowed:
            active[name].act = nn.ReLU()
            del left[name]
    return result


def recovered(
    model: Dmcep, teacher: Dmcep | None, frames: FrameSet, schedule: Schedule, state_file: Path
) -> Dmcep:
    """`model` after distillation. A run that was killed goes on from `state_file`."""
    dist, state = (get_distributed(), read_tensors(state_file)[0] if state_file.exists() else None)
    if dist.world_size > 1:
        models = (each and copy.deepcopy(each).cpu() for each in (model, teacher))
        dist.broadcast((*models, schedule, state))
    trainer = Trainer(model, frames, schedule, teacher, dist)
    epochs = _epochs(trainer, state)
    for _ in progress(epochs, "Recovering", schedule.epochs - trainer.epoch):
        write_tensors(state_file, trainer.state(), {})
    return trainer.average


def follow_recoveries(frames: FrameSet, device: torch.device) -> None:
    """Under `torchrun`: take a share of each recovery that rank 0 starts, until it is done."""
    dist = get_distributed()
    job: Any
    while job := dist.broadcast(None):
        model, teacher, schedule, state = job
        trainer = Trainer(model.to(device), frames, schedule, teacher and teacher.to(device), dist)
        for _ in _epochs(trainer, state):
            pass


def _epochs(trainer: Trainer, state: dict[str, Tensor] | None) -> Iterator[float]:
    if state:
        trainer.restore(state)
    return (trainer.run_epoch(quiet=True) for _ in range(trainer.epoch, trainer.schedule.epochs))


def epoch_seconds(model: Dmcep, teacher: Dmcep, frames: FrameSet, schedule: Schedule) -> float:
    """The mean time of an epoch of `schedule`, from a few steps on this machine."""
    trainer = Trainer(model, frames, replace(schedule, steps_per_epoch=1, finish=0), teacher)
    times_s = []
    for _ in range(_PROBE_STEPS):
        start = time.perf_counter()
        trainer.run_epoch(quiet=True)
        times_s.append(time.perf_counter() - start)
    height, width, crop = frames.spec.height, frames.spec.width, crop_side(frames, schedule)
    whole_over_crop = height * width / (min(crop, height) * min(crop, width)) if crop else 1
    return min(times_s) * schedule.steps_per_epoch * (1 + schedule.finish * (whole_over_crop - 1))
