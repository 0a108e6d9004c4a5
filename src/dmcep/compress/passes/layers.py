"""Removes whole convolutions. A thin layer's time goes with its pixels more than its channels."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import onnx
import torch
from torch import Tensor, nn

from dmcep.compress.costs import CostModel
from dmcep.compress.ops.least_squares import hooked, ridge
from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.data.frames import FrameSet
from dmcep.export.layers import LayerGraph
from dmcep.model.blocks import Conv
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep
from dmcep.train.batches import batches
from dmcep.train.recipe import Schedule

_FITTING_BATCHES = 3
_ROWS_PER_BATCH = 4000
_NEEDED = re.compile(r"smcfa|weights|spp|lateral|merge")
"""Other passes work on these layers."""


@dataclass(frozen=True)
class PruneLayers(Pass[Dmcep]):
    name = "layers"
    probe: Schedule
    share: float
    """Of the time of all layers that could go. The slowest go first."""

    def applies(self, model: Model, context: Context) -> bool:
        return isinstance(model, Dmcep) and model.spec.architecture.family == "dmcep"

    def run(self, model: Dmcep, context: Context) -> PassResult | None:
        graph, costs = context.measurer.traced(model), context.measurer.costs
        chosen = slowest_layers(model, graph, costs, self.share)
        for name, readers in chosen.items():
            model = without_layer(model, name, readers, context.train, self.probe)
        return PassResult(model, f"{len(chosen)} layers fewer") if chosen else None


def slowest_layers(
    model: Dmcep, graph: onnx.ModelProto, costs: CostModel, share: float
) -> dict[str, list[str]]:
    """Layers that only other convolutions read, and those readers. No two are neighbours."""
    view, units = LayerGraph(graph), dict(model.convs())
    before_ms, gains_ms, readers = costs.total_ms(model, "int8"), {}, {}
    for name, layer in view.layers.items():
        conv, readers[name] = units[name].conv, [x.name for x in view.readers[layer.output]]
        fits = all(
            each in units
            and not units[each].depthwise
            and units[each].conv.kernel_size >= conv.kernel_size
            for each in readers[name]
        )
        if fits and conv.stride == (1, 1) and not _NEEDED.search(name):
            gains_ms[name] = before_ms - costs.total_ms(
                _bypassed(model, name, readers[name]), "int8"
            )
    chosen: dict[str, list[str]] = {}
    for name in sorted(gains_ms, key=gains_ms.__getitem__, reverse=True):
        taken = {each for layer in chosen for each in (layer, *chosen[layer])}
        if gains_ms[name] > 0 and taken.isdisjoint([name, *readers[name]]):
            chosen[name] = readers[name]
    wanted_ms = share * sum(gains_ms[name] for name in chosen)
    kept = {}
    for name in chosen:
        if (wanted_ms := wanted_ms - gains_ms[name]) > -gains_ms[name] / 2:
            kept[name] = chosen[name]
    return kept


@torch.no_grad()
def without_layer(
    model: Dmcep, name: str, readers: Sequence[str], frames: FrameSet, schedule: Schedule
) -> Dmcep:
    """The readers are refitted by least squares, to give their old sums from the layer's input."""
    result, seen = _bypassed(model, name, readers), {}
    layer, old = model.get_submodule(name), [model.get_submodule(f"{x}.conv") for x in readers]
    rows: list[list[tuple[Tensor, Tensor]]] = [[] for _ in readers]
    generator = torch.Generator().manual_seed(schedule.seed)

    def record(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        seen[module] = inputs[0] if module is layer else output

    probe = replace(schedule, steps_per_epoch=_FITTING_BATCHES, finish=0)
    with hooked([layer, *old], record):
        for feed, _ in batches(frames, probe, 0):
            model(**model.tensors(feed))
            for conv, pairs in zip(cast(list[nn.Conv2d], old), rows, strict=True):
                shape = conv.kernel_size, 1, conv.padding, conv.stride
                patches = nn.functional.unfold(seen[layer], *shape).mT  # type: ignore[arg-type]
                frame, cell = (
                    torch.randint(side, (_ROWS_PER_BATCH,), generator=generator)
                    for side in patches.shape[:2]
                )
                pairs.append((patches[frame, cell], seen[conv].flatten(2).mT[frame, cell]))
    for reader, pairs in zip(readers, rows, strict=True):
        patches, sums = map(torch.cat, zip(*pairs, strict=True))
        matrix, bias = ridge(patches, sums, torch.ones_like(sums[:, 0]), damping=1e-3)
        unit = cast(Conv, result.get_submodule(reader))
        unit.conv.weight.copy_(matrix.view(unit.conv.weight.shape))
        unit.shift(bias if unit.conv.bias is None else bias - unit.conv.bias)
    return result


def _bypassed(model: Dmcep, name: str, readers: Sequence[str]) -> Dmcep:
    """A copy without the layer, whose readers have the right shape and no weights yet."""
    result = copy.deepcopy(model).eval()
    inputs = cast(Conv, result.get_submodule(name)).conv.in_channels
    result.set_submodule(name, nn.Identity())
    for reader in readers:
        conv = cast(Conv, result.get_submodule(reader)).conv
        conv.in_channels = inputs
        conv.weight = nn.Parameter(
            conv.weight.new_zeros(len(conv.weight), inputs, *conv.kernel_size)
        )
    return result
