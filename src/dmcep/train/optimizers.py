"""The paper's SGD, and Muon, which needs fewer steps."""

from collections import defaultdict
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
        alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for weight in group["params"]:
            alike[weight.shape].append(weight)
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        torch._foreach_mul_(group["params"], 1 - group["lr"] * group["weight_decay"])
        for weights in alike.values():
            gradients: list[Any] = [weight.grad for weight in weights]
            velocities = [self.state[weight]["velocity"] for weight in weights]
            torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
            ahead = torch._foreach_lerp(gradients, velocities, group["momentum"])
            directions = torch.stack([each.permute(0, 2, 3, 1) for each in ahead])
            updates = _orthogonalised(directions.flatten(2)).float()
            updates *= group["lr"] * (0.2 * max(updates.shape[1:]) ** 0.5)
            shaped = updates.reshape(directions.shape).permute(0, 1, 4, 2, 3)
            torch._foreach_sub_(weights, shaped.unbind())


def build_optimizers(model: nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    rate, momentum, decay = schedule.learning_rate, schedule.momentum, schedule.weight_decay
    graphed = schedule.cuda_graphs and trained[0].is_cuda  # The rate is then a tensor.
    if schedule.optimizer == "sgd":
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in trained if weight.ndim > 1], "weight_decay": decay},
            {"params": [weight for weight in trained if weight.ndim == 1]},
        ]
        return [
            torch.optim.SGD(groups, rate, momentum, nesterov=momentum > 0, fused=graphed or None)
        ]
    matrices = [weight for weight in trained if _is_matrix(weight)]
    others = [weight for weight in trained if not _is_matrix(weight)]
    adam = torch.optim.Adam(others, rate, (momentum, 0.99), foreach=True, capturable=graphed)
    return [Muon(matrices, rate, momentum, decay), adam]


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim == 4 and min(weight.shape[:2]) >= 8


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps towards the nearest matrices whose singular values are all 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = (x.mT if tall else x).to(fast_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x
