"""Replaces the branch that computes the six fusion weights, a third of the network's work."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dmcep.compress.ops.least_squares import hooked, input_batches, ridge
from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.model.blocks import Conv
from dmcep.model.dwmff import Dwmff, PooledWeights
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep
from dmcep.tasks import task_of
from dmcep.vision.preprocess import Frame


@dataclass(frozen=True)
class ConstantFusion(Pass[Dmcep]):
    name = "slim"
    frames: int

    def applies(self, model: Model, context: Context) -> bool:
        return isinstance(model, Dmcep) and bool(model.weighted_fusions())

    def run(self, model: Dmcep, context: Context) -> PassResult:
        frames = context.train.balanced(self.frames)
        return PassResult(with_constant_weights(model, frames), "constant fusion weights")


@dataclass(frozen=True)
class PooledFusion(ConstantFusion):
    seed: int

    def run(self, model: Dmcep, context: Context) -> PassResult:
        frames, rng = context.train.balanced(self.frames), np.random.default_rng(self.seed)
        bad = [
            each(frame, rng) for each in task_of(model.spec.input).degradations for frame in frames
        ]
        return PassResult(with_pooled_weights(model, frames + bad), "pooled fusion weights")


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

    fusions = model.weighted_fusions()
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
