"""The anchor-free head, and the decoding of its outputs into boxes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dmcep.model.blocks import Conv
from dmcep.vision.spec import STRIDES

BINS = 16
FIRST_BIN = -1
"""Distances start one cell below zero, so that cells just outside a nut can still box it."""


class Prediction(NamedTuple):
    """Logits for every cell of every level."""

    sides: Tensor
    """Batch x cells x (4 * BINS): the distance to the left, top, right and bottom edges."""
    classes: Tensor


class Head(nn.Module):
    def __init__(self, inputs: tuple[int, ...], hidden: int, class_count: int) -> None:
        super().__init__()

        def tower(channels: int, last: Conv) -> nn.Sequential:
            return nn.Sequential(Conv(channels, hidden, 3), Conv(hidden, hidden, 3), last)

        small_boxes = -0.4 * torch.arange(BINS).repeat(4)
        self.sides = nn.ModuleList(tower(c, _output_layer(hidden, small_boxes)) for c in inputs)
        self.classes = nn.ModuleList(tower(c, class_layer(hidden, class_count)) for c in inputs)

    def forward(self, levels: list[Tensor]) -> Prediction:
        def run(towers: nn.ModuleList) -> Tensor:
            maps = [tower(level) for tower, level in zip(towers, levels, strict=True)]
            return torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in maps], 1)

        return Prediction(run(self.sides), run(self.classes))


def class_layer(inputs: int, class_count: int) -> Conv:
    """A tower's last layer. It starts by calling objects rare, or early steps learn only that."""
    return _output_layer(inputs, torch.full((class_count,), math.log(0.002)))


def _output_layer(inputs: int, bias: Tensor) -> Conv:
    layer = Conv(inputs, len(bias), norm=False, activation="none")
    layer.conv.bias = nn.Parameter(bias.clone())
    return layer


def cell_grid(height: int, width: int, strides: tuple[int, ...] = STRIDES) -> Tensor:
    """Centre x, centre y and stride of each cell, in pixels and in the head's order."""
    levels = []
    for stride in strides:
        rows, columns = (torch.arange(stride / 2, side, stride) for side in (height, width))
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1))
    return torch.cat(levels)


def decode_boxes(sides: Tensor, cells: Tensor) -> Tensor:
    """Boxes in pixels, from each side's expected distance."""
    bins = torch.arange(FIRST_BIN, FIRST_BIN + BINS, dtype=sides.dtype, device=sides.device)
    shares = sides.reshape(*sides.shape[:-1], 4, BINS).softmax(-1)
    reach = (shares * bins).sum(-1) * cells[..., 2:]
    return torch.cat([cells[..., :2] - reach[..., :2], cells[..., :2] + reach[..., 2:]], -1)
