"""Training settings. The defaults suit a small network and a short run; see train/paper.yaml."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from dmcep.core.config import check_range, parse
from dmcep.data.augment import Augmentation
from dmcep.model.architecture import Architecture
from dmcep.tasks.base import Task
from dmcep.vision.spec import STRIDES

_LEAST_STEPS_PER_EPOCH = 50


@dataclass(frozen=True)
class Schedule:
    """How a network is fitted, whether from nothing or after pruning."""

    epochs: int = 30
    steps_per_epoch: int = 0
    """0 makes an epoch one pass over the frames."""
    batch: int = 16
    optimizer: Literal["muon", "sgd"] = "muon"
    learning_rate: float = 0.003
    final_rate: float = 0.02
    """The share of the learning rate that is left at the end."""
    momentum: float = 0.9
    weight_decay: float = 0.05
    warmup: float = 0.04
    """The share of the run over which the learning rate rises."""
    crop: int = 160
    """The side of an augmented sample in pixels, until the finish. 0 is the full input."""
    finish: float = 0.1
    """The share of the epochs, at the end, that see whole frames without mosaic."""
    finish_frozen: bool = True
    """After crops, BatchNorm keeps its statistics. New ones this late cost points of mAP."""
    mixed_precision: bool = True
    seed: int = 0
    augment: Augmentation = Augmentation()
    cuda_graphs: bool = False
    """On one GPU, replay each step as a CUDA graph. It is off because it has never been run."""

    def __post_init__(self) -> None:
        check_range(self, 1, math.inf, "epochs", "batch")
        check_range(self, 0, math.inf, "learning_rate", "weight_decay", "seed", "crop")
        check_range(self, 0, math.inf, "steps_per_epoch")
        check_range(self, 0, 1, "final_rate", "momentum", "warmup", "finish")
        if self.crop % STRIDES[-1]:
            raise ValueError(f"`crop` is {self.crop}. Make it a multiple of {STRIDES[-1]}.")

    def finishes_in(self, epoch: int) -> bool:
        return epoch >= round(self.epochs * (1 - self.finish))


@dataclass(frozen=True)
class Recipe:
    model: Architecture = Architecture(width=0.25)
    size: int = 320
    """The long side of the network's input. The short side follows the frames' aspect."""
    tile: int | None = field(default=None, kw_only=True)
    """The side of a tile in the camera's pixels, if defects are too small to survive resizing."""
    schedule: Schedule = Schedule()
    validate_every: int = 2
    from_scratch: bool = False
    """Otherwise a network of the default shape starts from the packaged checkpoint."""

    def __post_init__(self) -> None:
        check_range(self, 2 * STRIDES[-1], 4096, "size")
        check_range(self, 1, math.inf, "validate_every")
        if self.tile is not None:
            check_range(self, STRIDES[-1], math.inf, "tile")


def default_recipe(task: Task | type[Task]) -> Recipe:
    return parse(Recipe, task.recipe, Path(f"The recipe of {task.name}"), Recipe())


def long_enough(recipe: Recipe, frames: int) -> Recipe:
    """A few hundred frames need as many steps as a thousand, and so more passes."""
    schedule = recipe.schedule
    if schedule.steps_per_epoch or frames >= _LEAST_STEPS_PER_EPOCH * schedule.batch:
        return recipe
    return replace(recipe, schedule=replace(schedule, steps_per_epoch=_LEAST_STEPS_PER_EPOCH))
