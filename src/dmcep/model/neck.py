"""Spatial pyramid pooling at P5, then a top-down and a bottom-up path."""

import torch
from torch import Tensor, nn

from dmcep.model.architecture import Architecture
from dmcep.model.blocks import Conv, Downsample, Elan, pooling_pyramid

_TAPS = (0, 1, 2, 3)


class Sppcspc(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.entry = Conv(inputs, outputs)
        self.bypass = Conv(inputs, outputs)
        self.before = nn.Sequential(Conv(outputs, outputs, 3), Conv(outputs, outputs))
        self.after = nn.Sequential(Conv(4 * outputs, outputs), Conv(outputs, outputs, 3))
        self.merge = Conv(2 * outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.after(pooling_pyramid(self.before(self.entry(x))))
        return self.merge(torch.cat([pooled, self.bypass(x)], 1))


class Neck(nn.Module):
    def __init__(self, inputs: tuple[int, ...], architecture: Architecture) -> None:
        super().__init__()
        c3, c4, c5 = map(architecture.channels, (128, 256, 512))
        self.widths: tuple[int, ...] = (c3, c4, c5)[: architecture.heads]

        def elan(channels: int, joins_deeper: bool) -> Elan:
            return Elan((1 + joins_deeper) * channels, channels, channels // 2, channels, _TAPS)

        has_p4, has_p5 = len(inputs) > 1, len(inputs) > 2
        self.lateral3 = Conv(inputs[0], c3)
        if has_p4:
            self.lateral4 = Conv(inputs[1], c4)
            if has_p5:
                self.spp = Sppcspc(inputs[2], c5)
                self.up5 = nn.Sequential(Conv(c5, c4), nn.Upsample(scale_factor=2))
            self.top_down4 = elan(c4, has_p5)
            self.up4 = nn.Sequential(Conv(c4, c3), nn.Upsample(scale_factor=2))
        self.top_down3 = elan(c3, has_p4)
        self.down3, self.down4 = Downsample(c3, c4 // 2), Downsample(c4, c5 // 2)
        self.bottom_up4, self.bottom_up5 = elan(c4, has_p4), elan(c5, has_p5)
        self.end_at(architecture.heads)

    def end_at(self, heads: int) -> None:
        """Drop the bottom-up path beyond that many levels."""
        self.widths = self.widths[:heads]
        for level in range(3 + heads, 6):
            for name in f"down{level - 1}", f"bottom_up{level}":
                if hasattr(self, name):
                    delattr(self, name)

    def readers(self, level: int) -> list[Conv]:
        """The 1x1 convolutions through which a level's fused features enter."""
        if level == 2:
            return [self.spp.entry, self.spp.bypass]
        return [self.lateral4 if level else self.lateral3]

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        # Each list holds one tensor, or none if the backbones end before its level.
        top = [self.spp(x) for x in levels[2:]]
        middle = [
            self.top_down4(_joined(self.lateral4(x), *(self.up5(each) for each in top)))
            for x in levels[1:2]
        ]
        p3 = self.top_down3(_joined(self.lateral3(levels[0]), *(self.up4(x) for x in middle)))
        outputs = [p3]
        if len(self.widths) > 1:
            outputs.append(self.bottom_up4(self.down3(p3, *middle)))
        if len(self.widths) > 2:
            outputs.append(self.bottom_up5(self.down4(outputs[1], *top)))
        return outputs


def _joined(*parts: Tensor) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
