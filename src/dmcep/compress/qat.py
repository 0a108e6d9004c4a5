"""Quantization-aware training: the weights adapt to rounding, and the ranges stay as calibrated."""

from pathlib import Path

import torch
from torch import Tensor, nn

from dmcep.compress.recover import recovered
from dmcep.core.spec import Target
from dmcep.data.frames import FrameSet
from dmcep.model.fold import folded
from dmcep.model.network import Dmcep
from dmcep.train.recipe import Schedule

# The CPU graph is unsigned, so its steps are as fine as those of nine signed bits.
_ACTIVATION_BITS: dict[Target, int] = {"cpu": 9, "tensorrt": 8}


class RoundingConv(nn.Conv2d):
    """A convolution that rounds its input and its weights as the INT8 graph does."""

    def __init__(self, conv: nn.Conv2d, limit: float, bits: int) -> None:
        shape = conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding
        super().__init__(*shape, groups=conv.groups)  # type: ignore[arg-type]
        self.weight, self.bias, self.limit, self.bits = conv.weight, conv.bias, limit, bits

    def forward(self, x: Tensor) -> Tensor:
        top = 2 ** (self.bits - 1) - 1
        x = torch.fake_quantize_per_tensor_affine(x, self.limit / top, 0, -top, top)
        scales = self.weight.detach().abs().amax((1, 2, 3)).clamp(min=1e-9) / 127
        zeros = torch.zeros_like(scales, dtype=torch.int32)
        weight = torch.fake_quantize_per_channel_affine(self.weight, scales, zeros, 0, -127, 127)
        return self._conv_forward(x, weight, self.bias)


def simulating_int8(model: Dmcep, target: Target) -> Dmcep:
    result, ranges = folded(model), model.int8[target]
    for name, unit in result.convs():
        if name not in ranges.float_layers:
            limit = ranges.activations[f"{name}:in"]
            unit.conv = RoundingConv(unit.conv, limit, _ACTIVATION_BITS[target])
    return result


def adapted_to_int8(
    model: Dmcep, target: Target, frames: FrameSet, schedule: Schedule, state_file: Path
) -> Dmcep:
    """`model`, folded and trained under rounding, with its own float self as the teacher."""
    result = folded(model)
    trained = recovered(simulating_int8(model, target), result, frames, schedule, state_file)
    result.load_state_dict(trained.state_dict())
    return result
