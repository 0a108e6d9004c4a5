"""Prunes channels wherever they buy the least accuracy for their time, each stream on its own."""

import copy
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self, cast

import torch
from torch import Tensor, nn

from dmcep.compress.costs import CostModel
from dmcep.compress.ops.least_squares import cell_rows, hooked, ridge_from_moments
from dmcep.compress.ops.surgery import ChannelRemover, Member
from dmcep.compress.ops.ties import GraphChannelRemover
from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.data.frames import FrameSet
from dmcep.model.blocks import Conv
from dmcep.model.counting import gflops
from dmcep.model.device import fast_dtype
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep
from dmcep.train.batches import batches, finish_cost
from dmcep.train.loop import batch_loss
from dmcep.train.recipe import Schedule

_SHARE_PER_CUT = 0.8
"""Importance is measured again after each cut, since a channel matters more once others go."""
_BATCHES_PER_CUT = 6


class _ChannelPass(Pass[Model]):
    name = "channels"

    def applies(self, model: Model, context: Context) -> bool:
        return isinstance(model, Dmcep) or (model.trainable and context.left_s > 0)


@dataclass(frozen=True)
class FreeChannels(_ChannelPass):
    """Removes as many channels as the budget bears with no fine-tuning."""

    probe: Schedule

    def run(self, model: Model, context: Context) -> PassResult | None:
        result = None
        for thinner in thinner_models(model, 0, context.measurer.costs, context.train, self.probe):
            if context.measurer.out_of_reach(thinner, 0):
                break
            result = _thinned(model, thinner)
        return result


@dataclass(frozen=True)
class PruneChannels(_ChannelPass):
    probe: Schedule
    share: float
    """Of the time that the stage's first model takes."""
    multiple: int = 1
    """Channels are kept in multiples of this, if it is more than the target needs."""

    def resolved(self, model: Model, context: Context) -> Self:
        layer_ms = context.measurer.costs.layer_ms
        start_ms, now_ms = (sum(layer_ms(each).values()) for each in (context.start.model, model))
        return replace(self, share=self.share * start_ms / now_ms)

    def run(self, model: Model, context: Context) -> PassResult | None:
        costs, frames = context.measurer.costs, context.train
        costs = replace(costs, channel_multiple=max(costs.channel_multiple, self.multiple))
        return _thinned(model, with_fewer_channels(model, self.share, costs, frames, self.probe))


class PruneImportedChannels(PruneChannels):
    """Takes the place of the passes that only our own networks have."""

    def applies(self, model: Model, context: Context) -> bool:
        return not isinstance(model, Dmcep) and super().applies(model, context)


def _thinned(before: Model, after: Model) -> PassResult | None:
    left = gflops(after) / gflops(before)
    return PassResult(after, f"{left:.0%} of the work left") if left < 1 else None


def with_fewer_channels[M: Model](
    model: M, share: float, costs: CostModel, frames: FrameSet, schedule: Schedule
) -> M:
    """A copy of `model` that takes about `share` of its time, or as little as it can."""
    last = deque(thinner_models(model, share, costs, frames, schedule), maxlen=1)
    return last[0] if last else copy.deepcopy(model)


def thinner_models[M: Model](
    model: M, share: float, costs: CostModel, frames: FrameSet, schedule: Schedule
) -> Iterator[M]:
    """The model after each cut on the way down to `share`."""
    result = copy.deepcopy(model)
    result.eval()
    remover = ChannelRemover(result) if isinstance(result, Dmcep) else GraphChannelRemover(result)
    layer_ms = costs.layer_ms(result)
    goal_ms, number = share * sum(layer_ms.values()), 0
    while (now_ms := sum(layer_ms.values())) > 1.02 * goal_ms:
        if not (groups := dict(remover.prunable())):
            return
        scores, moments = importance(result, frames, replace(schedule, seed=schedule.seed + number))
        wanted_ms = now_ms - max(goal_ms, _SHARE_PER_CUT * now_ms)
        cuts = cheapest_channels(
            result, groups, scores, layer_ms, wanted_ms, costs.channel_multiple
        )
        if not cuts:
            return
        units = dict(result.convs())
        for name, gone in _lost_inputs(groups, cuts).items():
            refit_without_inputs(units[name], gone, moments[name])
        for name, channels in cuts.items():
            remover.remove(name, channels)
        layer_ms, number = costs.layer_ms(result), number + 1
        yield copy.deepcopy(result)


def importance(
    model: Model, frames: FrameSet, schedule: Schedule
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """By layer: how much the loss moves if a channel is silenced, and the input's moments.

    The first is the first-order estimate of Molchanov et al. (2019). The second is the sum of
    x x' over the input's cells, with a 1 appended to x, weighted by how much each cell matters.
    """
    probed = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    names: dict[nn.Module, str] = {
        unit: name for name, unit in probed.convs() if unit.conv.weight.requires_grad
    }
    scores: dict[str, Tensor] = {}
    moments: dict[str, Tensor] = {}
    for unit in names:  # Gradients are needed for activations only, and biases are cheap.
        cast(Conv, unit).conv.weight.requires_grad_(False)

    # A lifted model sees its crops side by side, in whole frames.
    tiles = 1 if isinstance(model, Dmcep) else round(finish_cost(frames, schedule) ** 0.5)

    def watch(unit: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        name = names[unit]

        def add(gradient: Tensor) -> None:
            change = _sums_by_crop((gradient * output.detach()).float(), tiles)
            scores[name] = scores.get(name, 0) + change.square().sum((0, 2, 3))
            moments[name] = moments.get(name, 0) + _moments(inputs[0].detach(), gradient, tiles)

        output.register_hook(add)

    work = batches(frames, replace(schedule, steps_per_epoch=_BATCHES_PER_CUT, finish=0), 0)
    with hooked(names, watch):
        for feed, targets in work:
            inputs = list(probed.tensors(feed).values())
            batch_loss(probed, inputs, targets, dtype=fast_dtype(model.device)).backward()
    return scores, moments


def _sums_by_crop(x: Tensor, tiles: int) -> Tensor:
    return nn.functional.adaptive_avg_pool2d(x, tiles) * (x.shape[2] * x.shape[3] / tiles**2)


def _moments(inputs: Tensor, gradient: Tensor, tiles: int) -> Tensor:
    every = max(gradient.shape[2] // (20 * tiles), 1)
    weight = gradient[..., ::every, ::every].float().norm(dim=1)
    rows = cell_rows(nn.functional.interpolate(inputs, weight.shape[1:])).float()
    rows, weight = nn.functional.pad(rows, (0, 1), value=1), weight.flatten()
    # Bare track counts a little too, or false alarms could rise on it unseen.
    return (rows * (weight + weight.mean() + 1e-20)[:, None]).T @ rows


@torch.no_grad()
def refit_without_inputs(unit: Conv, gone: list[int], moments: Tensor) -> None:
    """Refit `unit` by least squares, so that it does without the input channels in `gone`."""
    weight = unit.conv.weight
    kept = sorted(set(range(weight.shape[1])) - set(gone))
    matrix, bias = ridge_from_moments(moments, kept, gone, damping=1e-3)
    weight[:, kept] += torch.einsum("oghw,gk->okhw", weight[:, gone], matrix)
    unit.shift(weight[:, gone].sum((2, 3)) @ bias)


def _lost_inputs(
    groups: Mapping[str, list[Member]], cuts: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    lost: dict[str, list[int]] = defaultdict(list)
    for name, channels in cuts.items():
        for member in groups[name]:
            pairs = zip(member.channels, member.origins, strict=True)
            if not member.writes:
                lost[member.name] += [channel for channel, origin in pairs if origin in channels]
    return lost


def cheapest_channels(
    model: Model,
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
        width = 1 + max(members[0].origins)
        worth, channel_ms = torch.zeros(width), 0.0
        for member in members:
            conv = convs[member.name]
            whole = conv.out_channels if member.writes else conv.in_channels
            channel_ms += layer_ms[member.name] * len(member.channels) / whole / width
            if member.writes:
                own = scores[member.name].cpu()[member.channels]
                worth.index_add_(0, torch.tensor(member.origins), own)
        # From the best channels down, in whole multiples; at most half goes in one cut.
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
