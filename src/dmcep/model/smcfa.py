"""Multi-scale feature aggregation for challenging objects. Equation numbers are the paper's."""

from torch import Tensor, nn

from dmcep.model.blocks import Conv


class Smcfa(nn.Module):
    """`F + k3(F) + side(F) + k7(k5(k3(F)))`, less the units that have been pruned.

    `side` is the 5x5 block on its own skip. All strides are 1, which
    makes the paper's bilinear step an identity.
    """

    def __init__(self, channels: int, kernels: tuple[int, ...]) -> None:
        super().__init__()
        sizes = (
            zip(("k3", "k5", "k7", "side"), (*kernels, kernels[1]), strict=True) if kernels else ()
        )
        self.units = nn.ModuleDict({name: _separable(channels, size) for name, size in sizes})

    def forward(self, features: Tensor) -> Tensor:
        terms = {name: self.units[name](features) for name in ("k3", "side") if name in self.units}
        if chain := [name for name in ("k5", "k7") if name in self.units]:
            x = terms["k3"]
            for name in chain:  # (10)
                x = self.units[name](x)
            terms["chain"] = x
        return sum(terms.values(), features)  # (11)


def _separable(channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        Conv(channels, channels, kernel, depthwise=True, norm=False, activation="none"),
        Conv(channels, channels),
    )
