"""Compression settings."""

import math
from dataclasses import dataclass, replace

from dmcep.compress.budget import Budget
from dmcep.core.config import check_range
from dmcep.data.augment import Augmentation
from dmcep.export.calibration import CALIBRATION_FRAMES
from dmcep.train.recipe import Schedule
from dmcep.vision.spec import Target

_AUGMENTATION = Augmentation(degraded=0.08)


@dataclass(frozen=True)
class CompressRecipe:
    budget: Budget = Budget()
    target: Target | None = None
    """None means tensorrt where there is a GPU, and otherwise cpu."""
    minutes: float = 30
    """The time budget. Fine-tuning is shortened, and rounds are dropped, to end within it."""
    frontier: int = 4
    """The most bundles to finish, from one that loses nothing to the fastest."""
    min_fps: float | None = None
    """Ship the most accurate bundle that reaches this rate from pixels to boxes."""
    free_channels: bool = True
    """Before the rounds, remove as many channels as the budget bears with no fine-tuning."""
    rounds: int = 3
    """How many times to prune and fine-tune. Each round cuts half as deep as the one before."""
    cut: float = 0.3
    """The share of the remaining time that the first round takes out."""
    recoverable: float = 3.0
    """The points beyond the budget that its level and SMCFA cuts may cost before fine-tuning."""
    round_time: float = 1.0
    """The share of the time left that one fine-tuning of these rounds may take."""
    long_round: bool | None = None
    """Last, merge the streams, remove layers, and fine-tune for the time that is left.

    None means that it runs unless `rounds` is 0, which turns fine-tuning off.
    """
    long_cut: float = 0.0
    """The share of the remaining time that it takes out by pruning channels."""
    layers: float = 0.8
    """The share of the time in removable layers that it takes out."""
    smallest_input: float = 0.5
    """The smallest input to try, as a share of the original's side."""
    relu: float = 1.0
    """The share of activations that fine-tuning turns from SiLU into ReLU."""
    calibration_frames: int = CALIBRATION_FRAMES
    degraded_frames: int = 100
    """How many frames of the split are measured under each degradation."""
    recovery: Schedule = Schedule(
        epochs=24,
        steps_per_epoch=25,
        learning_rate=0.001,
        weight_decay=0.01,
        finish=0.08,
        augment=_AUGMENTATION,
    )
    qat: Schedule = Schedule(
        epochs=4,
        steps_per_epoch=20,
        batch=8,
        learning_rate=5e-5,
        weight_decay=0,
        finish=1,
        mixed_precision=False,
        augment=_AUGMENTATION,
    )

    @property
    def has_long_round(self) -> bool:
        return self.rounds > 0 if self.long_round is None else self.long_round

    def __post_init__(self) -> None:
        check_range(self, 0, math.inf, "minutes", "rounds", "recoverable")
        check_range(self, 0, 0.95, "cut", "long_cut")
        check_range(self, 0, 1, "relu", "round_time", "layers", "smallest_input")
        check_range(self, 1, math.inf, "calibration_frames", "degraded_frames", "frontier")
        if self.min_fps is not None:
            check_range(self, 0.001, 1e6, "min_fps")
        for schedule in self.recovery, self.qat:
            check_range(schedule, 1, math.inf, "steps_per_epoch")


def default_recipe(imported: bool) -> CompressRecipe:
    """An imported model learns more slowly, with no labels. Its crops are laid side by side."""
    recipe, augment = CompressRecipe(), replace(_AUGMENTATION, mosaic=0)
    recovery = replace(recipe.recovery, epochs=240, augment=augment)
    return replace(recipe, recovery=recovery, round_time=0.6) if imported else recipe
