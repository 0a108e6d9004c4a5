"""Joins the two backbones into one. Two thin layers take twice as long as one of both widths."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import nn

from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.model.blocks import Conv, Elan
from dmcep.model.dwmff import Dwmff
from dmcep.model.imported import Model
from dmcep.model.network import BOTH, Dmcep

Parts = list[tuple[int, int]]
"""For each part of a concatenation, its channels in the image stream and in the depth stream."""


@dataclass(frozen=True)
class MergeStreams(Pass[Dmcep]):
    """It changes no output and adds work. The channel pruning after it is what gains."""

    name = "streams"

    def applies(self, model: Model, context: Context) -> bool:
        if not isinstance(model, Dmcep) or model.weighted_fusions():
            return False
        layers = [
            {name: unit.activation for name, unit in _layers(backbone).items()}
            for backbone in model.backbones.values()
        ]
        return len(layers) == 2 and layers[0] == layers[1]

    def run(self, model: Dmcep, context: Context) -> PassResult:
        return PassResult(with_merged_streams(model), "one backbone for both streams")


@torch.no_grad()
def with_merged_streams(model: Dmcep) -> Dmcep:
    """Each pair of layers becomes one whose weights between the streams start at zero."""
    result = copy.deepcopy(model).eval()
    image, depth = result.backbones["image"], result.backbones["depth"]
    merged, first, second = copy.deepcopy(image), _layers(image), _layers(depth)
    concatenated = {}
    for name, block in image.named_modules():
        if isinstance(block, Elan):
            taps = ["bypass", "entry", *(f"row.{index}" for index in block.taps)]
            concatenated[f"{name}.merge"] = [f"{name}.{each}" for each in taps]
            if name.startswith("stages"):
                halves = [f"{name[:-1]}0.{each}" for each in ("pooled.1", "strided.1")]
                concatenated |= {f"{name}.bypass": halves, f"{name}.entry": halves}
    for name in first:
        sources = [(first[x].conv, second[x].conv) for x in concatenated.get(name, ())]
        parts = [(one.out_channels, other.out_channels) for one, other in sources]
        merged.set_submodule(name, _side_by_side(first[name], second[name], parts))
    result.backbones = nn.ModuleDict({BOTH: merged})
    result.dwmff = nn.ModuleList(
        _side_by_side(each.image, each.depth, []) if isinstance(each, Dwmff) else nn.Identity()
        for each in result.dwmff
    )
    result.spec = replace(model.spec, architecture=replace(model.spec.architecture, fusion="early"))
    return result.to(model.device).eval()


def _layers(backbone: nn.Module) -> dict[str, Conv]:
    return {name: unit for name, unit in backbone.named_modules() if isinstance(unit, Conv)}


def _side_by_side(first: Conv, second: Conv, parts: Parts) -> Conv:
    one, other = first.conv, second.conv
    unit = Conv(
        one.in_channels + other.in_channels,
        one.out_channels + other.out_channels,
        one.kernel_size[0],
        one.stride[0],
        norm=one.bias is None,
        activation=first.activation,
    )
    counts = torch.tensor(parts or [(one.in_channels, other.in_channels)])
    of_first = torch.tensor([True, False] * len(counts)).repeat_interleave(counts.flatten())
    weight = torch.zeros_like(unit.conv.weight)
    weight[: one.out_channels, of_first] = one.weight.cpu()
    weight[one.out_channels :, ~of_first] = other.weight.cpu()
    theirs = second.state_dict()
    vectors = {k: torch.cat([v, theirs[k]]) for k, v in first.state_dict().items() if v.ndim == 1}
    unit.load_state_dict(unit.state_dict() | vectors | {"conv.weight": weight})
    return unit
