"""Spatial pyramid pooling at P5, then a top-down and a bottom-up path."""

import torch
from torch import Tensor, nn

from dmcep.model.architecture import Architecture
from dmcep.model.blocks import Conv, Downsample, Elan

_TAPS = (0, 1, 2, 3)


class Sppcspc(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.entry = Conv(inputs, outputs)
        self.bypass = Conv(inputs, outputs)
        self.before = nn.Sequential(Conv(outputs, outputs, 3), Conv(outputs, outputs))
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.after = nn.Sequential(Conv(4 * outputs, outputs), Conv(outputs, outputs, 3))
        self.merge = Conv(2 * outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.before(self.entry(x))]
        for _ in range(3):  # Pooling 5x5 again and again equals pooling 5x5, 9x9 and 13x13.
            pyramid.append(self.pool(pyramid[-1]))
        return self.merge(torch.cat([self.after(torch.cat(pyramid, 1)), self.bypass(x)], 1))


class Neck(nn.Module):
    def __init__(self, inputs: tuple[int, ...], architecture: Architecture) -> None:
        super().__init__()
        self.widths = c3, c4, c5 = tuple(map(architecture.channels, (128, 256, 512)))

        def elan(channels: int) -> Elan:
            return Elan(2 * channels, channels, channels // 2, channels, _TAPS)

        self.lateral3, self.lateral4 = Conv(inputs[0], c3), Conv(inputs[1], c4)
        self.spp = Sppcspc(inputs[2], c5)
        self.up5 = nn.Sequential(Conv(c5, c4), nn.Upsample(scale_factor=2))
        self.top_down4 = elan(c4)
        self.up4 = nn.Sequential(Conv(c4, c3), nn.Upsample(scale_factor=2))
        self.top_down3 = elan(c3)
        self.down3, self.down4 = Downsample(c3, c4 // 2), Downsample(c4, c5 // 2)
        self.bottom_up4, self.bottom_up5 = elan(c4), elan(c5)

    def readers(self, level: int) -> list[Conv]:
        """The 1x1 convolutions through which a level's fused features enter."""
        return [[self.lateral3], [self.lateral4], [self.spp.entry, self.spp.bypass]][level]

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        top = self.spp(levels[2])
        middle = self.top_down4(torch.cat([self.lateral4(levels[1]), self.up5(top)], 1))
        p3 = self.top_down3(torch.cat([self.lateral3(levels[0]), self.up4(middle)], 1))
        p4 = self.bottom_up4(self.down3(p3, middle))
        return [p3, p4, self.bottom_up5(self.down4(p4, top))]
