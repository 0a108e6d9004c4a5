"""The work of each convolution on one frame."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dmcep.model.network import Dmcep


@dataclass(frozen=True)
class Work:
    multiplications: int
    outputs: int
    values: int
    """Activations read and written, and weights read."""
    depthwise: bool


def count_work(model: Dmcep) -> dict[str, Work]:
    """By layer name."""
    probed, size = copy.deepcopy(model).eval(), model.spec.input
    names = {unit.conv: name for name, unit in probed.convs()}
    work = {}

    def count(conv: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        values = inputs[0].numel() + output.numel() + conv.weight.numel()
        multiplications = output.numel() * conv.weight[0].numel()
        work[names[conv]] = Work(multiplications, output.numel(), values, conv.groups > 1)

    for conv in names:
        conv.register_forward_hook(count)
    shapes = [(1, planes, size.height, size.width) for planes in (size.channels, 2)]
    with torch.no_grad():
        probed(*(torch.zeros(shape, device=model.device) for shape in shapes))
    return work


def gflops(model: Dmcep) -> float:
    """Two operations for each multiplication in a convolution."""
    return 2e-9 * sum(work.multiplications for work in count_work(model).values())
