"""The one training loop, for training, fine-tuning and distillation."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from dmcep.core.errors import DmcepError
from dmcep.core.log import progress
from dmcep.data.frames import FrameSet
from dmcep.model.device import fast_dtype
from dmcep.model.head import Prediction, cell_grid
from dmcep.model.network import Dmcep
from dmcep.train.assigner import Targets
from dmcep.train.batches import batches, steps_per_epoch
from dmcep.train.distributed import SINGLE_PROCESS, Distributed
from dmcep.train.loss import detection_loss, distillation_loss
from dmcep.train.optimizers import build_optimizers
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import Feed

_LARGEST_GRADIENT = 10.0


class Trainer:
    """Fits a copy of `model`. The result is `average`, a moving average of its weights."""

    def __init__(
        self,
        model: Dmcep,
        frames: FrameSet,
        schedule: Schedule,
        teacher: Dmcep | None = None,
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

    def run_epoch(self, quiet: bool = False, later_steps: float = 0) -> float:
        """Train for one more epoch, and return its mean loss. `later_steps` follow in the run."""
        steps = steps_per_epoch(self.frames, self.schedule)
        label = f"Epoch {self.epoch + 1} of {self.schedule.epochs}"
        work = batches(self.frames, self.schedule, self.epoch, self.dist)
        work = work if quiet else progress(work, label, steps, later_steps)
        total, schedule = 0.0, self.schedule
        frozen = schedule.crop and schedule.finish_frozen and schedule.finishes_in(self.epoch)
        self.model.train(not frozen)
        for step, (feed, targets) in enumerate(work, self.epoch * steps):
            loss = batch_loss(self.model, feed, targets, self.teacher, self.dtype, self._parallel)
            self._descend(loss, learning_rate(self.schedule, step, steps * self.schedule.epochs))
            self._update_average(step)
            total += loss.item()
            if not math.isfinite(total):
                raise DmcepError("Training diverged. Lower `learning_rate` in the recipe.")
        self.epoch += 1
        for model in self.model, self.average:
            self.dist.average_buffers(model)
        return sum(self.dist.all_gather(total)) / steps / self.dist.world_size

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

    def _descend(self, loss: Tensor, rate: float) -> None:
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
        share = max(20 / (step + 20), 1e-4)
        averages, values = self.average.state_dict().values(), self.model.state_dict().values()
        for average, value in zip(averages, values, strict=True):
            if average.is_floating_point():
                average.lerp_(value, share)


def batch_loss(
    model: Dmcep,
    feed: Feed,
    targets: Targets,
    teacher: Dmcep | None = None,
    dtype: torch.dtype = torch.float32,
    forward: Callable[..., Prediction] | None = None,
) -> Tensor:
    """The loss against the labels, averaged with that against the teacher if there is one."""
    device, inputs = model.device, model.tensors(feed)
    cells = cell_grid(*feed["image"].shape[2:]).to(device)
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        prediction = (forward or model)(**inputs)
        with torch.no_grad():
            taught = teacher(**inputs) if teacher else None
    loss = detection_loss(prediction, cells, Targets(*(part.to(device) for part in targets)))
    return loss if taught is None else (loss + distillation_loss(prediction, taught, cells)) / 2


def learning_rate(schedule: Schedule, step: int, steps: int) -> float:
    """A linear rise over the warm-up, then a linear fall."""
    rise = min((step + 1) / max(schedule.warmup * steps, 1), 1)
    return schedule.learning_rate * rise * (1 - (1 - schedule.final_rate) * step / steps)


def _working_copy(model: Dmcep) -> Dmcep:
    return copy.deepcopy(model).eval().to(memory_format=torch.channels_last)  # type: ignore
