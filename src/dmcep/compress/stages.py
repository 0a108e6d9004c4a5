"""The passes in their order."""

from typing import Any

from dmcep.compress.passes.base import Pass
from dmcep.compress.passes.channels import FreeChannels, PruneChannels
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
_TIME_SHARE = 0.65
"""Of the time left, for a round's first fine-tuning. The rest is for a second try or round."""


def stages(recipe: CompressRecipe) -> list[Stage]:
    """The last stage finishes each model of the frontier."""
    probe, frames = _probe(recipe), _fitting_frames(recipe)
    return [
        [ConstantFusion(frames)],
        [PooledFusion(frames, probe.seed)],
        [PruneSmcfa(frames)],
        [PruneLevels(probe)],
        [PruneHeads(probe)],
        [ShrinkInput(recipe.smallest_input)],
        [FreeChannels(probe)] * recipe.free_channels,
        *(_pruning_round(recipe, 0.5**number) for number in range(recipe.rounds)),
        [Ptq(recipe.calibration_frames), Qat(recipe.qat), FloatFallback(), Int8Inputs()],
    ]


def _pruning_round(recipe: CompressRecipe, depth: float) -> Stage:
    # Once a round has failed at half depth too, ReLU or constant weights may be the cause.
    bold, reach, tuning = depth > 0.25, depth * recipe.recoverable, recipe.recovery
    probe, frames, relu = _probe(recipe), _fitting_frames(recipe), recipe.relu * bold
    coarse = [PruneLevels(probe, reach), PruneSmcfa(frames, reach), PruneHeads(probe, reach)]
    return [
        *[ConstantFusion(frames)] * bold,
        *coarse * (reach > 0),
        *[MergeStreams()] * (bold and recipe.merge_streams),
        PruneChannels(probe, (1 - recipe.cut) ** depth),
        *[PruneLayers(probe, recipe.layers)] * (depth == 1 and recipe.layers > 0),
        Distill(tuning, relu, _TIME_SHARE),
        DistillAgain(gentler(tuning), relu),
        DistillAgain(longer(tuning), relu),
    ]


def extra_round(recipe: CompressRecipe, share: float) -> Stage:
    """Prunes to `share` of a model's time, whatever that costs in accuracy."""
    probe, frames, reach = _probe(recipe), _fitting_frames(recipe), 100
    return [
        ConstantFusion(frames),
        PruneLevels(probe, reach),
        PruneSmcfa(frames, reach),
        ShrinkInput(max(share**0.25, recipe.smallest_input), reach),
        *[MergeStreams()] * recipe.merge_streams,
        PruneChannels(probe, share),
        Distill(recipe.recovery, recipe.relu, _TIME_SHARE, beyond_budget=True),
    ]


def _probe(recipe: CompressRecipe) -> Schedule:
    """The batches on which importance is measured."""
    tuning = recipe.recovery
    return Schedule(batch=tuning.batch, crop=tuning.crop, seed=tuning.seed, augment=tuning.augment)


def _fitting_frames(recipe: CompressRecipe) -> int:
    return min(_FITTING_FRAMES, recipe.calibration_frames)
