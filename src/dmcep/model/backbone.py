"""One stream's ELAN backbone."""

from torch import Tensor, nn

from dmcep.model.architecture import Architecture
from dmcep.model.blocks import Conv, Downsample, Elan

_TAPS = (1, 3)


class Backbone(nn.Module):
    def __init__(self, planes: int, architecture: Architecture, streams: int = 1) -> None:
        super().__init__()

        def c(at_full_width: int) -> int:
            return streams * architecture.channels(at_full_width)

        self.stem = nn.Sequential(
            Conv(planes, c(32), 3),
            Conv(c(32), c(64), 3, 2),
            Conv(c(64), c(64), 3),
            Conv(c(64), c(128), 3, 2),
            Elan(c(128), c(64), c(64), c(256), _TAPS),
        )
        self.widths: tuple[int, ...] = (c(512), c(1024), c(1024))
        self.stages = nn.ModuleList(
            nn.Sequential(
                Downsample(inputs, inputs // 2), Elan(inputs, inner, inner, outputs, _TAPS)
            )
            for inputs, inner, outputs in zip(
                (c(256), *self.widths[:2]), (c(128), c(256), c(256)), self.widths, strict=True
            )
        )[: architecture.levels]
        self.widths = self.widths[: architecture.levels]

    def forward(self, x: Tensor) -> list[Tensor]:
        """The features at P3, P4 and P5."""
        x = self.stem(x)
        return [x := stage(x) for stage in self.stages]
