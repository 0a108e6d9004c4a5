"""Quantization-aware training: the weights adapt to rounding, and the ranges stay as calibrated."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dmcep.compress.passes.base import Context, Pass, PassResult, Step
from dmcep.compress.passes.distill import epoch_s, fine_tuned
from dmcep.compress.passes.ptq import costs_too_much, more_accurate
from dmcep.model.fold import folded
from dmcep.model.imported import Model
from dmcep.train.recipe import Schedule
from dmcep.vision.spec import Target

# The CPU graph is unsigned, so its steps are as fine as those of nine signed bits.
_ACTIVATION_BITS: dict[Target, int] = {"cpu": 9, "tensorrt": 8}


@dataclass(frozen=True)
class Qat(Pass[Model]):
    """Trains under fake quantization, with the model's own float self as the teacher."""

    name = "qat"
    schedule: Schedule

    def applies(self, model: Model, context: Context) -> bool:
        wanted = model.trainable and costs_too_much(context.current, context)
        wanted = wanted and context.left_s > 0
        return wanted and self.schedule.epochs * epoch_s(self.schedule, context) < context.left_s

    def run(self, model: Model, context: Context) -> PassResult:
        result, student = folded(model), fake_quantized(model, context.measurer.target)
        trained = fine_tuned(student, result, context.train, self.schedule, context.state_file)
        result.load_state_dict(trained.state_dict())
        steps = self.schedule.epochs * self.schedule.steps_per_epoch
        return PassResult(result, f"{steps} steps", steps)

    def accepts(self, step: Step, context: Context) -> bool:
        return more_accurate(step, context.current)


class FakeQuantizedConv(nn.Conv2d):
    """A convolution that rounds its input and its weights as the INT8 graph does."""

    def __init__(self, conv: nn.Conv2d, limit: float, bits: int) -> None:
        shape = conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding
        super().__init__(*shape, conv.dilation, conv.groups)  # type: ignore[arg-type]
        self.weight, self.bias, self.limit, self.bits = conv.weight, conv.bias, limit, bits

    def forward(self, x: Tensor) -> Tensor:
        top = 2 ** (self.bits - 1) - 1
        x = torch.fake_quantize_per_tensor_affine(x, self.limit / top, 0, -top, top)
        scales = self.weight.detach().abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-9) / 127
        # The per-channel function waits for the GPU, which a CUDA graph cannot.
        weight = (
            torch.fake_quantize_per_tensor_affine(self.weight / scales, 1, 0, -127, 127) * scales
        )
        return self._conv_forward(x, weight, self.bias)


def fake_quantized[M: Model](model: M, target: Target) -> M:
    result, ranges = folded(model), model.int8[target]
    for name, unit in result.convs():
        if name not in ranges.float_layers:
            limit = ranges.activations[f"{name}:in"]
            unit.conv = FakeQuantizedConv(unit.conv, limit, _ACTIVATION_BITS[target])
    return result
