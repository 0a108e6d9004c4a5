"""A layer's activations on calibration frames, and least squares."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from dmcep.data.frames import FrameSet
from dmcep.model.lifted.network import LiftedModel
from dmcep.model.network import Dmcep
from dmcep.train.batches import batches
from dmcep.train.imitation import tiled
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import Frame, to_feed

_BATCH = 4
_SAMPLE_CROPS = 64


def input_batches(model: Dmcep, frames: Sequence[Frame]) -> Iterator[dict[str, Tensor]]:
    for start in range(0, len(frames), _BATCH):
        yield model.tensors(to_feed(frames[start : start + _BATCH]))


def sample_inputs(model: LiftedModel, frames: FrameSet, schedule: Schedule) -> list[Tensor]:
    """A few frames that are made of crops around objects, as fine-tuning sees them."""
    ((feed, _),) = batches(
        frames, replace(schedule, batch=_SAMPLE_CROPS, steps_per_epoch=1, finish=0), 0
    )
    return tiled(model, list(model.tensors(feed).values()))


def cell_rows(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(0, 2)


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
    rows = nn.functional.pad(torch.cat([inputs, outputs], 1), (0, 1), value=1)
    columns, count = list(range(rows.shape[1] - 1)), inputs.shape[1]
    moments = (rows * weights[:, None]).T @ rows
    return ridge_from_moments(moments, columns[:count], columns[count:], damping)


def ridge_from_moments(
    moments: Tensor, inputs: list[int], outputs: list[int], damping: float
) -> tuple[Tensor, Tensor]:
    """The same for some columns of rows x that end in a 1, given the weighted sum of x x'."""
    moments = moments.double() / moments[-1, -1]
    mean = moments[-1]
    covariance = (moments - mean.outer(mean))[inputs]
    gram = covariance[:, inputs]
    gram.diagonal().add_(damping * gram.diagonal().mean().abs() + 1e-9)
    matrix = torch.linalg.solve(gram, covariance[:, outputs]).T
    return matrix.float(), (mean[outputs] - matrix @ mean[inputs]).float()
