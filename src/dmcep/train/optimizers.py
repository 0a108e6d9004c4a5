"""The paper's SGD, and Muon, which needs fewer steps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dmcep.model.device import fast_dtype
from dmcep.train.recipe import Schedule


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates (Jordan et al., 2024), sized like AdamW's.

    PyTorch's own takes no convolution weights, and computes in bfloat16 even where that is slow.
    """

    def __init__(self, weights: Sequence[Tensor], lr: float, momentum: float, decay: float) -> None:
        super().__init__(weights, {"lr": lr, "momentum": momentum, "weight_decay": decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocity = self.state[weight]["velocity"].lerp_(weight.grad, 1 - group["momentum"])
            direction = weight.grad.lerp(velocity, group["momentum"]).permute(0, 2, 3, 1)
            update = _orthogonalised(direction.flatten(1))
            size = 0.2 * max(update.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.add_(
                update.reshape(direction.shape).permute(0, 3, 1, 2), alpha=-group["lr"] * size
            )


def build_optimizers(model: nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    rate, momentum, decay = schedule.learning_rate, schedule.momentum, schedule.weight_decay
    if schedule.optimizer == "sgd":
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in trained if weight.ndim > 1], "weight_decay": decay},
            {"params": [weight for weight in trained if weight.ndim == 1]},
        ]
        return [torch.optim.SGD(groups, rate, momentum, nesterov=momentum > 0)]
    matrices = [weight for weight in trained if _is_matrix(weight)]
    others = [weight for weight in trained if not _is_matrix(weight)]
    adam = torch.optim.Adam(others, rate, (momentum, 0.99), foreach=True)
    return [Muon(matrices, rate, momentum, decay), adam]


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim == 4 and min(weight.shape[:2]) >= 8


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps towards the nearest matrix whose singular values are all 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix / (matrix.norm() + 1e-12)).to(fast_dtype(matrix.device))
    x = x.T if tall else x
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x
