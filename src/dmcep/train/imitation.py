"""Losses for an imported detector, which need no labels and no knowledge of its head."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dmcep.model.lifted.network import LiftedModel, Values

CLASS_WEIGHT, BOX_WEIGHT, MAP_WEIGHT, FEATURE_WEIGHT = 1.0, 5.0, 1.0, 2.0
_TINY = 1e-7


def tiled(model: LiftedModel, crops: Sequence[Tensor]) -> list[Tensor]:
    """Each input's crops, laid side by side in frames of the only size that the graph takes."""
    size, (count, _, height, width) = model.spec.input, crops[0].shape
    frames = max(round(count * height * width / size.height / size.width), 1)
    shape = frames, math.ceil(size.height / height), math.ceil(size.width / width)
    places = torch.arange(math.prod(shape), device=crops[0].device).view(shape) % count
    grids = (each[places].permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3) for each in crops)
    return [each[..., : size.height, : size.width].contiguous() for each in grids]


def imitation_loss(
    student: LiftedModel,
    inputs: Sequence[Tensor],
    teacher: LiftedModel | None,
    dtype: torch.dtype,
    forward: Callable[..., Values] | None = None,
) -> Tensor:
    """The loss against `teacher`. With none, a loss whose gradient shows what the outputs need."""
    inputs, kind = tiled(student, inputs), student.device.type
    with torch.autocast(kind, dtype, enabled=dtype != torch.float32, cache_enabled=False):
        ours = (forward or student)(*inputs)
        if teacher is None:
            return _probe(student, ours)
        with torch.no_grad():
            theirs = teacher(*inputs)
        adapted = {name: adapter(ours[name]) for name, adapter in student.adapters()}
    maps = [_relative_error(ours[name], theirs[name]) for name in student.maps]
    features = [_relative_error(x, theirs[name]) for name, x in adapted.items()]
    loss = output_loss(student, ours, teacher, theirs) + MAP_WEIGHT * sum(maps) / len(maps)
    return loss + FEATURE_WEIGHT * sum(features) / max(len(features), 1)


def output_loss(student: LiftedModel, ours: Values, teacher: LiftedModel, theirs: Values) -> Tensor:
    """How far the boxes and scores differ: 0 for the same ones.

    The teacher's candidates show what the student misses, and the student's own its false alarms.
    """
    found, wanted = (
        student.detections(student.choosing_as(theirs, ours)),
        teacher.detections(theirs),
    )
    with torch.no_grad():
        _, deserved = teacher.detections(teacher.choosing_as(ours, theirs))
    scores = _divergence(found[1], wanted[1]) + _divergence(student.detections(ours)[1], deserved)
    weight = wanted[1].amax(-1, keepdim=True)
    shifts = ((found[0] - wanted[0]).abs() / _sides(wanted[0])).log1p()
    total = CLASS_WEIGHT * scores / 2 + BOX_WEIGHT * (weight * shifts).sum()
    return total / weight.sum().clamp(min=1)


def _probe(model: LiftedModel, values: Values) -> Tensor:
    """A model's loss against itself has no gradient, so its outputs are pulled in random ways.

    The squared gradient then estimates the curvature of the loss (the Fisher information).
    """
    boxes, scores = model.detections(values)
    generator = torch.Generator().manual_seed(int(values["image"].sum()))

    def pulled(x: Tensor, strength: Tensor) -> Tensor:
        signs = 2 * torch.randint(2, x.shape, generator=generator).to(x.device) - 1
        return (x * strength.detach() * signs).sum()

    weight = scores.amax(-1, keepdim=True).clamp(min=0)
    total = pulled(scores, (scores * (1 - scores)).clamp(min=1e-4).rsqrt())
    total += pulled(boxes, 2 * BOX_WEIGHT * weight.sqrt() / _sides(boxes))
    # These reach every layer, even one that writes to no candidate of these frames.
    for each in (values[name] for name in model.maps):
        total += pulled(each, 0.1 * (each.numel() * each.var() + _TINY).rsqrt())
    return total


def _divergence(ours: Tensor, theirs: Tensor) -> Tensor:
    """Kullback-Leibler's, summed over scores."""
    ours, theirs = (torch.stack([x, 1 - x]).clamp(min=0) + _TINY for x in (ours, theirs))
    return functional.kl_div(ours.log(), theirs, reduction="sum")


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).abs().clamp(min=4).repeat(1, 1, 2)


def _relative_error(ours: Tensor, theirs: Tensor) -> Tensor:
    theirs = theirs.float()
    return functional.mse_loss(ours.float(), theirs) / (theirs.var((0, 2, 3)).mean() + _TINY)
