"""Task-aligned assignment (Feng et al., TOOD, 2021): which cells answer for which object."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dmcep.model.head import BINS, FIRST_BIN
from dmcep.vision.spec import STRIDES

_CELLS_PER_OBJECT = 10
_SCORE_POWER, _OVERLAP_POWER = 0.5, 6.0
CROWD = -2


class Targets(NamedTuple):
    """A batch's labels, padded to one length with class -1.

    A crowd region of class `k` has the class `CROWD - k`, so that no cell is assigned to it.
    """

    boxes: Tensor
    classes: Tensor


class Assignment(NamedTuple):
    boxes: Tensor
    """Batch x cells x 4: the box that each cell should predict, where its score is not 0."""
    scores: Tensor
    """Batch x cells x classes."""


def iou(first: Tensor, second: Tensor) -> Tensor:
    low = torch.maximum(first[..., :2], second[..., :2])
    overlap = (torch.minimum(first[..., 2:], second[..., 2:]) - low).clamp(min=0).prod(-1)
    return overlap / (_sides(first).prod(-1) + _sides(second).prod(-1) - overlap)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less penalties for distance and for aspect: 1 minus the paper's equation 13."""
    overlap = iou(first, second)
    hull = torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(
        first[..., :2], second[..., :2]
    )
    apart = (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]) / 2
    angles = [torch.atan2(*_sides(box).unbind(-1)) for box in (first, second)]
    aspect = (2 / math.pi * (angles[0] - angles[1])) ** 2
    balance = (aspect / (1 - overlap + aspect + 1e-7)).detach()
    return overlap - apart.square().sum(-1) / (hull.square().sum(-1) + 1e-7) - balance * aspect


@torch.no_grad()
def assign(scores: Tensor, boxes: Tensor, cells: Tensor, targets: Targets) -> Assignment:
    """Give each object the cells that already score and box it best."""
    truth = targets.boxes[:, :, None]  # Batch x objects x cells, from here on.
    offset = (cells[:, :2] - (truth[..., :2] + truth[..., 2:]) / 2).abs()
    half = _sides(truth) / 2
    # An object smaller than two fine cells may hold no cell's centre, so it borrows neighbours.
    inside = (offset <= half.clamp(min=STRIDES[0])).all(-1)
    reachable = (offset + half).amax(-1) < cells[:, 2] * (FIRST_BIN + BINS - 1)
    coarsest = cells[:, 2] == cells[-1, 2]
    eligible = inside & (reachable | coarsest) & (targets.classes >= 0)[..., None]

    classes = targets.classes.clamp(min=0)
    own_score = scores.transpose(1, 2).take_along_dim(classes[..., None], 1)
    overlap = iou(boxes[:, None], truth).clamp(min=1e-3) * eligible
    fit = own_score.clamp(min=1e-9) ** _SCORE_POWER * overlap**_OVERLAP_POWER
    best = fit.topk(min(_CELLS_PER_OBJECT, len(cells))).indices
    chosen = torch.zeros_like(eligible).scatter_(-1, best, True) & eligible

    owner = (overlap * chosen).argmax(1)  # A cell wanted twice goes to the object it fits best.
    chosen &= owner[:, None] == torch.arange(truth.shape[1], device=owner.device)[:, None]
    fit, overlap = fit * chosen, overlap * chosen
    # Each object's best cell aims for a score equal to the object's best IoU.
    quality = fit / fit.amax(-1, keepdim=True).clamp(min=1e-30) * overlap.amax(-1, keepdim=True)
    wanted = torch.zeros_like(scores)
    wanted.scatter_(-1, classes.gather(1, owner)[..., None], quality.amax(1)[..., None])
    return Assignment(targets.boxes.take_along_dim(owner[..., None], 1), wanted)


def in_crowd(cells: Tensor, targets: Targets, class_count: int) -> Tensor:
    """Batch x cells x classes: whether the cell lies in a crowd region of that class."""
    centres, truth = cells[:, None, :2], targets.boxes[:, None]
    inside = ((centres >= truth[..., :2]) & (centres < truth[..., 2:])).all(-1)
    kinds = targets.classes[..., None] == CROWD - torch.arange(class_count, device=cells.device)
    return inside.float() @ kinds.float() > 0


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
