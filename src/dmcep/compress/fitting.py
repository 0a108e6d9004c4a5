"""What the steps share: a layer's activations on calibration frames, and least squares."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from dmcep.core.preprocess import Frame, to_feed
from dmcep.model.network import Dmcep

_BATCH = 4


def input_batches(model: Dmcep, frames: Sequence[Frame]) -> Iterator[dict[str, Tensor]]:
    for start in range(0, len(frames), _BATCH):
        yield model.tensors(to_feed(frames[start : start + _BATCH]))


@contextmanager
def hooked(modules: Iterable[nn.Module], hook: Callable[..., object]) -> Iterator[None]:
    """Call `hook(module, inputs, output)` after each of `modules`, within the block."""
    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_hook(hook))
        yield


def ridge(
    inputs: Tensor, outputs: Tensor, weights: Tensor, damping: float
) -> tuple[Tensor, Tensor]:
    """The matrix (outputs x inputs) and bias that map rows of `inputs` best onto `outputs`."""
    share = (weights / weights.sum())[:, None]
    mean_in, mean_out = (inputs * share).sum(0), (outputs * share).sum(0)
    centred = inputs - mean_in
    weighted = (centred * share).T
    gram, cross = (weighted @ centred).double(), (weighted @ (outputs - mean_out)).double()
    gram.diagonal().add_(damping * gram.diagonal().mean() + 1e-12)
    matrix = torch.linalg.solve(gram, cross).T.float()
    return matrix, mean_out - matrix @ mean_in
