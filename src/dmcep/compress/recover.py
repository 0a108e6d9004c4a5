"""Wins accuracy back after pruning, by distillation from the original."""

import copy
import time
from dataclasses import replace
from pathlib import Path

from torch import nn

from dmcep.core.progress import progress
from dmcep.data.frames import FrameSet
from dmcep.model.checkpoint import read_tensors, write_tensors
from dmcep.model.network import Dmcep
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Schedule

_PROBE_STEPS = 3


def with_relu(model: Dmcep) -> Dmcep:
    """ReLU in place of SiLU, since it fuses into integer convolutions. It needs recovery."""
    result = copy.deepcopy(model)
    for _, unit in result.convs():
        if unit.activation == "silu":
            unit.act = nn.ReLU()
    return result


def recovered(
    model: Dmcep, teacher: Dmcep | None, frames: FrameSet, schedule: Schedule, state_file: Path
) -> Dmcep:
    """`model` after distillation. A run that was killed goes on from `state_file`."""
    trainer = Trainer(model, frames, schedule, teacher)
    if state_file.exists():
        trainer.restore(read_tensors(state_file)[0])
    for _ in progress(range(trainer.epoch, schedule.epochs), "Recovering", schedule.epochs):
        trainer.run_epoch(quiet=True)
        write_tensors(state_file, trainer.state(), {})
    return trainer.average


def epoch_seconds(model: Dmcep, teacher: Dmcep, frames: FrameSet, schedule: Schedule) -> float:
    """The mean time of an epoch of `schedule`, from a few steps on this machine."""
    trainer = Trainer(model, frames, replace(schedule, steps_per_epoch=1, finish=0), teacher)
    times_s = []
    for _ in range(_PROBE_STEPS):
        start = time.perf_counter()
        trainer.run_epoch(quiet=True)
        times_s.append(time.perf_counter() - start)
    height, width, crop = frames.spec.height, frames.spec.width, schedule.crop
    whole_over_crop = height * width / (min(crop, height) * min(crop, width)) if crop else 1
    return min(times_s) * schedule.steps_per_epoch * (1 + schedule.finish * (whole_over_crop - 1))
