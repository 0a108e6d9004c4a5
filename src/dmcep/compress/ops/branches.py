"""Finds the branches of a lifted graph that the rest can do without, and cuts them.

A branch is all that depends on one tensor, up to where it joins the rest: as a term of an Add, a
part of a Concat, or a gate that was computed from pooled features.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dmcep.compress.ops.least_squares import cell_rows, ridge
from dmcep.model.blocks import Conv
from dmcep.model.lifted.network import LiftedModel, Node, Values, leading_to

_OBJECT_WEIGHT = 30
"""How much more a cell on an object counts in a refit than one on bare track."""
_MOST_ROWS = 8000


class Branch(NamedTuple):
    ends: dict[Node, tuple[str, ...]]
    """Each node where it joins the rest, and the tensors that it brings there."""
    nodes: list[Node]
    """All that goes with it, including what only feeds it."""


def branch_starts(model: LiftedModel, values: Values) -> list[str]:
    """One tensor for each distinct branch."""
    tensors = (name for node in model.nodes if not node.precise for name in node.outputs)
    found = {name: branch_from(model, name, values) for name in tensors}
    return list({(*x.ends.items(),): name for name, x in found.items() if x}.values())


def branch_from(model: LiftedModel, start: str, values: Values) -> Branch | None:
    """None if an output could not be computed without `start`."""
    dead, ends, rest = {start}, {}, []
    for node in model.nodes:
        lost = tuple(name for name in node.inputs if name in dead)
        live = tuple(name for name in node.inputs if name in values and name not in dead)
        if lost and live and _joins(node, lost[0], live[0], values):
            ends[node] = lost
        elif lost:
            dead.update(node.outputs)
        rest.append(replace(node, inputs=live) if node in ends else node)
    if not ends or not dead.isdisjoint(model.kept):
        return None
    needed = {node.outputs for node in leading_to(rest, model.kept)}
    gone = [node for node in model.nodes if node.outputs not in needed]
    return Branch({node: lost for node, lost in ends.items() if node.outputs in needed}, gone)


def _joins(node: Node, lost: str, live: str, values: Values) -> bool:
    whole = values[live].shape == values[node.outputs[0]].shape
    gate = node.kind == "Mul" and values[lost].shape[2:] == (1, 1)
    joins = node.kind == "Concat" or (whole and (gate or node.kind == "Add"))
    return joins and node.runs != "frozen" and values[lost].is_floating_point()


@torch.no_grad()
def without_branch(
    model: LiftedModel, branch: Branch, before: Values, weights: Tensor
) -> tuple[LiftedModel, Values]:
    """A copy with the branch's mean in its place, and its values. `before` are the model's own.

    Where convolutions follow, they are refitted by least squares and take the mean into their
    biases, so that nothing is left of the branch.
    """
    result, after = copy.deepcopy(model), dict(before)
    nodes = [node for node in model.nodes if node not in branch.nodes]
    aliases: dict[str, str] = {}
    unfitted: dict[str, list[int] | None] = {}
    """Tensors that lack the branch, and which of their old channels they still have."""
    changed: set[str] = set()
    result.nodes = []
    for old in nodes:
        node = replace(old, inputs=tuple(aliases.get(name, name) for name in old.inputs))
        lacks = [name for name in old.inputs if name in unfitted]
        if lost := branch.ends.get(old):
            node, kept = _cut(result, nodes, old, lost, before)
            node = replace(node, inputs=tuple(aliases.get(name, name) for name in node.inputs))
            unfitted[node.outputs[0]] = kept
        elif lacks and node.runs == "layer":
            inputs = before[old.inputs[0]], after[node.inputs[0]]
            _refit(result.unit(node), *inputs, unfitted[lacks[0]], weights)
        elif lacks:
            unfitted |= dict.fromkeys(node.outputs)
        if lost and len(node.inputs) == 1:
            if node.kind == "Mul":  # Its gate has gone into the convolution before it.
                result.run(next(x for x in result.nodes if x.outputs == node.inputs), after)
            aliases[node.outputs[0]] = node.inputs[0]
            changed.add(node.outputs[0])
            continue
        if lost or changed.intersection(old.inputs):
            result.run(node, after)
            changed.update(node.outputs)
        result.nodes.append(node)
    result.remove_unused()
    return result, after


def _cut(
    model: LiftedModel, nodes: list[Node], join: Node, lost: tuple[str, ...], values: Values
) -> tuple[Node, list[int] | None]:
    """`join` without the tensors in `lost`, and for a Concat the channels that it keeps."""
    live, (output,) = tuple(name for name in join.inputs if name not in lost), join.outputs
    readers = [node for node in nodes if output in node.inputs]
    axis = join.attributes.get("axis", 1) % values[output].ndim
    if not join.precise and output not in model.kept and values[output].ndim == 4:
        dense = (x.runs == "layer" and _is_dense(model.unit(x)) for x in readers)
        if join.kind == "Concat" and axis == 1 and all(dense) and values.keys() >= {*live}:
            owners = [name for name in join.inputs for _ in range(values[name].shape[1])]
            return replace(join, inputs=live), [i for i, x in enumerate(owners) if x in live]
        if join.kind == "Add":
            return replace(join, inputs=live), None
    constants = {name: f"{output}/mean/{join.inputs.index(name)}" for name in lost}
    for name, constant in constants.items():
        mean = _mean(values[name], axis) if name in model.single else values[name].mean(0)
        model.constants[constant] = mean.cpu().contiguous().numpy()
    if join.kind == "Mul" and _scale_maker(model, nodes, live[0], mean.flatten()):
        return replace(join, inputs=live), None
    inputs = tuple(constants.get(name, name) for name in join.inputs)
    return replace(join, inputs=inputs, runs="mapped"), None


def _mean(x: Tensor, joined_axis: int) -> Tensor:
    """Over frames and cells. A head joins its levels along the cells."""
    cells = (2, 3) if x.ndim == 4 and joined_axis == 1 else (joined_axis,)
    return x.mean((0, *cells), keepdim=True).expand(1, *x.shape[1:])


def _is_dense(unit: Conv) -> bool:
    return unit.conv.groups == 1 and not unit.depthwise and unit.conv.weight.requires_grad


def _scale_maker(model: LiftedModel, nodes: list[Node], tensor: str, gate: Tensor) -> bool:
    """Fold a constant gate into the convolution that writes `tensor`, if that changes no more."""
    maker = next((x for x in nodes if x.runs == "layer" and x.outputs == (tensor,)), None)
    if not maker or sum(tensor in node.inputs for node in nodes) > 1:
        return False
    unit = model.unit(maker)
    if unit.activation == "silu" or (unit.activation == "relu" and gate.min() < 0):
        return False
    for weight in unit.conv.parameters():
        weight.mul_(gate.view(-1, *[1] * (weight.ndim - 1)))
    return True


def _refit(unit: Conv, old: Tensor, new: Tensor, kept: list[int] | None, weights: Tensor) -> None:
    """Make `unit` give from `new` what it gave from `old`. `kept` are the channels of `new`."""
    conv, missing = unit.conv, old.clone()
    missing[:, kept or slice(None)] -= new
    if unit.depthwise:
        unit.shift(conv.weight.sum((1, 2, 3)) * missing.mean((0, 2, 3)))
    elif _is_dense(unit):
        near = functional.adaptive_max_pool2d(weights, new.shape[2:]).flatten()
        every = len(near) // _MOST_ROWS | 1
        inputs, outputs = cell_rows(new)[::every], cell_rows(missing)[::every]
        # Fitting the correction rather than the whole keeps what the frames do not exercise.
        matrix, bias = ridge(inputs, outputs, near[::every], damping=3e-3)
        unit.shift(conv.weight.sum((2, 3)) @ bias)
        weight = conv.weight[:, kept or slice(None)] + torch.einsum(
            "oghw,gk->okhw", conv.weight, matrix
        )
        conv.weight, conv.in_channels = torch.nn.Parameter(weight), weight.shape[1]


@torch.enable_grad()
def object_weights(model: LiftedModel, values: Values) -> Tensor:
    """How much each cell of the finest map counts in a refit."""
    maps = [values[name].clone().requires_grad_() for name in model.maps]
    decoded = values | dict(zip(model.maps, maps, strict=True))
    for node in model.nodes:
        if node.precise and node.runs != "layer":
            model.run(node, decoded)
    # The gradient of this with respect to a logit is its score.
    total = -(1.001 - model.detections(decoded)[1]).abs().log().sum() + 0 * maps[0].sum()
    gradients = torch.autograd.grad(total, maps, materialize_grads=True)
    size = max(each.shape[2:] for each in maps)
    scores = [functional.interpolate(x.abs().amax(1, keepdim=True), size) for x in gradients]
    return 1 + _OBJECT_WEIGHT * functional.max_pool2d(torch.stack(scores).amax(0), 3, 1, 1)
