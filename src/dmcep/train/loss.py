"""The paper's loss (equations 12 to 15), and the loss against a teacher."""

import torch
from torch import Tensor
from torch.nn import functional

from dmcep.model.head import BINS, FIRST_BIN, Prediction, decode_boxes
from dmcep.train.assigner import Targets, assign, complete_iou, in_crowd

CLASS_WEIGHT, BOX_WEIGHT, DFL_WEIGHT = 0.5, 7.5, 1.5


def detection_loss(prediction: Prediction, cells: Tensor, targets: Targets) -> Tensor:
    sides, logits = prediction.sides.float(), prediction.classes.float()
    boxes = decode_boxes(sides, cells)
    wanted = assign(logits.detach().sigmoid(), boxes.detach(), cells, targets)
    # A crowd region holds objects that have no box, and they must not be learned as background.
    counted = (wanted.scores > 0) | ~in_crowd(cells, targets, logits.shape[-1])
    weight = wanted.scores.sum(-1)
    weight, truth, cells, boxes, sides = _weighted_rows(weight, wanted.boxes, cells, boxes, sides)

    bce = functional.binary_cross_entropy_with_logits(
        logits, wanted.scores, counted.float(), reduction="sum"
    )
    box = 1 - complete_iou(boxes, truth)
    reach = torch.cat([cells[:, :2] - truth[:, :2], truth[:, 2:] - cells[:, :2]], 1) / cells[:, 2:]
    dfl = distribution_focal_loss(sides.view(-1, 4, BINS), reach).mean(-1)
    total = CLASS_WEIGHT * bce + (weight * (BOX_WEIGHT * box + DFL_WEIGHT * dfl)).sum()  # (15)
    return total / weight.sum().clamp(min=1)


def distribution_focal_loss(logits: Tensor, distance: Tensor) -> Tensor:
    """Cross-entropy against the two bins around `distance`, each weighted by nearness (14)."""
    position = (distance - FIRST_BIN).clamp(0, BINS - 1)[..., None]
    nearness = (1 - (position - torch.arange(BINS, device=logits.device)).abs()).clamp(min=0)
    return -(nearness * logits.log_softmax(-1)).sum(-1)


def distillation_loss(student: Prediction, teacher: Prediction, cells: Tensor) -> Tensor:
    """The same three terms, with the teacher's scores, boxes and distributions as the truth."""
    # The coarsest levels come last, and the student may have lost them.
    teacher = Prediction(*(each[:, : len(cells)] for each in teacher))
    scores = teacher.classes.float().sigmoid()
    bce = functional.binary_cross_entropy_with_logits(
        student.classes.float(), scores, reduction="sum"
    )
    weight = scores.amax(-1)
    weight, cells, ours, theirs = _weighted_rows(
        weight * (weight > 0.02), cells, student.sides, teacher.sides
    )
    box = 1 - complete_iou(decode_boxes(ours, cells), decode_boxes(theirs, cells))
    shares = theirs.view(-1, 4, BINS).softmax(-1)
    dfl = -(shares * ours.view(-1, 4, BINS).log_softmax(-1)).sum(-1).mean(-1)
    total = CLASS_WEIGHT * bce + (weight * (BOX_WEIGHT * box + DFL_WEIGHT * dfl)).sum()
    return total / weight.sum().clamp(min=1)


def _weighted_rows(weight: Tensor, *values: Tensor) -> list[Tensor]:
    """`weight` (batch x cells) and each of `values`, with one row for each cell that has a weight.

    A GPU keeps every cell, since picking them would make the host wait for it.
    """
    shaped = [weight, *(each.expand(*weight.shape, -1) for each in values)]
    if weight.is_cuda:
        return [each.flatten(0, 1).float() for each in shaped]
    rows = weight.nonzero(as_tuple=True)
    return [each[rows].float() for each in shaped]
