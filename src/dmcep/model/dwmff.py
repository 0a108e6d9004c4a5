"""Dynamic weighted multi-modal feature fusion. Equation numbers are the paper's."""

import torch
from torch import Tensor, nn

from dmcep.model.blocks import Conv


class FullWeights(nn.Module):
    """The paper's branch that weighs the two streams: one number each, per image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.image = Conv(channels, channels, activation="relu")
        self.depth = Conv(channels, channels, activation="relu")
        self.mix = Conv(2 * channels, channels, 3, activation="relu")
        self.score = Conv(channels, 2, 3, activation="relu")

    def forward(self, image: Tensor, depth: Tensor) -> Tensor:
        joint = torch.cat([self.image(image), self.depth(depth)], 1)  # (1) to (3)
        return self.score(self.mix(joint)).mean((2, 3), keepdim=True)  # (4) to (6)


class PooledWeights(nn.Module):
    """The same two numbers, predicted from each channel's mean."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.predict = Conv(channels, 2, norm=False, activation="relu")

    def forward(self, image: Tensor, depth: Tensor) -> Tensor:
        means = [nn.functional.adaptive_avg_pool2d(stream, 1) for stream in (image, depth)]
        return self.predict(torch.cat(means, 1))


class Dwmff(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.image = Conv(channels, channels, activation="relu")
        self.depth = Conv(channels, channels, activation="relu")
        # None once the weights are constants, folded into the two convolutions above.
        self.weights: FullWeights | PooledWeights | None = FullWeights(channels)

    def forward(self, image: Tensor, depth: Tensor) -> Tensor:
        enhanced = [self.image(image), self.depth(depth)]  # (7), (8)
        if self.weights is not None:
            weights = self.weights(image, depth)
            enhanced = [enhanced[0] * weights[:, :1], enhanced[1] * weights[:, 1:]]
        return torch.cat(enhanced, 1)  # (9)


class Concatenation(nn.Module):
    """The paper's baseline fusion. With one stream there is nothing to join."""

    def forward(self, *streams: Tensor) -> Tensor:
        return torch.cat(streams, 1) if len(streams) > 1 else streams[0]
