"""The B-scan paper's network: a YOLOv8-style backbone and neck of C2f blocks."""

import torch
from torch import Tensor, nn

from dmcep.model.architecture import Architecture
from dmcep.model.blocks import Conv, pooling_pyramid


class C2f(nn.Module):
    """Two halves, one of which runs through bottlenecks, and every stage's output is gathered.

    The halves come from two convolutions rather than one that is split, so each can be pruned.
    """

    def __init__(self, inputs: int, outputs: int, repeats: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.bypass, self.entry = Conv(inputs, half), Conv(inputs, half)
        self.row = nn.ModuleList(
            nn.Sequential(Conv(half, half, 3), Conv(half, half, 3)) for _ in range(repeats)
        )
        self.merge = Conv((2 + repeats) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        gathered = [self.bypass(x), x := self.entry(x)]
        for bottleneck in self.row:
            gathered.append(x := x + bottleneck(x) if self.residual else bottleneck(x))
        return self.merge(torch.cat(gathered, 1))


class Sppf(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.entry, self.merge = Conv(channels, channels // 2), Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(pooling_pyramid(self.entry(x)))


class C2fBackbone(nn.Module):
    def __init__(self, planes: int, architecture: Architecture) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = map(architecture.channels, (64, 128, 256, 512, 1024))

        def stage(inputs: int, outputs: int, repeats: int) -> list[nn.Module]:
            return [Conv(inputs, outputs, 3, 2), C2f(outputs, outputs, repeats, residual=True)]

        self.widths: tuple[int, ...] = (c3, c4, c5)
        self.stem = nn.Sequential(Conv(planes, c1, 3, 2), *stage(c1, c2, 1))
        self.stages = nn.ModuleList(
            nn.Sequential(*layers)
            for layers in (stage(c2, c3, 2), stage(c3, c4, 2), [*stage(c4, c5, 1), Sppf(c5)])
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x)
        return [x := stage(x) for stage in self.stages]


class C2fNeck(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.widths = c3, c4, c5 = widths
        self.up = nn.Upsample(scale_factor=2)
        self.top_down4, self.top_down3 = C2f(c4 + c5, c4, 1, False), C2f(c3 + c4, c3, 1, False)
        self.down3, self.down4 = Conv(c3, c3, 3, 2), Conv(c4, c4, 3, 2)
        self.bottom_up4, self.bottom_up5 = C2f(c3 + c4, c4, 1, False), C2f(c4 + c5, c5, 1, False)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        middle = self.top_down4(torch.cat([levels[1], self.up(levels[2])], 1))
        p3 = self.top_down3(torch.cat([levels[0], self.up(middle)], 1))
        p4 = self.bottom_up4(torch.cat([self.down3(p3), middle], 1))
        return [p3, p4, self.bottom_up5(torch.cat([self.down4(p4), levels[2]], 1))]
