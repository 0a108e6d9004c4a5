"""The one training loop, for training, fine-tuning and distillation."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from dmcep.core.errors import DmcepError
from dmcep.core.log import progress
from dmcep.data.frames import FrameSet
from dmcep.model.device import fast_dtype
from dmcep.model.imported import Model
from dmcep.model.lifted.network import LiftedModel
from dmcep.model.network import Dmcep
from dmcep.train.assigner import Targets
from dmcep.train.batches import device_batches, finish_cost, steps_per_epoch
from dmcep.train.cuda_graphs import GraphedStep
from dmcep.train.distributed import SINGLE_PROCESS, Distributed
from dmcep.train.imitation import imitation_loss
from dmcep.train.loss import detection_loss, distillation_loss
from dmcep.train.optimizers import build_optimizers
from dmcep.train.recipe import Schedule

_LARGEST_GRADIENT = 10.0
_STEPS_BETWEEN_CHECKS = 16
"""Reading the loss makes the host wait for a GPU."""


class Trainer[M: Model]:
    """Fits a copy of `model`. The result is `average`, a moving average of its weights."""

    def __init__(
        self,
        model: M,
        frames: FrameSet,
        schedule: Schedule,
        teacher: M | None = None,
        dist: Distributed = SINGLE_PROCESS,
    ) -> None:
        self.frames, self.schedule, self.dist = frames, schedule, dist
        self.model, self.average = _working_copy(model).train(), _working_copy(model)
        self._parallel = dist.data_parallel(self.model)
        self.teacher = teacher and _working_copy(teacher)
        self.optimizers = build_optimizers(self.model, schedule)
        self.dtype = fast_dtype(model.device) if schedule.mixed_precision else torch.float32
        self.scaler = torch.GradScaler(model.device.type, enabled=self.dtype == torch.float16)
        self.epoch = 0
        self._averaged = [
            [value for value in each.state_dict().values() if value.is_floating_point()]
            for each in (self.average, self.model)
        ]
        # FP16's loss scaling and the exchange of gradients both wait for the GPU.
        graphed = (
            schedule.cuda_graphs and model.device.type == "cuda" and self.dtype != torch.float16
        )
        # So does a lifted model, whose constants are on the host.
        self._graphed = graphed and dist.world_size == 1 and isinstance(model, Dmcep)
        self._rate = torch.zeros((), device=model.device if self._graphed else "cpu")
        self._steps_by_mode: dict[bool, Callable[..., Tensor]] = {}

    def run_epoch(self, quiet: bool = False, later_steps: float = 0) -> float:
        """Train for one more epoch, and return its mean loss. `later_steps` follow in the run."""
        steps = steps_per_epoch(self.frames, self.schedule)
        label = f"Epoch {self.epoch + 1} of {self.schedule.epochs}"
        work = device_batches(
            self.frames, self._batching(), self.epoch, self.dist, self.model.device
        )
        work = work if quiet else progress(work, label, steps, later_steps)
        total, schedule = torch.zeros((), device=self.model.device), self.schedule
        frozen = schedule.crop and schedule.finish_frozen and schedule.finishes_in(self.epoch)
        self.model.train(not frozen)
        take_step = self._step_function()
        for step, batch in enumerate(work, self.epoch * steps):
            self._rate.fill_(learning_rate(schedule, step, steps * schedule.epochs))
            total += take_step(*batch)
            self._update_average(step)
            if step % _STEPS_BETWEEN_CHECKS == 0:
                _check_finite(total)
        _check_finite(total)
        self.epoch += 1
        for model in self.model, self.average:
            self.dist.average_buffers(model)
        return sum(self.dist.all_gather(total.item())) / steps / self.dist.world_size

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs to go on as if the run had never stopped."""
        tensors = {
            "epoch": torch.tensor(self.epoch),
            "scale": torch.tensor(self.scaler.get_scale()),
        }
        for prefix, model in ("model", self.model), ("average", self.average):
            tensors |= {f"{prefix}/{name}": value for name, value in model.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, slots in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{slot}": value for slot, value in slots.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.epoch = int(tensors["epoch"])
        self.scaler = torch.GradScaler(
            self.model.device.type, float(tensors["scale"]), enabled=self.scaler.is_enabled()
        )
        self.model.load_state_dict(under("model/"))
        self.average.load_state_dict(under("average/"))
        for number, optimizer in enumerate(self.optimizers):
            state = optimizer.state_dict()
            indices = {int(key.split("/")[0]) for key in under(f"{number}/")}
            state["state"] = {index: under(f"{number}/{index}/") for index in indices}
            optimizer.load_state_dict(state)

    def _batching(self) -> Schedule:
        """An imported model may take large frames, so its finish gets no more pixels than crops."""
        if isinstance(self.model, Dmcep) or not self.schedule.finishes_in(self.epoch):
            return self.schedule
        each = self.schedule.batch / finish_cost(self.frames, self.schedule) / self.dist.world_size
        return replace(self.schedule, batch=max(round(each), 1) * self.dist.world_size)

    def _step_function(self) -> Callable[..., Tensor]:
        if not self._graphed:
            return self._step
        if (mode := self.model.training) not in self._steps_by_mode:
            self._steps_by_mode = {mode: GraphedStep(self._step)}
        return self._steps_by_mode[mode]

    def _step(self, boxes: Tensor, classes: Tensor, *inputs: Tensor) -> Tensor:
        targets = Targets(boxes, classes)
        loss = batch_loss(self.model, inputs, targets, self.teacher, self.dtype, self._parallel)
        self._descend(loss, self._rate if self._graphed else self._rate.item())
        return loss.detach()

    def _descend(self, loss: Tensor, rate: float | Tensor) -> None:
        self.model.zero_grad()
        self.scaler.scale(loss).backward()
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), _LARGEST_GRADIENT)
        # Clipping spreads an FP16 overflow to every gradient, but the scaler would skip only the
        # optimizer in whose own gradients it found one.
        overflowed = self.scaler.is_enabled() and not norm.isfinite()
        for optimizer in () if overflowed else self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            self.scaler.step(optimizer)
        self.scaler.update()

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        # The average spans about the last twentieth of the run so far, however long that is.
        averages, values = self._averaged
        torch._foreach_lerp_(averages, values, max(20 / (step + 20), 1e-4))


def batch_loss(
    model: Model,
    inputs: Sequence[Tensor],
    targets: Targets,
    teacher: Model | None = None,
    dtype: torch.dtype = torch.float32,
    forward: Callable[..., Any] | None = None,
) -> Tensor:
    """The loss against the labels, averaged with that against the teacher if there is one."""
    if isinstance(model, LiftedModel):
        return imitation_loss(model, inputs, cast(LiftedModel, teacher), dtype, forward)
    device, cells = model.device, model.cells(*inputs[0].shape[2:])
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False):
        prediction = (forward or model)(*inputs)
        with torch.no_grad():
            taught = teacher(*inputs) if teacher else None
    loss = detection_loss(prediction, cells, Targets(*(part.to(device) for part in targets)))
    return loss if taught is None else (loss + distillation_loss(prediction, taught, cells)) / 2


def learning_rate(schedule: Schedule, step: int, steps: int) -> float:
    """A linear rise over the warm-up, then a linear fall."""
    rise = min((step + 1) / max(schedule.warmup * steps, 1), 1)
    return schedule.learning_rate * rise * (1 - (1 - schedule.final_rate) * step / steps)


def _check_finite(loss: Tensor) -> None:
    if not loss.isfinite():
        raise DmcepError("Training diverged. Lower `learning_rate` in the recipe.")


def _working_copy[M: Model](model: M) -> M:
    return copy.deepcopy(model).eval().to(memory_format=torch.channels_last)  # type: ignore
