"""Fine-tuning with distillation, which wins accuracy back after pruning."""

import copy
import itertools
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from dmcep.compress.cache import key_of
from dmcep.compress.ops.student import as_student
from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.compress.passes.ptq import PTQ_COST
from dmcep.core.log import progress
from dmcep.data.frames import FrameSet
from dmcep.model.checkpoint import read_tensors, write_tensors
from dmcep.model.counting import count_work
from dmcep.model.fold import folded
from dmcep.model.imported import Model
from dmcep.model.lifted.network import LiftedModel
from dmcep.model.network import Dmcep
from dmcep.train.batches import finish_cost
from dmcep.train.distributed import get_distributed
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Schedule

_PROBE_STEPS = 3
_LEAST_STEPS = 150
"""Fine-tuning is not shortened below this. It could pass on `val` and still harm a class."""
_NEAR_MISS_POINTS = 1.0
_TEACHER_POINTS = 0.2
_LEAST_HEADROOM = 0.9
"""With fewer points of the budget left after one round, a deeper cut has no chance."""


@dataclass(frozen=True)
class Distill(Pass[Model]):
    name, required = "recover", True
    schedule: Schedule
    relu: float
    """The share of activations that change from SiLU to ReLU first."""
    time_share: float = 1
    """The share of the time left that it may take."""
    beyond_budget: bool = False
    """Its round runs even if the budget is spent, for a faster model on the frontier."""
    least_steps: int = _LEAST_STEPS
    taught: bool = True
    """Otherwise a model with labels learns from them alone, in about half the time a step."""

    def applies(self, model: Model, context: Context) -> bool:
        best = context.start
        headroom = context.measurer.budget.max_drop - best.metrics.drop
        spent = best.result.training_steps and headroom < _LEAST_HEADROOM and not self.beyond_budget
        return model.trainable and not spent and self._has_time(context)

    def resolved(self, model: Model, context: Context) -> Self:
        """Shortened to what the time budget has left, and on other batches than the last."""
        epochs = int(self.time_share * self._epochs_left(context))
        epochs = min(max(epochs, self._least_epochs), self.schedule.epochs)
        seed = self.schedule.seed + 1 + sum(step.name == self.name for step in context.history)
        return replace(self, schedule=replace(self.schedule, epochs=epochs, seed=seed))

    def run(self, model: Model, context: Context) -> PassResult | None:
        student = with_relu(_student(model, self.schedule, context), self.relu)
        steps = self.schedule.epochs * self.schedule.steps_per_epoch
        layers = zip(student.convs(), model.convs(), strict=True)
        swapped = any(new.activation != old.activation for (_, new), (_, old) in layers)
        if self.beyond_budget and not swapped and context.current is context.start:
            return None  # The round found nothing to prune, so training would gain no speed.
        teacher = _teacher(context) if self._taught(model) else None
        result = fine_tuned(student, teacher, context.train, self.schedule, context.state_file)
        detail = f"{steps} steps{f', {self.relu:.0%} ReLU' * (self.relu > 0)}"
        return PassResult(result, detail, steps, swapped)

    def forecast_s(self, context: Context) -> float:
        """From the original, which pruning will have made faster by then."""
        trainable = context.current.model.trainable and context.left_s > 0
        return 0.7 * self.schedule.epochs * self._epoch_s(context) if trainable else 0

    @property
    def _least_epochs(self) -> int:
        return min(self.schedule.epochs, -(-self.least_steps // self.schedule.steps_per_epoch))

    def _epochs_left(self, context: Context) -> int:
        left_s = context.left_s - PTQ_COST * context.measuring_s
        return int(left_s // self._epoch_s(context))

    def _epoch_s(self, context: Context) -> float:
        return epoch_s(self.schedule, context, self._taught(context.current.model))

    def _taught(self, model: Model) -> bool:
        return self.taught or not isinstance(model, Dmcep)

    def _has_time(self, context: Context) -> bool:
        return context.left_s > 0 and self._epochs_left(context) >= self._least_epochs


class DistillAgain(Distill):
    """For a model that only just misses the budget."""

    required = False

    def applies(self, model: Model, context: Context) -> bool:
        metrics = context.current.metrics
        reach = context.measurer.budget.max_drop + _NEAR_MISS_POINTS
        return bool(metrics.breach) and metrics.drop < reach and self._has_time(context)

    def forecast_s(self, context: Context) -> float:
        return 0


def gentler(schedule: Schedule) -> Schedule:
    """Shorter, slower, and ending on whole frames."""
    epochs, rate = -(-schedule.epochs // 3), schedule.learning_rate / 3
    return replace(schedule, epochs=epochs, learning_rate=rate, finish=0.3)


def longer(schedule: Schedule) -> Schedule:
    return replace(schedule, epochs=2 * schedule.epochs, learning_rate=schedule.learning_rate * 0.6)


def epoch_s(schedule: Schedule, context: Context, taught: bool = True) -> float:
    """The mean time of an epoch for the current model, measured once on a few steps."""

    def measure() -> float:
        probe = replace(schedule, steps_per_epoch=1, finish=0)
        student = _student(step.model, schedule, context)
        trainer = Trainer(student, context.train, probe, _teacher(context) if taught else None)
        run = partial(trainer.run_epoch, quiet=True)
        step_s = min(timeit.repeat(run, number=1, repeat=_PROBE_STEPS))
        finishing = schedule.finish * (finish_cost(context.train, schedule) - 1)
        return step_s * schedule.steps_per_epoch * (1 + finishing * isinstance(student, Dmcep))

    step, shape = context.current, (schedule.batch, schedule.crop, schedule.steps_per_epoch)
    return context.cache.remember(
        f"epoch {key_of(step.key, shape, schedule.finish, taught)}", measure
    )


def _student(model: Model, schedule: Schedule, context: Context) -> Model:
    if isinstance(model, Dmcep):
        return model
    return as_student(model, cast(LiftedModel, _teacher(context)), context.train, schedule)


def _teacher(context: Context) -> Model:
    """The last model that needed no training. It scores as the original does, in half the time."""
    untrained = itertools.takewhile(
        lambda each: not each.awaits_fine_tuning and not each.result.training_steps,
        context.start.lineage,
    )
    # An imported model learns its scores from the teacher alone, and cannot make up for its faults.
    *_, model = (
        step.model
        for step in untrained
        if isinstance(step.model, Dmcep) or step.metrics.drop <= _TEACHER_POINTS
    )
    return folded(model)


def with_relu[M: Model](model: M, share: float = 1.0) -> M:
    """ReLU in place of SiLU, since it fuses into integer convolutions. It needs fine-tuning.

    SiLU's time goes with its values, so the largest layers change until `share` of all have ReLU.
    """
    result, work = copy.deepcopy(model), count_work(model)
    trained = ((name, unit) for name, unit in result.convs() if unit.conv.weight.requires_grad)
    active = {name: unit for name, unit in trained if unit.activation != "none"}
    left = {name: work[name].outputs for name, unit in active.items() if unit.activation == "silu"}
    allowed = (1 - share) * sum(work[name].outputs for name in active)
    for name in sorted(left, key=left.__getitem__, reverse=True):
        if sum(left.values()) > allowed:
            active[name].act = nn.ReLU()
            del left[name]
    return result


def fine_tuned[M: Model](
    model: M, teacher: M | None, frames: FrameSet, schedule: Schedule, state_file: Path
) -> M:
    """`model` after distillation. A run that was killed goes on from `state_file`."""
    dist, state = (get_distributed(), read_tensors(state_file)[0] if state_file.exists() else None)
    if dist.world_size > 1:
        models = (each and copy.deepcopy(each).cpu() for each in (model, teacher))
        dist.broadcast((*models, schedule, state))
    trainer = Trainer(model, frames, schedule, teacher, dist)
    epochs = _epochs(trainer, state)
    for _ in progress(epochs, "Fine-tuning", schedule.epochs - trainer.epoch):
        write_tensors(state_file, trainer.state(), {})
    return trainer.average


def follow_fine_tuning(frames: FrameSet, device: torch.device) -> None:
    """Under `torchrun`: take a share of each fine-tuning that rank 0 starts, until it is done."""
    dist = get_distributed()
    job: Any
    while job := dist.broadcast(None):
        model, teacher, schedule, state = job
        own, teacher = frames.at(model.spec.input), teacher and teacher.to(device)
        trainer = Trainer(model.to(device), own, schedule, teacher, dist)
        for _ in _epochs(trainer, state):
            pass


def _epochs(trainer: Trainer[Any], state: dict[str, Tensor] | None) -> Iterator[float]:
    if state:
        trainer.restore(state)
    return (trainer.run_epoch(quiet=True) for _ in range(trainer.epoch, trainer.schedule.epochs))
