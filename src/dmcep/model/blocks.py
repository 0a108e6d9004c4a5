"""The layers that the backbones and the neck are built from."""

from typing import Literal, cast

import torch
from torch import Tensor, nn

Activation = Literal["silu", "relu", "none"]
ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "none": nn.Identity,
}


class Conv(nn.Module):
    """Convolution, BatchNorm and activation: the unit that is folded, pruned and quantized."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        depthwise: bool = False,
        norm: bool = True,
        activation: Activation = "silu",
    ) -> None:
        super().__init__()
        groups = inputs if depthwise else 1
        self.depthwise = depthwise
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, not norm)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, 1e-3, 0.05) if norm else nn.Identity()
        self.act = ACTIVATIONS[activation]()

    @property
    def activation(self) -> Activation:
        return next(name for name, kind in ACTIVATIONS.items() if isinstance(self.act, kind))

    def shift(self, bias: Tensor) -> None:
        """Add `bias` to the convolution's sums."""
        if self.conv.bias is not None:
            self.conv.bias.data += bias
        else:
            cast(Tensor, self.norm.running_mean).sub_(bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(x)))


def pooling_pyramid(x: Tensor) -> Tensor:
    """`x` beside its 5x5, 9x9 and 13x13 maxima, which pooling 5x5 again and again gives."""
    return torch.cat([x, *(x := nn.functional.max_pool2d(x, 5, 1, 2) for _ in range(3))], 1)


class Elan(nn.Module):
    """Two 1x1 entries and four 3x3 convolutions in a row, of which `taps` are gathered."""

    def __init__(
        self, inputs: int, entry: int, inner: int, outputs: int, taps: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.taps = taps
        self.bypass = Conv(inputs, entry)
        self.entry = Conv(inputs, entry)
        self.row = nn.ModuleList(Conv(inner if i else entry, inner, 3) for i in range(4))
        self.merge = Conv(2 * entry + len(taps) * inner, outputs)

    def forward(self, x: Tensor) -> Tensor:
        gathered = [self.bypass(x), x := self.entry(x)]
        for index, conv in enumerate(self.row):
            x = conv(x)
            if index in self.taps:
                gathered.append(x)
        return self.merge(torch.cat(gathered, 1))


class Downsample(nn.Module):
    """Halves the resolution by pooling and by a strided convolution, and keeps both."""

    def __init__(self, inputs: int, each: int) -> None:
        super().__init__()
        self.pooled = nn.Sequential(nn.MaxPool2d(2), Conv(inputs, each))
        self.strided = nn.Sequential(Conv(inputs, each), Conv(each, each, 3, 2))

    def forward(self, x: Tensor, *beside: Tensor) -> Tensor:
        return torch.cat([self.pooled(x), self.strided(x), *beside], 1)
