"""Replaces the branch that computes the six fusion weights, a third of the network's work."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dmcep.compress.fitting import hooked, input_batches, ridge
from dmcep.core.preprocess import Frame
from dmcep.model.blocks import Conv
from dmcep.model.dwmff import Dwmff, PooledWeights
from dmcep.model.network import Dmcep


def weighted_fusions(model: Dmcep) -> list[Dwmff]:
    return [each for each in model.dwmff if isinstance(each, Dwmff) and each.weights is not None]


@torch.no_grad()
def with_constant_weights(model: Dmcep, frames: Sequence[Frame]) -> Dmcep:
    """Each weight becomes its mean, and folds into the convolution that it multiplied."""
    result = copy.deepcopy(model)
    for fusion, _, weights in _observe(result, frames):
        for unit, mean in zip((fusion.image, fusion.depth), weights.mean(0), strict=True):
            _scale_output(unit, mean)
        fusion.weights = None
    return result


@torch.no_grad()
def with_pooled_weights(model: Dmcep, frames: Sequence[Frame]) -> Dmcep:
    """Each weight is predicted from the channels' means, so it still follows a failing stream."""
    result = copy.deepcopy(model)
    for fusion, means, weights in _observe(result, frames):
        matrix, bias = ridge(means, weights, torch.ones_like(weights[:, 0]), damping=0.1)
        fusion.weights = PooledWeights(means.shape[1]).to(model.device).eval()
        fusion.weights.predict.conv.load_state_dict(
            {"weight": matrix[..., None, None], "bias": bias}
        )
    return result


def _observe(model: Dmcep, frames: Sequence[Frame]) -> list[tuple[Dwmff, Tensor, Tensor]]:
    """For each level: every frame's channel means, and its two weights."""
    seen: dict[nn.Module | None, list[Tensor]] = defaultdict(list)

    def record(branch: nn.Module, streams: tuple[Tensor, ...], weights: Tensor) -> None:
        seen[branch].append(torch.cat([each.mean((2, 3)) for each in (*streams, weights)], 1))

    fusions = weighted_fusions(model)
    with hooked(filter(None, (fusion.weights for fusion in fusions)), record):
        for inputs in input_batches(model, frames):
            model.fused(**inputs)
    tables = [torch.cat(seen[fusion.weights]) for fusion in fusions]
    return [(f, table[:, :-2], table[:, -2:]) for f, table in zip(fusions, tables, strict=True)]


def _scale_output(unit: Conv, factor: Tensor) -> None:
    """A factor that is not negative passes through ReLU."""
    last = unit.norm if isinstance(unit.norm, nn.BatchNorm2d) else unit.conv
    for parameter in last.parameters():
        parameter.mul_(factor)
