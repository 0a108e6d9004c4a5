"""Prepares a lifted model for fine-tuning. Writing it back as a graph undoes both changes."""

import copy
from collections import Counter
from typing import cast

import torch
from torch import Tensor, nn

from dmcep.compress.ops.least_squares import cell_rows, ridge, sample_inputs
from dmcep.data.frames import FrameSet
from dmcep.model.blocks import Conv
from dmcep.model.lifted.network import LiftedModel, Values, unit_key
from dmcep.train.recipe import Schedule

_WEIGHT_RMS = 0.04
"""About that of our own networks, for which the learning rate was chosen."""
_FEWEST_CELLS = 64
"""In one batch. Fewer, as after pooling, give no statistics."""


@torch.no_grad()
def as_student(
    model: LiftedModel, teacher: LiftedModel, frames: FrameSet, schedule: Schedule
) -> LiftedModel:
    """A copy that computes the same, with BatchNorm and with adapters to the teacher's features."""
    result, inputs = copy.deepcopy(model), sample_inputs(model, frames, schedule)
    ours, theirs = model(*inputs), teacher(*inputs)
    for node in result.nodes:
        if (
            node.runs == "layer"
            and not node.precise
            and result.unit(node).conv.weight.requires_grad
        ):
            _unfold_norm(result.unit(node), ours[node.inputs[0]])
    for name in _features(model):
        result.adapter_layers[unit_key(name)] = _adapter(ours, theirs, name)
        result.features += (name,)
    return result.eval()


def _unfold_norm(unit: Conv, inputs: Tensor) -> None:
    """Exporters fold BatchNorm away, which leaves each channel's weights at a scale of its own."""
    conv = unit.conv
    if inputs[:, 0].numel() < _FEWEST_CELLS:
        return
    variance, mean = torch.var_mean(conv(inputs), (0, 2, 3))
    scale = _WEIGHT_RMS / conv.weight.square().mean((1, 2, 3)).sqrt().clamp(min=1e-6)
    unit.norm = norm = nn.BatchNorm2d(conv.out_channels, 1e-5, 0.05, device=inputs.device)
    norm.running_mean, norm.running_var = (
        (mean - cast(Tensor, conv.bias)) * scale,
        variance * scale**2,
    )
    norm.weight.copy_((norm.running_var + norm.eps).sqrt() / scale)
    norm.bias.copy_(mean)
    conv.weight *= scale[:, None, None, None]
    conv.bias = None


def _features(model: LiftedModel) -> list[str]:
    """The tensors from which the head's towers start."""
    makers = {node.outputs[0]: node for node in model.nodes if node.runs == "layer"}
    readers, found = Counter(name for node in model.nodes for name in node.inputs), []
    for name in model.maps:
        name = makers[name].inputs[0]
        while readers[name] == 1 and name in makers and makers[name].inputs[0] in makers:
            name = makers[name].inputs[0]
        found.append(name)
    return list(dict.fromkeys(found))


def _adapter(ours: Values, theirs: Values, name: str) -> nn.Conv2d:
    """From the channels that are left to all of the teacher's."""
    inputs, outputs = cell_rows(ours[name]), cell_rows(theirs[name])
    matrix, bias = ridge(inputs, outputs, torch.ones_like(inputs[:, 0]), damping=1e-2)
    adapter = nn.Conv2d(matrix.shape[1], len(matrix), 1, device=matrix.device)
    adapter.load_state_dict({"weight": matrix[..., None, None], "bias": bias})
    return adapter
