"""Finds from a lifted graph which channels must go together, and removes them.

Every channel that a convolution writes gets a number. The numbers travel with the tensors, and an
operator that combines two channels, as Add does, ties their numbers. Numbers that reach an output,
or an operator that is not followed here, are tied to `_FIXED`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch_pruning
from torch import nn

from dmcep.compress.ops.surgery import Member
from dmcep.model.lifted.network import LiftedModel, Node
from dmcep.model.lifted.operators import ELEMENTWISE, REDUCTIONS, RESHAPES, SPATIAL

_FIXED = 0


class Channels(NamedTuple):
    axis: int
    numbers: np.ndarray


class GraphChannelRemover:
    """Cuts `model` in place, as `ChannelRemover` cuts our own networks."""

    def __init__(self, model: LiftedModel) -> None:
        self._model, self._shapes = model, model.shapes()
        self._parents = [_FIXED]
        self._channels: dict[str, Channels] = {}
        """By tensor. Constants that have a value for each channel are among them."""
        self._settings: list[Callable[[np.ndarray], None]] = []
        """Each rewrites a node's sizes or bounds, given whether each number stays."""
        for node in model.nodes:
            if not self._follow(node):
                self._fix(*node.inputs)
        self._fix(*model.kept, *model.maps)
        self._roots = np.array([self._root(number) for number in range(len(self._parents))])
        self._stays = np.ones(len(self._roots), bool)
        self._groups: dict[str, list[int]] = {}

    def prunable(self) -> Iterator[tuple[str, list[Member]]]:
        """Each set of channels that pass through the same tensors, with its convolutions."""
        places: dict[int, list[str]] = defaultdict(list)
        for tensor in self._channels:
            for root in set(self._now(tensor).tolist()) - {_FIXED}:
                places[root].append(tensor)
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for root in sorted(places):
            alike[tuple(places[root])].append(root)
        layers = [node for node in self._model.nodes if node.runs == "layer"]
        for tensors, roots in alike.items():
            members = []
            for node in layers:
                ends = [(node.outputs[0], True), (node.inputs[0], False)]
                for tensor, writes in ends[: 1 if self._model.unit(node).depthwise else 2]:
                    if tensor in tensors:
                        channels = np.flatnonzero(np.isin(now := self._now(tensor), roots))
                        origins = np.searchsorted(roots, now[channels])
                        members.append(
                            Member(node.name, writes, channels.tolist(), origins.tolist())
                        )
            self._groups[name := f"{members[0].name}:{roots[0]}"] = roots
            yield name, members

    def remove(self, name: str, channels: Sequence[int]) -> None:
        """`name` and `channels` are as the last call of `prunable` gave them."""
        goes = np.isin(self._roots, np.array(self._groups[name])[list(channels)])

        def lost(tensor: str) -> list[int]:
            known = self._channels.get(tensor)
            return np.flatnonzero(goes[self._now(tensor)]).tolist() if known else []

        for node in self._model.nodes:
            if node.runs == "layer":
                unit = self._model.unit(node)
                if (rows := lost(node.outputs[0])) and unit.depthwise:
                    torch_pruning.prune_depthwise_conv_out_channels(unit.conv, rows)
                elif rows:
                    torch_pruning.prune_conv_out_channels(unit.conv, rows)
                if rows and isinstance(unit.norm, nn.BatchNorm2d):
                    torch_pruning.prune_batchnorm_out_channels(unit.norm, rows)
                if not unit.depthwise and (columns := lost(node.inputs[0])):
                    torch_pruning.prune_conv_in_channels(unit.conv, columns)
        for tensor, value in self._model.constants.items():
            if indices := lost(tensor):
                axis = self._channels[tensor].axis
                self._model.constants[tensor] = np.delete(value, indices, axis)
        self._stays &= ~goes
        for rewrite in self._settings:
            rewrite(self._stays)

    def _now(self, tensor: str) -> np.ndarray:
        numbers = self._channels[tensor].numbers
        return self._roots[numbers[self._stays[numbers]]]

    def _root(self, number: int) -> int:
        while (parent := self._parents[number]) != number:
            number = parent
        return number

    def _tie(self, first: np.ndarray, second: np.ndarray | int) -> None:
        for pair in np.broadcast(first, second):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _fix(self, *tensors: str) -> None:
        for name in self._channels.keys() & tensors:
            self._tie(self._channels[name].numbers, _FIXED)

    def _along(self, tensor: str, axis: int) -> np.ndarray:
        """The numbers along that axis. A constant takes on whichever it is then tied to."""
        size = self._shapes[tensor][axis := axis % len(self._shapes[tensor])]
        if tensor in self._model.constants:
            self._channels[tensor] = Channels(axis, self._fresh(size))
        if (known := self._channels.get(tensor)) and known.axis == axis:
            return known.numbers
        self._fix(tensor)
        return np.full(size, _FIXED)

    def _fresh(self, count: int) -> np.ndarray:
        numbers = np.arange(len(self._parents), len(self._parents) + count)
        self._parents += numbers.tolist()
        return numbers

    def _set(self, node: Node, index: int, value: Callable[[np.ndarray], object]) -> None:
        def rewrite(stays: np.ndarray) -> None:
            self._model.constants[node.inputs[index]] = np.array(value(stays), np.int64)

        self._settings.append(rewrite)

    def _follow(self, node: Node) -> bool:
        """Number the channels of the node's outputs. False if its inputs' channels must stay."""
        if node.runs == "layer":
            return self._layer(node)
        if node.runs == "frozen":
            return False
        if node.kind in ELEMENTWISE:
            return self._elementwise(node)
        if node.kind == "Concat":
            return self._concat(node)
        if node.kind == "MatMul":
            return self._product(node)
        if (source := self._channels.get(node.inputs[0])) is None:
            return False
        if node.kind in ("Split", "Slice"):
            return (self._split if node.kind == "Split" else self._slice)(node, source)
        result = (
            self._reshaped(node, source) if node.kind in RESHAPES else self._moved(node, source)
        )
        if result:
            self._channels[node.outputs[0]] = result
        return result is not None

    def _layer(self, node: Node) -> bool:
        unit, inputs = self._model.unit(node), self._along(node.inputs[0], 1)
        if not unit.conv.weight.requires_grad or (unit.conv.groups > 1 and not unit.depthwise):
            return False
        numbers = inputs if unit.depthwise else self._fresh(unit.conv.out_channels)
        self._channels[node.outputs[0]] = Channels(1, numbers)
        return True

    def _elementwise(self, node: Node) -> bool:
        shape, operands = self._shapes[node.outputs[0]], node.inputs
        # Broadcasting lines the axes up from the last.
        axes = [
            known.axis - len(self._shapes[name])
            for name in operands
            if (known := self._channels.get(name)) and len(known.numbers) > 1
        ]
        if not axes:
            return False
        axis, numbers = axes[0], self._fresh(shape[axes[0]])
        for name in filter(None, operands):
            if len(sides := self._shapes[name]) >= -axis and sides[axis] > 1:
                self._tie(numbers, self._along(name, axis))
            else:
                self._fix(name)
        self._channels[node.outputs[0]] = Channels(axis % len(shape), numbers)
        return True

    def _concat(self, node: Node) -> bool:
        known = next((self._channels[x] for x in node.inputs if x in self._channels), None)
        if not known or self._model.constants.keys() & node.inputs:
            return False
        parts = [self._along(name, known.axis) for name in node.inputs]
        if node.attributes["axis"] % len(self._shapes[node.outputs[0]]) == known.axis:
            known = Channels(known.axis, np.concatenate(parts))
        else:
            for part in parts:
                self._tie(known.numbers, part)
        self._channels[node.outputs[0]] = known
        return True

    def _product(self, node: Node) -> bool:
        """Attention's two: queries times keys sums over channels, and the values keep theirs."""
        rank = len(self._shapes[node.outputs[0]])
        if any(x in self._model.constants or len(self._shapes[x]) != rank for x in node.inputs):
            return False
        left, right = (self._channels.get(name) for name in node.inputs)
        if left and right and (left.axis, right.axis) == (rank - 1, rank - 2):
            self._tie(left.numbers, right.numbers)
        elif left and not right and left.axis == rank - 2:
            self._channels[node.outputs[0]] = left
        elif right and not left and right.axis == rank - 1:
            self._channels[node.outputs[0]] = right
        else:
            return False
        return True

    def _split(self, node: Node, source: Channels) -> bool:
        parts = [source.numbers] * len(node.outputs)
        if node.attributes.get("axis", 0) % len(self._shapes[node.inputs[0]]) == source.axis:
            sizes = [self._shapes[name][source.axis] for name in node.outputs]
            parts = np.split(source.numbers, np.cumsum(sizes)[:-1])
            self._set(node, 1, lambda stays: [stays[part].sum() for part in parts])
        for name, part in zip(node.outputs, parts, strict=True):
            self._channels[name] = Channels(source.axis, part)
        return True

    def _slice(self, node: Node, source: Channels) -> bool:
        rank, numbers = len(self._shapes[node.inputs[0]]), source.numbers
        starts, ends, *rest = (self._model.constants.get(name) for name in node.inputs[1:])
        assert starts is not None and ends is not None
        axes, steps = [*rest, None, None][:2]
        axes = np.arange(len(starts)) if axes is None else axes % rank
        if (here := axes == source.axis).any():
            if steps is not None and steps[here] != 1:
                return False
            start, end, _ = slice(starts[here][0], ends[here][0]).indices(len(numbers))
            self._set(node, 1, lambda stays: np.where(here, stays[numbers[:start]].sum(), starts))
            self._set(node, 2, lambda stays: np.where(here, stays[numbers[:end]].sum(), ends))
            source = Channels(source.axis, numbers[start:end])
        self._channels[node.outputs[0]] = source
        return True

    def _reshaped(self, node: Node, source: Channels) -> Channels | None:
        """Where channels are split into attention's heads, every head loses the same ones."""
        before, after = self._shapes[node.inputs[0]], self._shapes[node.outputs[0]]
        inner, count = math.prod(before[source.axis + 1 :]), len(source.numbers)
        axes = [
            a for a, side in enumerate(after) if side > 1 and math.prod(after[a + 1 :]) == inner
        ]
        if not axes or max(count, after[axes[0]]) % min(count, after[axes[0]]):
            return None
        axis = axes[0]
        numbers = np.resize(source.numbers, after[axis])
        self._tie(source.numbers, np.resize(numbers, count))
        if node.kind == "Reshape":
            self._set(
                node, 1, lambda stays: [*after[:axis], stays[numbers].sum(), *after[axis + 1 :]]
            )
        elif len(numbers) != count:
            return None
        return Channels(axis, numbers)

    def _moved(self, node: Node, source: Channels) -> Channels | None:
        """For the operators that leave each channel whole."""
        before, after = self._shapes[node.inputs[0]], self._shapes[node.outputs[0]]
        axis, numbers = source
        settings = [self._model.constants.get(name) for name in node.inputs[1:]]
        if node.kind == "Transpose":
            return Channels(node.attributes["perm"].index(axis), numbers)
        if node.kind == "Softmax":
            return None if node.attributes.get("axis", -1) % len(before) == axis else source
        if node.kind in REDUCTIONS and settings and settings[0] is not None:
            dropped = 0 if len(before) == len(after) else (settings[0] % len(before) < axis).sum()
            return None if axis in settings[0] % len(before) else Channels(axis - dropped, numbers)
        if node.kind == "BatchNormalization" and axis == 1:
            for name in node.inputs[1:]:
                self._tie(numbers, self._along(name, 0))
            return source
        if node.kind == "Pad" and settings[0] is not None:
            return None if settings[0][axis :: len(before)].any() else source
        if node.kind in SPATIAL and axis == 1:
            if len(settings) == 3 and settings[2] is not None and len(settings[2]) == 4:
                self._set(node, 3, lambda stays: [1, stays[numbers].sum(), *after[2:]])
            return source
        return None
