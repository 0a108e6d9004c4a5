"""Prunes channels wherever they buy the least accuracy for their time, each stream on its own."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from dmcep.compress.costs import CostModel
from dmcep.compress.fitting import hooked
from dmcep.compress.surgery import Member, Surgeon
from dmcep.core.preprocess import Feed
from dmcep.data.frames import FrameSet
from dmcep.model.network import Dmcep
from dmcep.train.assigner import Targets
from dmcep.train.batches import batches
from dmcep.train.loop import batch_loss
from dmcep.train.recipe import Schedule

_SHARE_PER_PASS = 0.8
"""Importance is measured again after each pass, since a channel matters more once others go."""
_BATCHES_PER_PASS = 8


def with_fewer_channels(
    model: Dmcep, share: float, costs: CostModel, frames: FrameSet, schedule: Schedule
) -> Dmcep:
    """A copy of `model` that takes about `share` of its time, or as little as it can."""
    result = copy.deepcopy(model)
    surgeon = Surgeon(result)
    probe = replace(schedule, steps_per_epoch=_BATCHES_PER_PASS, finish=0)
    layer_ms = costs.layer_ms(result)
    goal_ms, number = share * sum(layer_ms.values()), 0
    while (now_ms := sum(layer_ms.values())) > 1.02 * goal_ms:
        scores = importance(result, batches(frames, replace(probe, seed=probe.seed + number), 0))
        wanted_ms = now_ms - max(goal_ms, _SHARE_PER_PASS * now_ms)
        groups = dict(surgeon.prunable())
        cuts = cheapest_channels(
            result, groups, scores, layer_ms, wanted_ms, costs.channel_multiple
        )
        if not cuts:
            break
        for name, channels in cuts.items():
            surgeon.remove(name, channels)
        layer_ms, number = costs.layer_ms(result), number + 1
    return result.eval()


def importance(model: Dmcep, work: Iterable[tuple[Feed, Targets]]) -> dict[str, Tensor]:
    """For each layer's channels: how much the loss moves, frame by frame, if one is silenced.

    This is the first-order estimate of Molchanov et al. (2019). The pass also renews BatchNorm's
    statistics, which the last cut has shifted.
    """
    names: dict[nn.Module, str] = {unit: name for name, unit in model.convs()}
    scores: dict[str, Tensor] = {}

    def watch(unit: nn.Module, _: object, output: Tensor) -> None:
        def add(gradient: Tensor) -> None:
            change = (gradient * output.detach()).sum((2, 3), dtype=torch.float32)
            scores[names[unit]] = scores.get(names[unit], 0) + change.square().sum(0)

        output.register_hook(add)

    with hooked(names, watch):
        for feed, targets in work:
            batch_loss(model.train(), feed, targets).backward()
    model.eval().zero_grad()
    return scores


def cheapest_channels(
    model: Dmcep,
    groups: Mapping[str, list[Member]],
    scores: Mapping[str, Tensor],
    layer_ms: Mapping[str, float],
    wanted_ms: float,
    multiple: int,
) -> dict[str, list[int]]:
    """The channels to remove, by layer, to gain `wanted_ms` for the least importance."""
    convs = {name: unit.conv for name, unit in model.convs()}
    blocks = []
    for name, members in groups.items():
        width = convs[name].out_channels
        worth, channel_ms = torch.zeros(width), 0.0
        for member in members:
            conv = convs[member.name]
            whole = conv.out_channels if member.writes else conv.in_channels
            channel_ms += layer_ms[member.name] * len(member.channels) / whole / width
            if member.writes:
                own = scores[member.name].cpu()[member.channels]
                worth.index_add_(0, torch.tensor(member.origins), own)
        # From the best channels down, in whole multiples; at most half goes in one pass.
        best_first = worth.argsort(descending=True, stable=True).split(multiple)
        for block in best_first[(len(best_first) + 1) // 2 :]:
            price = float(worth[block].mean()) / channel_ms
            blocks.append((price, name, block.tolist(), channel_ms * len(block)))
    cuts: dict[str, list[int]] = {}
    for _, name, channels, gained_ms in sorted(blocks):
        if wanted_ms <= 0:
            break
        cuts.setdefault(name, []).extend(channels)
        wanted_ms -= gained_ms
    return cuts
