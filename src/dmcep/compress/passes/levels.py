"""Removes the backbones' deepest level whole. However thin, each layer costs a launch."""

import copy
from dataclasses import dataclass, replace
from typing import cast

from torch import nn

from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.compress.passes.channels import importance, refit_without_inputs
from dmcep.data.frames import FrameSet
from dmcep.model.backbone import Backbone
from dmcep.model.imported import Model
from dmcep.model.neck import Neck
from dmcep.model.network import Dmcep
from dmcep.train.recipe import Schedule

# By the level that goes: the layers whose outputs end a concatenation, and the block that reads it.
_LAST_PARTS = {
    3: {"up5.0": "top_down4", "spp.merge": "bottom_up5"},
    2: {"up4.0": "top_down3", "top_down4.merge": "bottom_up4"},
}
_NECK_MODULES = {3: ("spp", "up5"), 2: ("lateral4", "top_down4", "up4")}


@dataclass(frozen=True)
class PruneLevels(Pass[Dmcep]):
    name = "levels"
    probe: Schedule
    reach: float = 0
    """Points beyond the budget that it may cost, for fine-tuning to win back."""

    def applies(self, model: Model, context: Context) -> bool:
        return isinstance(model, Dmcep) and model.spec.architecture.family == "dmcep"

    def run(self, model: Dmcep, context: Context) -> PassResult | None:
        result = None
        for levels in range(model.spec.architecture.levels, 1, -1):
            model = without_deepest_level(model, context.train, self.probe)
            if context.measurer.out_of_reach(model, self.reach):
                break
            result = PassResult(model, f"backbones end at P{levels + 1}")
        return result


@dataclass(frozen=True)
class PruneHeads(PruneLevels):
    """Removes the coarsest heads, and the neck's path to them, where no object needs them."""

    name = "heads"

    def run(self, model: Dmcep, context: Context) -> PassResult | None:
        result, shape = None, model.spec.architecture
        for heads in range(shape.heads, shape.levels, -1):
            model = without_coarsest_head(model)
            if context.measurer.out_of_reach(model, self.reach):
                break
            result = PassResult(model, f"heads end at P{heads + 1}")
        return result


def without_deepest_level(model: Dmcep, frames: FrameSet, schedule: Schedule) -> Dmcep:
    """The head still reports at every stride, from the neck's bottom-up path."""
    levels, result = model.spec.architecture.levels, copy.deepcopy(model)
    sources = {
        f"neck.{block}.{reader}": f"neck.{source}"
        for source, block in _LAST_PARTS[levels].items()
        for reader in ("entry", "bypass")
    }
    # Frozen layers are not measured, and the backward pass ends at the first of the others.
    probed = copy.deepcopy(model).requires_grad_(False)
    for name in sources:
        probed.get_submodule(name).requires_grad_()
    _, moments = importance(probed, frames, schedule)
    units = dict(result.convs())
    for name, source in sources.items():
        conv = units[name].conv
        kept = conv.in_channels - units[source].conv.out_channels
        refit_without_inputs(units[name], list(range(kept, conv.in_channels)), moments[name])
        conv.weight, conv.in_channels = nn.Parameter(conv.weight.data[:, :kept].clone()), kept
    for name in _NECK_MODULES[levels]:
        delattr(result.neck, name)
    for backbone in result.backbones.values():
        del cast(Backbone, backbone).stages[-1]
    del result.dwmff[-1], result.smcfa[-1]
    shape = replace(model.spec.architecture, levels=2 if levels == 3 else 1)
    result.spec = replace(model.spec, architecture=shape)
    return result


def without_coarsest_head(model: Dmcep) -> Dmcep:
    """Its objects must be found at the other levels, which may take fine-tuning."""
    result, shape = copy.deepcopy(model), model.spec.architecture
    shape = replace(shape, heads=2 if shape.heads == 3 else 1)
    cast(Neck, result.neck).end_at(shape.heads)
    del result.head.sides[-1], result.head.classes[-1]
    result.spec = replace(model.spec, architecture=shape)
    return result
