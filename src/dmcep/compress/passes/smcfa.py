"""Prunes SMCFA's branches, in the order of accuracy lost per millisecond gained."""

import bisect
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from dmcep.compress.measure import Measurer
from dmcep.compress.ops.least_squares import input_batches, ridge
from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.export.layers import LayerGraph
from dmcep.model.blocks import Conv
from dmcep.model.head import Prediction
from dmcep.model.imported import Model
from dmcep.model.neck import Neck
from dmcep.model.network import Dmcep
from dmcep.model.smcfa import Smcfa
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.train.loss import distillation_loss
from dmcep.vision.preprocess import Frame

_CHAIN = ("k3", "k5", "k7")
_TIMING_S = 0.03
_OBJECT_WEIGHT = 30
"""How much more a cell on an object counts in a refit than one on bare track."""


@dataclass(frozen=True)
class PruneSmcfa(Pass[Dmcep]):
    name = "branches"
    frames: int
    reach: float = 0
    """Points beyond the budget that it may cost, for fine-tuning to win back."""

    def applies(self, model: Model, context: Context) -> bool:
        return isinstance(model, Dmcep) and bool(smcfa_units(model))

    def run(self, model: Dmcep, context: Context) -> PassResult | None:
        measurer = context.measurer
        pruner = BranchPruner(model, context.train.balanced(self.frames))
        cuts = pruner.rank(context.cache.remember("SMCFA units", lambda: _unit_ms(measurer)))
        count = bisect.bisect_left(
            range(1, len(cuts) + 1),
            True,
            key=lambda n: measurer.out_of_reach(pruner.apply(cuts[:n]), self.reach),
        )
        pruned = pruner.apply(cuts[:count])
        return PassResult(pruned, describe(pruned)) if count else None


@dataclass(frozen=True)
class Cut:
    """One level's SMCFA, reduced to the units in `left`."""

    level: int
    left: tuple[str, ...]


def smcfa_units(model: Dmcep) -> list[str]:
    """The module names of the units that `model` still has."""
    return [
        f"smcfa.{level}.units.{name}"
        for level, block in enumerate(model.smcfa)
        for name in cast(Smcfa, block).units
    ]


class BranchPruner:
    """Keeps the calibration frames' fused features, so a candidate runs only later layers."""

    @torch.no_grad()
    def __init__(self, model: Dmcep, frames: Sequence[Frame]) -> None:
        self.model = model
        batches = [model.fused(**inputs) for inputs in input_batches(model, frames)]
        self._fused = [torch.cat(level) for level in zip(*batches, strict=True)]
        self._full = [block(x) for block, x in zip(model.smcfa, self._fused, strict=True)]
        self._wanted: Prediction = model.head(model.neck(self._full))
        size = model.spec.input
        self._cells = model.cells(size.height, size.width)
        # How near each of the finest cells is to an object that any level reports.
        strides = model.spec.architecture.strides
        shapes = [torch.Size((size.height // each, size.width // each)) for each in strides]
        scores = self._wanted.classes.sigmoid().amax(-1).split([s.numel() for s in shapes], 1)
        maps = [each.view(-1, 1, *shape) for each, shape in zip(scores, shapes, strict=True)]
        finest = torch.stack([nn.functional.interpolate(each, shapes[0]) for each in maps]).amax(0)
        self._objects = nn.functional.max_pool2d(finest, 3, 1, 1)

    @torch.no_grad()
    def rank(self, unit_ms: Mapping[str, float]) -> list[Cut]:
        """Cuts that lead to no SMCFA at all, cheapest first. A level's cuts build on each other."""
        ranked: list[tuple[float, Cut]] = []
        for level, block in enumerate(self.model.smcfa):
            units = tuple(cast(Smcfa, block).units)
            harm = {left: self._harm(level, left) for left in _subsets(cast(Smcfa, block))}
            ms = {left: sum(unit_ms[f"smcfa.{level}.units.{x}"] for x in left) for left in harm}
            price = -float("inf")
            while units:
                prices = {
                    left: (harm[left] - harm[units]) / (ms[units] - ms[left])
                    for left in harm
                    if set(left) < set(units)
                }
                left = min(prices, key=prices.__getitem__)
                price = max(price, prices[left])
                ranked.append((price, Cut(level, left)))
                units = left
        return [cut for _, cut in sorted(ranked, key=lambda pair: pair[0])]

    @torch.no_grad()
    def apply(self, cuts: Sequence[Cut]) -> Dmcep:
        """A copy of the model with `cuts` made, and the convolutions after them refitted."""
        result = copy.deepcopy(self.model)
        for level, left in {cut.level: cut.left for cut in cuts}.items():
            result.smcfa[level] = block = copy.deepcopy(self._reduced(level, left))
            self._refit(result.neck, level, block(self._fused[level]))
        return result

    def _harm(self, level: int, left: tuple[str, ...]) -> float:
        """How far the outputs move from the model's own. It is far less noisy than a small mAP."""
        levels, neck = list(self._full), copy.deepcopy(self.model.neck)
        levels[level] = self._reduced(level, left)(self._fused[level])
        self._refit(neck, level, levels[level])
        return float(distillation_loss(self.model.head(neck(levels)), self._wanted, self._cells))

    def _reduced(self, level: int, left: tuple[str, ...]) -> Smcfa:
        block, units = Smcfa(0, ()).eval(), cast(Smcfa, self.model.smcfa[level]).units
        block.units.update({name: unit for name, unit in units.items() if name in left})
        return block

    def _refit(self, neck: nn.Module, level: int, remaining: Tensor) -> None:
        """Make each of the level's readers give, from what remains, what it gave from the whole."""

        def rows(features: Tensor) -> Tensor:
            return features.permute(0, 2, 3, 1).flatten(0, 2)

        near = nn.functional.adaptive_max_pool2d(self._objects, remaining.shape[2:]).flatten()
        for reader in cast(Neck, neck).readers(level):
            # Fitting the correction rather than the whole keeps what the frames do not exercise.
            missing = rows(reader.conv(self._full[level]) - reader.conv(remaining))
            matrix, bias = ridge(rows(remaining), missing, 1 + _OBJECT_WEIGHT * near, damping=1e-3)
            reader.conv.weight += matrix[..., None, None]
            reader.shift(bias)


def describe(model: Dmcep) -> str:
    """The units that are left, such as `P3: k3, P5: k3 side`."""
    blocks = [" ".join(cast(Smcfa, block).units) for block in model.smcfa]
    left = [f"P{level + 3}: {units}" for level, units in enumerate(blocks) if units]
    return f"left {', '.join(left)}" if left else "no SMCFA left"


def _subsets(block: Smcfa) -> list[tuple[str, ...]]:
    """What can remain: the chain loses units from its end, and the side branch stands alone."""
    units = {name: cast(Conv, cast(nn.Sequential, x)[1]).conv for name, x in block.units.items()}
    chain = [name for name in _CHAIN if name in units]
    # Once k5 has lost channels of its own, it can no longer be added to the input.
    ends = [n for n, x in enumerate(chain, 1) if units[x].out_channels == units["k3"].out_channels]
    sides = [(), ("side",)] if "side" in units else [()]
    kept = [{*chain[:length], *side} for length in (0, *ends) for side in sides]
    return [tuple(name for name in units if name in each) for each in kept]


def _unit_ms(measurer: Measurer) -> dict[str, float]:
    """What each of the original's units costs on the target."""
    model = cast(Dmcep, measurer.original)
    if measurer.target == "cpu" and not measurer.costs.module_factors:
        return timed_unit_ms(model, measurer.original_graph)
    layer_ms = measurer.costs.layer_ms(model)
    return {unit: layer_ms[f"{unit}.0"] + layer_ms[f"{unit}.1"] for unit in smcfa_units(model)}


def timed_unit_ms(model: Dmcep, graph: onnx.ModelProto) -> dict[str, float]:
    """Each unit cut out of the FP32 graph, and timed in ONNX Runtime."""
    layers = LayerGraph(graph).layers
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(graph))
    jobs = {}
    for unit in smcfa_units(model):
        source, sink = layers[f"{unit}.0"].node.input[0], layers[f"{unit}.1"].output
        session = open_session(extractor.extract_model([source], [sink]).SerializeToString())
        features = np.ones(session.get_inputs()[0].shape, np.float32)
        jobs[unit] = partial(session.run, None, {source: features})
    return {unit: timed.p50_ms for unit, timed in time_interleaved(jobs, _TIMING_S).items()}
