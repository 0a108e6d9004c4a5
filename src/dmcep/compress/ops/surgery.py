"""Removes a layer's output channels and all that depends on them. It knows nothing of scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch_pruning
from torch import Tensor, nn

from dmcep.compress.ops.least_squares import hooked
from dmcep.model.blocks import Conv
from dmcep.model.network import Dmcep

_TRACED_SIDE = 64


@dataclass(frozen=True)
class Member:
    """A convolution that shrinks with a layer's output."""

    name: str
    writes: bool
    """Whether it loses output channels, as opposed to input channels."""
    channels: list[int]
    origins: list[int]
    """For each of `channels`, the layer's own channel that it goes with."""


class ChannelRemover:
    """Cuts `model` in place."""

    def __init__(self, model: Dmcep) -> None:
        self._units = dict(model.convs())
        self._names = {unit.conv: name for name, unit in self._units.items()}
        with torch.enable_grad():
            self._graph = torch_pruning.DependencyGraph().build_dependency(
                model.eval(), tracing_inputs(model), forward_fn=traced_forward, verbose=False
            )

    def prunable(self) -> Iterator[tuple[str, list[Member]]]:
        """Each layer whose channels can go, with the convolutions that shrink with it."""
        covered: set[str] = set()
        for name, unit in self._units.items():
            if name not in covered and not has_fixed_outputs(name, unit):
                members = self._members(name)
                covered.update(member.name for member in members if member.writes)
                yield name, members

    def remove(self, name: str, channels: Sequence[int]) -> None:
        self._group(name, channels).prune()

    def _members(self, name: str) -> list[Member]:
        return [
            Member(
                self._names[item.dep.target.module],
                self._graph.is_out_channel_pruning_fn(item.dep.handler),
                list(item.idxs),
                list(item.root_idxs),
            )
            for item in self._group(name, range(self._units[name].conv.out_channels))
            if item.dep.target.module in self._names
        ]

    def _group(self, name: str, channels: Sequence[int]) -> torch_pruning.Group:
        return self._graph.get_pruning_group(
            self._units[name].conv, torch_pruning.prune_conv_out_channels, list(channels)
        )


def tracing_inputs(model: Dmcep) -> list[Tensor]:
    planes = (model.spec.input.channels, 2)
    return [torch.zeros(1, n, _TRACED_SIDE, _TRACED_SIDE, device=model.device) for n in planes]


def traced_forward(model: Dmcep, inputs: list[Tensor]) -> list[Tensor]:
    """A forward pass for Torch-Pruning, in which the fusion weights are outputs, not factors.

    Multiplying by them would tie every fused channel to those two, and silently stop its pruning.
    """
    weights: list[Tensor] = []

    def set_aside(_: nn.Module, __: object, output: Tensor) -> Tensor:
        weights.append(output)
        return torch.ones_like(output)

    with hooked(filter(None, (fusion.weights for fusion in model.weighted_fusions())), set_aside):
        return [*model(*inputs), *weights]


def has_fixed_outputs(name: str, unit: Conv) -> bool:
    """Logits and fusion weights mean something, and a depthwise layer follows its input."""
    return unit.activation == "none" or name.endswith((".score", ".predict"))
