"""The passes in their order."""

import math
from dataclasses import replace
from typing import Any

from dmcep.compress.passes.base import Pass
from dmcep.compress.passes.branches import PruneBranches
from dmcep.compress.passes.channels import FreeChannels, PruneChannels, PruneImportedChannels
from dmcep.compress.passes.distill import Distill, DistillAgain, gentler, longer
from dmcep.compress.passes.fusion_weights import ConstantFusion, PooledFusion
from dmcep.compress.passes.layers import PruneLayers
from dmcep.compress.passes.levels import PruneHeads, PruneLevels
from dmcep.compress.passes.mixed_precision import FloatFallback, Int8Inputs
from dmcep.compress.passes.ptq import Ptq
from dmcep.compress.passes.qat import Qat
from dmcep.compress.passes.resolution import ShrinkInput
from dmcep.compress.passes.smcfa import PruneSmcfa
from dmcep.compress.passes.streams import MergeStreams
from dmcep.compress.recipe import CompressRecipe
from dmcep.train.recipe import Schedule

Stage = list[Pass[Any]]
"""Passes that are kept or undone together, by whether the last leaves a faster model in budget."""
_FITTING_FRAMES = 32
_TIME_SHARE = 0.85
"""Of the time left, for a long fine-tuning. The rest is for a second try, and for the frontier."""
_LONG_EPOCHS, _LONG_RATE = 20, 3
"""As factors on those of `recovery`."""
_LONG_REACH = 3
"""As a factor on `recoverable`."""
_VECTOR_CHANNELS = 16
"""One merged backbone is wide enough to fill an AVX-512 vector in every layer."""


def stages(recipe: CompressRecipe) -> list[Stage]:
    """The last stage finishes each model of the frontier."""
    probe, frames = _probe(recipe), _fitting_frames(recipe)
    return [
        [ConstantFusion(frames)],
        [PooledFusion(frames, probe.seed)],
        [PruneSmcfa(frames)],
        [PruneBranches(probe)],
        [PruneLevels(probe)],
        [PruneHeads(probe)],
        # No fine-tuning brings lost pixels back, so this may spend only a part of the budget.
        [ShrinkInput(recipe.smallest_input, -0.7 * recipe.budget.max_drop)],
        [FreeChannels(probe)] * recipe.free_channels,
        *(_pruning_round(recipe, 0.5**number) for number in range(recipe.rounds)),
        _long_round(recipe) if recipe.has_long_round else [],
        [Ptq(recipe.calibration_frames), Qat(recipe.qat), FloatFallback(), Int8Inputs()],
    ]


def int8_alone(recipe: CompressRecipe) -> Stage:
    """With no QAT, and no fallback for an INT8 that is too slow anyway: pruning needs the time."""
    return [Ptq(recipe.calibration_frames), FloatFallback(least_gain=1.03), Int8Inputs()]


def _pruning_round(recipe: CompressRecipe, depth: float) -> Stage:
    # Once a round has failed at half depth too, ReLU or constant weights may be the cause.
    bold, reach, tuning = depth > 0.25, depth * recipe.recoverable, recipe.recovery
    probe, frames, relu = _probe(recipe), _fitting_frames(recipe), recipe.relu * bold
    return [
        *[ConstantFusion(frames)] * bold,
        *_coarse_cuts(recipe, reach),
        PruneChannels(probe, (1 - recipe.cut) ** depth),
        Distill(tuning, relu, recipe.round_time),
        DistillAgain(gentler(tuning), relu, recipe.round_time),
        DistillAgain(longer(tuning), relu, recipe.round_time),
    ]


def _long_round(recipe: CompressRecipe) -> Stage:
    """It changes the network's shape, which takes thousands of steps to make up for."""
    probe, tuning = _probe(recipe), _long(recipe.recovery)
    frames, reach = _fitting_frames(recipe), recipe.recoverable
    return [
        ConstantFusion(frames),
        PruneLevels(probe, _LONG_REACH * reach),
        PruneHeads(probe, reach),
        PruneBranches(probe, _LONG_REACH * reach),
        # However much it costs at first. SMCFA is slow to train, and ties the widest layers.
        PruneSmcfa(frames, math.inf),
        MergeStreams(),
        PruneChannels(probe, 1 - recipe.long_cut, _VECTOR_CHANNELS),
        PruneLayers(probe, recipe.layers),
        PruneImportedChannels(probe, (1 - recipe.long_cut) * (1 - recipe.layers / 2)),
        Distill(
            tuning, recipe.relu, _TIME_SHARE, beyond_budget=True, least_steps=500, taught=False
        ),
        DistillAgain(gentler(tuning), recipe.relu, _TIME_SHARE),
    ]


def extra_round(recipe: CompressRecipe, share: float) -> Stage:
    """Prunes to `share` of a model's time, whatever that costs in accuracy."""
    if not (recipe.rounds or recipe.has_long_round or recipe.min_fps):
        return []
    probe, frames = _probe(recipe), _fitting_frames(recipe)
    return [
        ConstantFusion(frames),
        *_coarse_cuts(recipe, _LONG_REACH * recipe.recoverable),
        ShrinkInput(max(share**0.25, recipe.smallest_input), math.inf),
        PruneChannels(probe, share),
        Distill(recipe.recovery, recipe.relu, _TIME_SHARE, beyond_budget=True),
    ]


def _coarse_cuts(recipe: CompressRecipe, reach: float) -> Stage:
    probe, frames = _probe(recipe), _fitting_frames(recipe)
    cuts: Stage = [PruneLevels(probe, reach), PruneSmcfa(frames, reach), PruneHeads(probe, reach)]
    return [*cuts, PruneBranches(probe, reach)] if reach else []


def _long(tuning: Schedule) -> Schedule:
    epochs, rate = _LONG_EPOCHS * tuning.epochs, _LONG_RATE * tuning.learning_rate
    return replace(tuning, epochs=epochs, learning_rate=rate)


def _probe(recipe: CompressRecipe) -> Schedule:
    """The batches on which importance is measured."""
    tuning = recipe.recovery
    return Schedule(batch=tuning.batch, crop=tuning.crop, seed=tuning.seed, augment=tuning.augment)


def _fitting_frames(recipe: CompressRecipe) -> int:
    return min(_FITTING_FRAMES, recipe.calibration_frames)
